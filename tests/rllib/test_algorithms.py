"""The algorithms as an RLlib user meets them."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import toys
from packs import assert_same_state, documented_algorithms
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.sac import SAC
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.rl_module.rl_module import RLModule
from ray.rllib.env.env_context import EnvContext
from ray.tune.result import TRIAL_INFO

import viac_ray
from viac_ray import (
    TD3,
    TD7,
    VISAC,
    VITD3,
    VITD7,
    TD3Config,
    TD7Config,
    VISACConfig,
    VITD3Config,
    VITD7Config,
)
from viac_ray.envs.make import load_task
from viac_ray.envs.seeds import episode_seed


def small(config_class=VISACConfig, env="toys:Reach-v0"):
    sizes = {"hidden_size": 16, "batch_size": 16, "learning_starts": 20, "eval_every": 30, "update_every": 1}
    config = config_class().environment(env).learners(num_gpus_per_learner=0)
    return config.training(gamma=0.5, **sizes).debugging(seed=0)


def test_the_class_family():
    assert (
        issubclass(VISAC, SAC) and issubclass(VITD3, TD3) and issubclass(VITD7, TD7) and issubclass(TD7, TD3)
    )
    assert all(getattr(viac_ray, name) for name in viac_ray.__all__)


@pytest.mark.parametrize("config_class", [TD3Config, VITD3Config, VISACConfig, TD7Config, VITD7Config])
def test_train_evaluate_act_save_and_restore(config_class, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    algo = small(config_class).build_algo()
    assert type(algo).__name__ + "Config" == config_class.__name__
    result = algo.train()
    assert (
        result["num_env_steps_sampled_lifetime"]
        == result["env_runners"]["num_env_steps_sampled_lifetime"]
        == 30
    )
    assert result["learners"]["default_policy"]["critic_loss"] > 0
    assert algo.evaluate() == result["evaluation"]
    obs = torch.zeros(5, 2)
    actions = algo.get_module().forward_inference({"obs": obs})["actions"]
    assert actions.shape == (5, 2)
    assert not algo.get_module().forward_exploration({"obs": obs})["actions"].equal(actions)

    restored = type(algo).from_checkpoint(algo.save_to_path("checkpoint"))
    assert_same_state(restored.pack.snapshot(0), algo.pack.snapshot(0))
    module = RLModule.from_checkpoint(algo.get_module().save_to_path(tmp_path / "module"))
    assert module.forward_inference({"obs": obs})["actions"].equal(actions)
    expected, got = algo.train(), restored.train()
    for key in ("training_iteration", "num_env_steps_sampled_lifetime", "evaluation", "learners"):
        assert got[key] == expected[key]


def test_a_restored_sac_keeps_its_replay_and_alpha(tmp_path):
    algo = small().build_algo()
    algo.train()
    restored = Algorithm.from_checkpoint(algo.save(str(tmp_path)).checkpoint)
    assert restored.get_module().agent.alpha == algo.get_module().agent.alpha != 1
    assert np.array_equal(restored.pack.engine.replay.read(0, 0, 30), algo.pack.engine.replay.read(0, 0, 30))


def test_a_pack_reports_each_run_and_their_mean():
    algo = small().pack([{"seed": 1, "expectile": 0.6}, {"seed": 2}]).build_algo()
    result = algo.train()
    returns = [run["eval/return_mean"] for run in result["runs"].values()]
    assert result["evaluation"]["env_runners"]["episode_return_mean"] == pytest.approx(np.mean(returns))
    assert algo.get_module().agent.operator.settings.expectile.flatten().tolist() == pytest.approx(
        [0.6, 0.75]
    )
    assert algo.get_module().forward_inference({"obs": np.zeros((5, 2))})["actions"].shape == (2, 5, 2)


def test_iterations_can_have_any_length_and_steps_ends_them():
    whole = small().build_algo()
    whole.train(), whole.train()
    algo = small().training(steps=60).reporting(min_sample_timesteps_per_iteration=25).build_algo()
    results = [algo.train() for _ in range(3)]
    assert [(r["timesteps_total"], r["evaluation"]["step"], r["done"]) for r in results] == [
        (25, 0, False),
        (50, 30, False),
        (60, 60, True),
    ]
    assert_same_state(algo.pack.snapshot(0), whole.pack.snapshot(0))


def test_callbacks_run_and_can_add_results(tmp_path):
    calls = []

    class Watcher(RLlibCallback):
        def on_algorithm_init(self, **kwargs):
            calls.append("init")

        def on_evaluate_end(self, *, metrics_logger, evaluation_metrics, **kwargs):
            metrics_logger.log_value("evaluated_at", evaluation_metrics["step"], window=1)

        def on_checkpoint_loaded(self, **kwargs):
            calls.append("loaded")

    algo = small().callbacks(Watcher, on_train_result=lambda result, **_: result.update(mine=1)).build_algo()
    result = algo.train()
    assert (result["mine"], result["evaluated_at"]) == (1, 30)
    algo.restore_from_path(algo.save_to_path(tmp_path))
    assert calls == ["init", "loaded"]


def test_rllibs_names_keep_rllibs_meanings():
    config = VISACConfig().environment("walker-walk").evaluation(evaluation_interval=1, evaluation_duration=7)
    config.training(tau=0.01, train_batch_size_per_learner=64, num_steps_sampled_before_learning_starts=5)
    (run,) = config.training(replay_buffer_config={"capacity": 99}).resolve_runs(0)
    expected = {"polyak": 0.01, "expectile": 0.75, "batch_size": 64, "learning_starts": 5, "buffer_size": 99}
    assert (
        run.settings.items() >= (expected | {"eval_episodes": 7, "actor_lr": 3e-4, "critic_lr": 1e-3}).items()
    )
    assert (config.tau, config.train_batch_size_per_learner) == (0.01, 64)


def test_rllibs_names_for_the_later_options_and_a_checkpoint_with_them(tmp_path):
    schedule = {"from": 0.5, "to": 0.9, "over": 50}
    config = small().training(n_step=3, twin_q=False, layer_norm=True, reset_every=40, expectile=schedule)
    config.env_runners(observation_filter="MeanStdFilter").training(action_repeat=2)
    config.training(
        wrappers={
            "gymnasium.wrappers:TimeAwareObservation": {},
            "gymnasium.wrappers:ClipReward": {"max_reward": 0},
        }
    )
    algo = VISAC(json.loads(json.dumps(config.serialize(), sort_keys=True)))
    assert algo.pack.runs == config.resolve_runs(0) and algo.pack.pool.task.obs_size == 3
    expected = {"n_step": 3, "critics": 1, "normalize_obs": True, "expectile": schedule}
    assert algo.pack.runs[0].settings.items() >= expected.items() and not config.twin_q
    assert [small().training(critics=count, twin_q=True).critics for count in (1, 10)] == [2, 10]
    algo.train()
    restored = Algorithm.from_checkpoint(algo.save_to_path(tmp_path))
    algo.train(), restored.train()
    assert_same_state(restored.pack.snapshot(0), algo.pack.snapshot(0))
    obs = np.ones((1, 1, 3), np.float32)
    evaluated = algo.pack.engine.evaluation_action(obs, 0)[0]
    acted = algo.get_module().forward_inference({"obs": obs})["actions"]
    np.testing.assert_allclose(acted[0, 0], evaluated[0, 0], atol=1e-6)


def test_a_users_algorithm_keeps_its_own_defaults_and_resumes(tmp_path, monkeypatch):
    documented_algorithms(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    config = viac_ray.CustomAlgorithmConfig().environment("toys:Reach-v0").debugging(seed=0)
    config.training(algorithm="ddpg:DDPG", tau=0.1, action_noise=0.3, operator="expectile", hidden_size=8)
    config.training(learning_starts=20, eval_every=25, eval_episodes=1, batch_size=8)
    assert config.critics == config.resolve_runs(0)[0].settings["critics"] == 1
    algo = viac_ray.CustomAlgorithm(config.training(critics=2).to_dict())
    expected = {"critics": 2, "policy_delay": 1, "polyak": 0.1, "action_noise": 0.3, "expectile": 0.75}
    assert algo.pack.runs[0].settings.items() >= expected.items()
    algo.train()
    restored = Algorithm.from_checkpoint(algo.save_to_path(tmp_path / "checkpoint"))
    algo.train(), restored.train()
    assert_same_state(restored.pack.snapshot(0), algo.pack.snapshot(0))


class EpisodeWatcher(RLlibCallback):
    def on_episode_end(self, **kwargs):
        raise AssertionError


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda c: c.training(n_step=(1, 3)), "n_step"),
        (lambda c: c.training(lr=0.1), "actor_lr"),
        (lambda c: c.training(lr=1e-3), "actor_lr"),  # RLlib's default.
        (lambda c: c.training(samples=64), "No run uses `samples`"),
        (lambda c: c.training(operator="none", expectile=0.75), "No run uses `expectile`"),
        (lambda c: c.training(grad_clip=1.0), "grad_clip"),
        (lambda c: c.training(replay_buffer_config={"type": "PrioritizedEpisodeReplayBuffer"}), "uniform"),
        (lambda c: c.learners(num_learners=2), "num_learners"),
        (lambda c: c.env_runners(num_env_runners=2), "num_env_runners"),
        (lambda c: c.multi_agent(policies={"a", "b"}), "policies"),
        (lambda c: c.rl_module(model_config={"fcnet_hiddens": [8]}), "hidden_size"),
        (lambda c: c.evaluation(evaluation_interval=5), "eval_every"),
        (lambda c: c.callbacks(on_episode_end=print), "on_episode_end"),
        (lambda c: c.callbacks(EpisodeWatcher), "on_episode_end"),
        (lambda c: c.update_from_dict({"expectlie": 0.9}), "Did you mean `expectile`"),
        (lambda c: c.training(expectile=-1), "`expectile` is -1"),
        (lambda c: c.training(buffer_size=-1), "`buffer_size` is -1"),
        (lambda c: c.training(hang_seconds=0), "`hang_seconds` is 0"),
        (lambda c: c.training(samples=3), "No run uses `samples`"),
        (lambda c: c.pack([{"seed": 0}, {"seed": 1, "n_step": 2}]), "A pack needs"),
        (lambda c: c.learners(num_gpus_per_learner=2), "num_gpus_per_learner"),
    ],
)
@pytest.mark.parametrize("config_class", [VITD3Config, VISACConfig])
def test_an_option_that_cannot_be_honoured_is_refused(config_class, change, named):
    with pytest.raises(ValueError, match=named):
        change(small(config_class)).build_algo()


@pytest.mark.parametrize("config_class", [VITD3Config, VISACConfig])
def test_a_value_given_to_a_users_operator_stands_even_at_a_built_in_default(config_class):
    def expectiles(config):
        through_tune = config_class().update_from_dict(config.to_dict())
        restored = config_class.from_state(config.get_state())
        return {each.resolve_runs(0)[0].settings["expectile"] for each in (config, through_tune, restored)}

    assert expectiles(small(config_class).training(operator="operators:Bolder")) == {0.9}
    assert expectiles(small(config_class).training(operator="operators:Bolder", expectile=0.75)) == {0.75}
    whole = small(config_class).training(operator="operators:Bolder").to_dict()
    assert small(config_class).training(operator="operators:Bolder").expectile == 0.9
    assert expectiles(config_class().update_from_dict(whole | {"expectile": 0.75})) == {0.75}
    assert expectiles(config_class().update_from_dict(small(config_class).training(expectile=0.6))) == {0.6}
    by_hand = {"operator": "operators:Bolder", "expectile": 0.75}
    assert expectiles(small(config_class).update_from_dict(by_hand)) == {0.75}


def test_the_baseline_config_refuses_an_operator():
    with pytest.raises(ValueError, match="VI config"):
        small(TD3Config).training(operator="expectile").validate()


def test_evaluate_leaves_out_a_run_that_has_failed():
    cursed = {"fault": "raise", "seeds": [episode_seed(1, "train", 0)]}
    config = small(env="toys:Faulty-v0").environment(env_config=cursed)
    algo = config.pack([{"seed": 0}, {"seed": 1}]).build_algo()
    result = algo.train()
    assert [run["state"] for run in result["runs"].values()] == ["running", "failed"]
    assert algo.evaluate() == result["evaluation"]


def test_a_checkpoint_past_the_budget_is_refused_even_after_the_buffer_wraps(tmp_path):
    algo = small().training(buffer_size=10).build_algo()
    algo.train()
    with pytest.raises(ValueError, match="more than `steps`"):
        small().training(buffer_size=10, steps=20).build_algo().restore_from_path(algo.save_to_path(tmp_path))


def test_runs_without_a_seed_differ_and_keep_their_seed(tmp_path):
    one, other = (small().debugging(seed=None).build_algo() for _ in range(2))
    assert one.pack.runs[0].seed != other.pack.runs[0].seed
    assert VISAC.from_checkpoint(one.save_to_path(tmp_path)).pack.runs == one.pack.runs


def test_a_subclass_can_hand_over_runs_that_are_not_in_the_config():
    (run,) = small().resolve_runs(0)

    class Handed(VISAC):
        def _runs_and_task(self):
            return [run], load_task(run.settings)

    config = {"num_gpus_per_learner": 0}
    assert Handed.default_resource_request(config).required_resources == {"CPU": 1}
    algo = Handed(config)
    assert algo.reset_config(config)
    assert algo.train()["evaluation"] == small().build_algo().train()["evaluation"]
    with pytest.raises(ValueError, match="`env` is missing"):
        VISAC(config)


class InContext(toys.Reach):
    def __init__(self, context):
        assert isinstance(context, EnvContext) and (context.worker_index, context.vector_index) == (0, 0)
        super().__init__(**context)


def test_an_environment_class_gets_an_env_context():
    config = small(env=InContext).environment(env_config={"delay": 0.0}).training(max_episode_steps=20)
    assert config.build_algo().train()["timesteps_total"] == 30


def test_a_failing_lone_run_raises():
    algo = small(env="toys:Faulty-v0").environment(env_config={"fault": "raise"}).build_algo()
    with pytest.raises(RuntimeError, match="the robot fell"):
        algo.train()


@pytest.mark.gpu
def test_a_gpu_is_used_with_no_flag_and_restores_under_its_graphs(tmp_path):
    algo = (
        small()
        .learners(num_gpus_per_learner="auto")
        .pack([{"seed": 1}, {"seed": 2}])
        .resources(num_cpus_for_main_process=2)
        .build_algo()
    )
    assert algo.pack.engine.device.type == "cuda"
    algo.train()
    path = algo.save_to_path(tmp_path)
    expected = algo.train()
    algo.restore_from_path(path)
    assert algo.train()["evaluation"] == expected["evaluation"]
    algo.stop()


@pytest.mark.parametrize(
    ("seconds", "steps"), [(1e-6, [30, 60, 90, 120, 150, 210, 270]), (3600, []), (None, [])]
)
def test_a_trial_asks_tune_for_checkpoints_at_growing_gaps(seconds, steps, tmp_path):
    trial = SimpleNamespace(trial_id="abc", trial_resources={"CPU": 1})
    config = small().training(checkpoint_seconds=seconds, learning_starts=1000).to_dict()
    algo, asked = VISAC(config | {TRIAL_INFO: trial}), []
    for _ in range(10):
        if algo.train().get("should_checkpoint"):
            asked.append(algo.save(str(tmp_path)).metrics["timesteps_total"])
    assert (asked, algo.trial_id) == (steps, "abc")
