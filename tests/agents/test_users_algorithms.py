"""`algorithm: my_module:MyAgent`, with the examples of docs/extending.md as they are printed."""

import re
import sys
from pathlib import Path

import pytest
from command import viac
from mlflow import MlflowClient
from packs import MODERN, assert_same_state, documented_algorithms, eager, make_pack, results, transplant
from sweeps import User

import viac_ray
from viac_ray import UserError
from viac_ray.agents.build import build_policy
from viac_ray.envs.make import load_task
from viac_ray.runs import Run, resolve, short_groups
from viac_ray.training.checks import refuse_if_unsound

pytestmark = pytest.mark.usefixtures("users_module")
DEVICES = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
EXAMPLES = pytest.mark.parametrize(
    ("algorithm", "operator"), [("ddpg:DDPG", "expectile"), ("quantile:Quantile", "none")]
)
IMPORTS = "import torch, viac_ray\nfrom ddpg import DDPG\n"


def run_of(**settings):
    return Run(resolve({"env": "Pendulum-v1"} | settings)[0], seed=0)


def test_ddpg_takes_at_most_60_lines(tmp_path):
    assert len(documented_algorithms(tmp_path)["ddpg.py"].splitlines()) <= 60


@DEVICES
@EXAMPLES
def test_an_example_learns_the_toy_task_on_a_recording(algorithm, operator, device):
    rates = {"actor_lr": 5e-3, "critic_lr": 1e-2, "polyak": 0.05, "gamma": 0.3, "quantiles": 5}
    sizes = {"hidden_size": 32, "batch_size": 64, "learning_starts": 200, "eval_every": 450}
    pack = make_pack(algorithm=algorithm, operator=operator, device=device, **rates, **sizes)
    pack.advance(450)
    first, last = (metrics for _, metrics in results(pack)[0])
    assert first["eval/return_mean"] < -6 and last["eval/return_mean"] > -3
    assert abs(last["bias/mean"]) < 0.5
    assert pack.engine.record and not pack.engine.notes


@pytest.mark.slow
@EXAMPLES
def test_an_example_takes_every_option_and_resumes_exactly(algorithm, operator):
    runs = [{"seed": 1}, {"seed": 2, "action_noise": 0.3, "polyak": 0.1, "critic_lr": 0.01, "gamma": 0.3}]
    settings = MODERN | {"algorithm": algorithm, "operator": operator, "quantiles": 3}
    whole, first = make_pack(*runs, **settings), eager(make_pack(*runs, **settings))
    refuse_if_unsound([whole.runs], lambda _: whole.pool.task)
    whole.advance(34)
    first.advance(27)
    second = transplant(first, eager(make_pack(*runs, **settings)), [0, 1])
    second.advance(34)
    assert_same_state(second.snapshot(1), whole.snapshot(1))
    assert not whole.engine.notes


@pytest.mark.parametrize("algorithm", ["td3", "sac", "td7"])
def test_a_users_copy_of_a_built_in_algorithm_gives_its_numbers_on_a_tape(algorithm, users_module):
    users_module((Path(viac_ray.__file__).parent / f"agents/algorithms/{algorithm}.py").read_text())
    copy = make_pack(algorithm=f"mine:{algorithm.upper()}Agent", operator="expectile", eval_every=30)
    original = eager(make_pack(algorithm=algorithm, operator="expectile", eval_every=30))
    for pack in (copy, original):
        pack.advance(30)
    assert results(copy) == results(original)
    assert len(copy.engine._graphs) >= 5


def test_its_own_defaults_and_settings_enter_the_id_and_naming_it_imports_nothing():
    plain, twins = run_of(algorithm="ddpg:DDPG"), run_of(algorithm="ddpg:DDPG", critics=2, action_noise=1)
    assert [each.settings["critics"] for each in (plain, twins)] == [1, 2]
    assert [run_of(**each.settings).id for each in (plain, twins)] == [plain.id, twins.id]
    stored = Run(twins.settings | {"algorithm": "absent:Agent"}, 0)
    assert "absent:Agent action_noise=1.0" in stored.name and short_groups([stored, plain])
    assert "absent" not in sys.modules


def test_doctor_passes_ddpg_alone_and_with_the_expectile(tmp_path):
    printed = viac("doctor", "--algorithm", "ddpg:DDPG", "action_noise=0.2")
    assert printed.count("ok    ddpg:DDPG") == 8 and "ddpg:DDPG with expectile: capture" in printed


@pytest.mark.parametrize(
    ("body", "settings", "reason"),
    [
        ("pass", {"operator": "policy_gradient"}, "only for td3"),
        (
            "class Settings(DDPG.Settings): operators = ('none',)",
            {"operator": "expectile"},
            "takes only none",
        ),
        ("class Settings(DDPG.Settings): samples: int = 1", {"operator": "best_of_n"}, "both have a setting"),
        ("class Settings(DDPG.Settings): steps: int = 1", {}, "`steps`, a name in use"),
        ("Settings = None", {}, "must subclass viac_ray.Agent"),
        ("q = viac_ray.Agent.q", {}, r"must define q\(\)"),
        ("def build(self): pass", {}, "must set `policy`"),
        ("def build(self): super().build(); self.net = torch.nn.Linear(2, 3)", {}, "no leading run axis"),
        ("def explore(self, obs, z): return self.policy(obs) + torch.randn_like(z)", {}, "after a resume"),
        (
            "def bootstrap(self, b): return self.next_state(b).values()[:, 0]",
            {"operator": "best_of_n"},
            "never",
        ),
        ("def targets(self, b): return b.reward + 0.9 * self.bootstrap(b)", {"n_step": 2}, "batch.discount"),
        ("def draw(self, critics): return critics", {"critics": 3, "target_critics": 1}, "changes nothing"),
        ("def draw(self, critics): return critics", {"critics": 3}, "Set it to `critics`"),
        ("def build(self): super().build(); viac_ray.Adam([], self.state(1, 1))", {}, "rate once"),
        ("def learn(self, b, p): super().learn(b, p._replace(actor=True))", {"policy_delay": 3}, "nothing"),
    ],
)
def test_a_mistake_is_refused_before_it_trains(body, settings, reason, users_module):
    users_module(f"{IMPORTS}class Mine(DDPG):\n    {body}\n")
    with pytest.raises(UserError, match=reason):
        refuse_if_unsound([[run_of(algorithm="mine:Mine", **settings)]], lambda run: load_task(run.settings))


def test_code_that_needs_a_plain_float_is_refused_only_where_packmates_differ_in_it(users_module):
    body = "def bootstrap(self, next_state): return next_state.values()[:, 0] * self.agent.settings.gamma"
    users_module(f"import viac_ray\nclass Mine(viac_ray.Operator):\n    {body}\n")
    usual, faster, myopic = (
        run_of(operator="mine:Mine", **each) for each in ({}, {"actor_lr": 1}, {"gamma": 0})
    )
    task = load_task(usual.settings)
    refuse_if_unsound([[usual, faster], [myopic]], lambda _: task)
    with pytest.raises(UserError, match="runs_per_trial: 1"):
        refuse_if_unsound([[usual, myopic]], lambda _: task)


def test_every_switch_and_every_float_of_the_users_is_tried_in_a_pack(users_module):
    users_module(f"""{IMPORTS}import pydantic
class Mine(DDPG):
    class Settings(DDPG.Settings):
        centre: bool = False
        scale: float = pydantic.Field(1.0, ge=1)
    def targets(self, batch):
        scaled = super().targets(batch) * self.settings.scale
        scaled = scaled.reshape(len(self.runs), -1, batch.obs.shape[1])
        return scaled.mean(1) - self.settings.centre * batch.reward.mean()
""")
    plain, centred, scaled = (
        run_of(algorithm="mine:Mine", **each) for each in ({}, {"centre": True}, {"scale": 2})
    )
    task = load_task(plain.settings)
    for packs in ([[plain, plain], [centred, centred]], [[plain, scaled]]):
        with pytest.raises(UserError, match="packmates"):
            refuse_if_unsound(packs, lambda _: task)


def test_settings_arrive_as_they_were_declared_and_a_policy_keeps_its_seeds_constants(users_module):
    users_module(f"""{IMPORTS}import enum
Loss = enum.Enum("Loss", {{"L1": "l1", "L2": "l2"}})
class Mine(DDPG):
    class Settings(DDPG.Settings):
        loss: Loss = Loss.L2
    def build(self):
        super().build()
        self.policy.features = self.noise.normal("features", 2)
class Own(viac_ray.Operator):
    class Settings(viac_ray.OperatorSettings):
        pair: tuple[Loss, int] = (Loss.L1, 2)
""")
    agent = make_pack({"seed": 5}, algorithm="mine:Mine", operator="mine:Own", loss="l1").engine.agent
    loss = sys.modules["mine"].Loss.L1
    assert (agent.settings.loss, agent.operator.settings.pair) == (loss, (loss, 2))
    stored = {name: each[0] for name, each in agent.policy.state_dict().items()}
    assert build_policy(agent.runs[0], stored).features.equal(agent.policy.features)


def test_a_late_change_from_phase_ends_the_tape_at_once(users_module):
    users_module(f"""{IMPORTS}
class Mine(DDPG):
    weight = 1.0
    def lower(self):
        self.weight = 0.1
    def phase(self, update):
        if update == 14:
            self.lower()
        return super().phase(update)
    def baseline_loss(self, error):
        return torch.where(error > 0, self.weight, 1) * error * error
""")
    ours, plain = (
        prepare(make_pack(algorithm="mine:Mine", eval_episodes=0)) for prepare in (lambda p: p, eager)
    )
    for pack in (ours, plain):
        pack.advance(40)
    assert_same_state(ours.snapshot(0), plain.snapshot(0))
    assert "lower() assigns to `weight`" in ours.engine.notes[0]


def test_a_schedule_is_refused_for_a_float_that_setup_would_freeze(users_module):
    body = "def setup(self): self.twice = 2 * self.settings.optimism"
    users_module(f"import operators\nclass Mine(operators.Sound):\n    {body}\n")
    run = run_of(operator="mine:Mine", optimism={"from": 0, "to": 1, "over": 9})
    with pytest.raises(UserError, match="`optimism` cannot follow a schedule"):
        refuse_if_unsound([[run]], lambda run: load_task(run.settings))


@pytest.mark.slow
def test_the_documented_sweep_reaches_mlflow_a_report_and_playback(tmp_path):
    small = "name=s steps=40 learning_starts=30 eval_every=20 hidden_size=8 batch_size=8 max_episode_steps=20"
    packed = [
        "critic_lr=[1e-3, 1e-2]",
        "gamma=0.5",
        "normalize_obs=true",
        "retries=0",
        "resources={runs_per_trial: 2}",
    ]
    with User(tmp_path) as user:
        user.run("sweep", "algorithms.yaml", *small.split(), *packed)
        standings = user.standings()
        assert [(each.state, each.commit.notes) for each in standings] == [("finished", [])] * 6
        client = MlflowClient(f"sqlite:///{user.storage}/mlflow.db")
        logged = client.search_runs([client.get_experiment_by_name("s").experiment_id])
        trained = [each.data for each in logged if "train/critic_loss" in each.data.metrics]
        assert {each.params["algorithm"] for each in trained} == {"ddpg:DDPG", "quantile:Quantile"}

        # Reading results must run neither the user's files nor the sweep's copies of them.
        for name in ("ddpg.py", "quantile.py"):
            (tmp_path / name).unlink()
        for command in (
            ["status", "s"],
            ["export", "s", "--out", "s.csv"],
            ["report", "s", "--out", "out"],
        ):
            imports = user.run(*command, PYTHONPROFILEIMPORTTIME="1")
            assert "| viac_ray" in imports and not re.search(r"\| +(ddpg|quantile|torch)$", imports, re.M)
        page = (tmp_path / "out/index.html").read_text()
        assert "DDPG" in page and "Quantile" in page

        last = standings[-1]
        played = user.run("eval", "s", last.run.id, "--episodes", 3, "--onnx", "policy.onnx")
        assert (tmp_path / "policy.onnx").exists(), played
