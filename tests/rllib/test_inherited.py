"""Every public method that our classes inherit from RLlib or Tune is exercised here, or refuses."""

import json
import os
from inspect import getattr_static
from pathlib import Path

import numpy as np
import pytest
import toys
from packs import assert_same_state
from ray.rllib.core.rl_module.rl_module import RLModule, RLModuleSpec
from ray.rllib.utils.replay_buffers.episode_replay_buffer import EpisodeReplayBuffer

from viac_ray import VISAC, VITD3, PackLearner, PackModule, TD7Config, VISACConfig, VITD3Config
from viac_ray.rllib.refusals import Refusal

MODULE = "learner_group/learner/rl_module/default_policy"
OBS = {"obs": np.float32([[0.1, -0.2]])}
SPACES = {"default_policy": (toys.Reach.observation_space, toys.Reach.action_space)}


def small(config_class=VISACConfig, **settings):
    config = config_class().environment("toys:Reach-v0").learners(num_gpus_per_learner=0).debugging(seed=0)
    sizes = {"hidden_size": 8, "batch_size": 8, "learning_starts": 20, "eval_every": 30, "update_every": 1}
    return config.training(**sizes | settings)


def trained(config):
    algo = config.build_algo()
    algo.train()
    return algo


def actions(module):
    return module.forward_inference(OBS)["actions"].tolist()


def inherited(cls):
    """By name, the public methods and properties that Ray's classes define."""
    return {
        name: member
        for base in reversed(cls.__mro__)
        if base.__module__.startswith("ray.")
        for name, member in vars(base).items()
        if name[0] != "_" and (callable(member) or isinstance(member, property | classmethod))
    }


def assert_covered(instance, works):
    """`works` maps names, separated by spaces, to a check. Any other name must raise a refusal."""
    for names, check in works.items():
        assert check(), names
    for name in inherited(type(instance)).keys() - {name for names in works for name in names.split()}:
        ours = isinstance(getattr_static(instance, name), Refusal)
        with pytest.raises(
            (NotImplementedError, ValueError), match="not available" if ours else "deprecated"
        ):
            getattr(instance, name)()
            pytest.fail(f"{name} is neither exercised nor refused")


def checkpoint_checks(instance, folder, same):
    def restores():
        instance.restore_from_path(folder)
        instance.set_state(instance.get_state())
        return same(instance)

    saving = "save_to_path from_checkpoint get_ctor_args_and_kwargs get_checkpointable_components"
    return {
        saving: lambda: same(type(instance).from_checkpoint(instance.save_to_path(folder))),
        "restore_from_path get_state set_state": restores,
        "get_metadata": lambda: "ray_version" in instance.get_metadata(),
    }


@pytest.fixture(scope="module")
def donor():
    algo = trained(small())
    yield algo
    algo.stop()


def test_the_algorithm(donor, tmp_path):
    seen, before = [], actions(donor.get_module())
    algo = small().callbacks(on_train_result=lambda result, **_: seen.append(result)).build_algo()

    def stops():
        closed, close = [], algo.pack.close
        algo.pack.close = lambda: closed.append(close())
        algo.stop()
        return closed

    works = {
        "setup train step training_step log_result": lambda: algo.train()["timesteps_total"] == 30 and seen,
        "evaluate": lambda: algo.evaluate() == seen[0]["evaluation"],
        "iteration training_iteration": lambda: algo.iteration == algo.training_iteration == 1,
        "get_module": lambda: actions(algo.get_module()) == before,
        "get_weights set_weights": lambda: algo.set_weights(donor.get_weights()) is None,
        **checkpoint_checks(algo, tmp_path / "a", lambda each: actions(each.get_module()) == before),
        "save save_checkpoint": lambda: algo.save(str(tmp_path / "b")).metrics["timesteps_total"] == 30,
        "train_buffered": lambda: algo.train_buffered(0)[0]["timesteps_total"] == 60,
        "restore load_checkpoint": lambda: (algo.restore(str(tmp_path / "b")), algo.pack.step) == (None, 30),
        "get_default_config get_config": lambda: type(algo.get_default_config()) is type(algo.get_config()),
        "default_resource_request": lambda: algo.default_resource_request(small()).bundles == [{"CPU": 1}],
        "resource_help": lambda: "num_gpus_per_learner" in algo.resource_help({}),
        "get_auto_filled_metrics": lambda: algo.get_auto_filled_metrics()["config"]["hidden_size"] == 8,
        "merge_algorithm_configs": lambda: algo.merge_algorithm_configs({"a": 1}, {"a": 2}) == {"a": 2},
        "env_runner eval_env_runner": lambda: algo.env_runner is algo.eval_env_runner is None,
        "trial_id trial_name": lambda: algo.trial_id == algo.trial_name == "default",
        "trial_resources is_actor": lambda: not algo.trial_resources and not algo.is_actor(),
        "get_current_ip_pid": lambda: algo.get_current_ip_pid()[1] == os.getpid(),
        "logdir": lambda: Path(algo.logdir).is_dir(),
        "reset reset_config": lambda: algo.reset(small().to_dict()) and algo.pack.step == 0,
        "stop cleanup": stops,
    }
    assert_covered(algo, works)


def test_the_module(donor, tmp_path):
    module = small().debugging(seed=1).get_rl_module_spec(spaces=SPACES).build()
    module.set_state(donor.get_module().get_state())
    expected = actions(donor.get_module())
    specs = [
        f"{io}_specs_{use}" for io in ("input", "output") for use in ("train", "inference", "exploration")
    ]
    works = {
        "setup forward_inference forward": lambda: (
            actions(module) == module(OBS)["actions"].tolist() == expected
        ),
        "forward_exploration": lambda: module.forward_exploration(OBS)["actions"].tolist() != expected,
        **checkpoint_checks(module, tmp_path, lambda each: actions(each) == expected),
        "get_initial_state is_stateful": lambda: (
            module.get_initial_state() == {} and not module.is_stateful()
        ),
        "as_multi_rl_module": lambda: type(module.as_multi_rl_module()["default_policy"]) is PackModule,
        "unwrapped": lambda: module.unwrapped() is module,
        " ".join(specs): lambda: all(getattr(module, name)() is None for name in specs),
    }
    assert_covered(module, works)


def test_the_learner(donor, tmp_path):
    learner = small().build_learner(spaces=SPACES)
    learner.set_state(donor.learner_group.get_state()["learner"])
    module = learner.module["default_policy"]

    def same(other):
        moments = other.get_state()["optimizer"]["agent.critic_optimizer.steps_taken"].tolist()
        return moments == [10] and actions(other.module["default_policy"]) == actions(donor.get_module())

    works = {
        "build module": lambda: same(learner),
        **checkpoint_checks(learner, tmp_path, same),
        "device distributed node": lambda: (
            learner.device.type == "cpu" and not learner.distributed and learner.node
        ),
        "get_parameters": lambda: len(learner.get_parameters(module)) == len([*module.agent.parameters()]),
        "get_param_ref": lambda: learner.get_param_ref(module.agent.log_alpha) is module.agent.log_alpha,
        "should_module_be_updated": lambda: learner.should_module_be_updated("default_policy"),
        "rl_module_is_compatible": lambda: learner.rl_module_is_compatible(module),
        "rl_module_required_apis": lambda: learner.rl_module_required_apis() == [],
        "apply shutdown": lambda: learner.apply(lambda each: each.shutdown() or each) is learner,
    }
    assert_covered(learner, works)


def test_the_config():
    config = small(expectile=0.6)
    runs = config.resolve_runs(0)

    def refused(method, **option):
        with pytest.raises(ValueError, match="not available"):
            getattr(small(), method)(**option).validate()
        return True

    def frozen():
        copy = config.copy()
        copy.freeze()
        with pytest.raises(AttributeError, match="frozen"):
            copy.training(gamma=0.1)
        return copy.resolve_runs(0) == runs

    builders = {
        "python_environment": {"extra_python_environs_for_driver": {"A": "1"}},
        "resources": {"num_gpus": 1},
        "framework": {"torch_compile_learner": True},
        "api_stack": {"enable_rl_module_and_learner": False, "enable_env_runner_and_connector_v2": False},
        "environment": {"clip_rewards": True},
        "env_runners": {"num_envs_per_env_runner": 2},
        "learners": {"num_learners": 1},
        "training": {"grad_clip": 1},
        "callbacks": {"on_sample_end": print},
        "evaluation": {"evaluation_config": {"explore": True}},
        "offline_data": {"output": "folder"},
        "multi_agent": {"count_steps_by": "agent_steps"},
        "reporting": {"metrics_num_episodes_for_smoothing": 3},
        "checkpointing": {"export_native_model_files": True},
        "debugging": {"fake_sampler": True},
        "fault_tolerance": {"ignore_env_runner_failures": True},
        "rl_module": {"model_config": {"fcnet_hiddens": [8]}},
        "experimental": {"_torch_grad_scaler_class": dict},
    }
    # RLlib keeps these old names readable, and each gives the value of its new name.
    renamed = {
        name: member
        for name, member in inherited(VISACConfig).items()
        if isinstance(member, property) and member.fget.__name__ != name
    }

    def reads_or_is_deprecated(name):
        try:
            return getattr(config, name) == getattr(VISACConfig.__mro__[2](), name)
        except ValueError as error:
            return "deprecated" in str(error)

    def built(method):
        return getattr(config, method)(spaces=SPACES)

    works = {name: lambda name=name: refused(name, **builders[name]) for name in builders}
    works |= {name: lambda name=name: reads_or_is_deprecated(name) for name in renamed}
    works |= {
        "to_dict from_dict update_from_dict": lambda: (
            VISACConfig.from_dict(config.to_dict()).resolve_runs(0) == runs
        ),
        "get_state from_state": lambda: VISACConfig.from_state(config.get_state()).resolve_runs(0) == runs,
        "serialize": lambda: (
            VISACConfig.from_dict(json.loads(json.dumps(config.serialize()))).resolve_runs(0) == runs
        ),
        "copy freeze": frozen,
        "overrides": lambda: VISACConfig.overrides(expectile=0.5) == {"expectile": 0.5},
        "get pop": lambda: config.get("expectile") == config.pop("expectile") == 0.6,
        "keys values items": lambda: (
            dict(zip(config.keys(), config.values(), strict=True)) == dict(config.items())
        ),
        "validate build_algo build": lambda: config.build().pack.runs == runs,
        "build_learner learner_class get_default_learner_class": lambda: (
            type(built("build_learner")) is PackLearner
        ),
        "build_learner_group": lambda: set(built("build_learner_group").get_weights()) == {"default_policy"},
        "get_rl_module_spec model_config": lambda: built("get_rl_module_spec").build().agent.runs == runs,
        "get_multi_rl_module_spec": lambda: "default_policy" in built("get_multi_rl_module_spec").build(),
        "rl_module_spec get_default_rl_module_spec": lambda: config.rl_module_spec.module_class is PackModule,
        "get_multi_agent_setup": lambda: set(built("get_multi_agent_setup")[0]) == {"default_policy"},
        "get_config_for_module": lambda: config.get_config_for_module("default_policy") is config,
        "train_batch_size_per_learner total_train_batch_size": lambda: config.total_train_batch_size == 8,
        "is_atari is_multi_agent is_offline": lambda: (
            not (config.is_atari or config.is_multi_agent or config.is_offline)
        ),
        "is_online": lambda: config.is_online,
        "DEFAULT_POLICY_MAPPING_FN": lambda: (
            config.DEFAULT_POLICY_MAPPING_FN(0, None, None) == "default_policy"
        ),
        "DEFAULT_AGENT_TO_MODULE_MAPPING_FN": lambda: (
            config.DEFAULT_AGENT_TO_MODULE_MAPPING_FN(0, None) == "default_policy"
        ),
    }
    assert_covered(config, works)


@pytest.mark.parametrize("config_class", [VISACConfig, TD7Config])
def test_weights_carry_the_policy_and_leave_the_schedule_of_updates_alone(config_class):
    source, target = trained(small(config_class)), small(config_class).debugging(seed=1).build_algo()
    weights, expected = source.get_weights(), actions(source.get_module())
    source.train()
    target.set_weights(weights)
    assert actions(target.get_module()) == expected != actions(source.get_module())
    target.train()
    assert target.pack.engine.updates == int(target.get_module().agent.updates) == 10
    assert actions(target.get_module()) != expected


def test_a_checkpoint_has_the_module_where_rllib_puts_it(donor, tmp_path):
    donor.save_to_path(tmp_path)
    assert actions(RLModule.from_checkpoint(tmp_path / MODULE)) == actions(donor.get_module())
    fresh = small().debugging(seed=1).build_algo()
    fresh.restore_from_path(tmp_path / MODULE, component=MODULE)
    assert (actions(fresh.get_module()), fresh.pack.step) == (actions(donor.get_module()), 0)


@pytest.mark.parametrize(
    ("config", "named"),
    [
        (small(hidden_size=4), "other networks"),
        (small(VITD3Config), "other networks"),
        (small(operator="expectile_value"), "other networks"),
        (small(steps=10), "more than `steps`"),
    ],
)
def test_what_does_not_fit_is_refused_and_changes_nothing(donor, tmp_path, config, named):
    algo = config.build_algo()
    before = algo.pack.snapshot(0)
    with pytest.raises(ValueError, match=named):
        algo.restore_from_path(donor.save_to_path(tmp_path))
    with pytest.raises(ValueError, match=named):
        algo.set_state(donor.get_state())
    with pytest.raises(ValueError, match="default_policy"):
        algo.set_weights(donor.get_module().get_state())
    assert_same_state(algo.pack.snapshot(0), before)


def test_weights_for_other_action_bounds_are_refused(donor):
    weights = donor.get_module().get_state()
    with pytest.raises(ValueError, match="action bounds"):
        donor.get_module().set_state(weights | {"agent.policy.high": weights["agent.policy.high"] + 1})


def subclass_of(base, **members):
    return type("Mine", (base,), members)


def test_a_subclass_chooses_its_module_and_learner_even_through_tunes_dict():
    module, learner = subclass_of(PackModule), subclass_of(PackLearner)
    config_class = subclass_of(
        VITD3Config,
        get_default_rl_module_spec=lambda self: RLModuleSpec(module_class=module),
        get_default_learner_class=lambda self: learner,
    )
    for algo in (small(config_class).build_algo(), VITD3(small(config_class).to_dict())):
        assert type(algo.get_module()) is module
        assert [each.get() for each in algo.learner_group.foreach_learner(type)] == [learner]


def with_module(**spec):
    return small().rl_module(rl_module_spec=RLModuleSpec(**spec))


@pytest.mark.parametrize(
    ("build", "named"),
    [
        (lambda: with_module(module_class=RLModule).build_algo(), "Subclass viac_ray.PackModule"),
        (lambda: with_module(model_config={"fcnet_hiddens": [8]}).build_algo(), "only a `module_class`"),
        (lambda: with_module(module_class=subclass_of(PackModule, _forward=print)).build_algo(), "never run"),
        (
            lambda: small(learner_class=subclass_of(PackLearner, compute_losses=print)).build_algo(),
            "Operator",
        ),
        (lambda: small(subclass_of(VISACConfig, build_learner_connector=print)).build_algo(), "never run"),
        (lambda: subclass_of(VISAC, validate_env=print)(small()), "never run"),
        (lambda: small(VITD3Config, algorithm="sac", critic_lr=3e-4).build_algo(), "VITD3Config is for td3"),
        (lambda: VITD3(small(TD7Config).to_dict()), "`algorithm` is td7"),
    ],
)
def test_what_would_be_ignored_is_refused(build, named):
    with pytest.raises(ValueError, match=named):
        build()


@pytest.mark.parametrize("config_class", [VITD3Config, VISACConfig])
@pytest.mark.parametrize(
    "option",
    [
        {"lr": None},
        {"replay_buffer_config": {"type": "EpisodeReplayBuffer", "capacity": 1_000_000}},
        {"replay_buffer_config": {"type": EpisodeReplayBuffer}},
        {"evaluation_config": {"explore": False}},
        {"store_buffer_in_checkpoints": True, "twin_q": True, "rollout_fragment_length": 1},
    ],
)
def test_an_option_that_asks_for_what_we_do_is_accepted(config_class, option):
    config = small(config_class).update_from_dict(option)
    through_tune = config_class.from_dict(config.to_dict())
    assert config.resolve_runs(0) == through_tune.resolve_runs(0) == small(config_class).resolve_runs(0)
