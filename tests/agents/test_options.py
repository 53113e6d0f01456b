"""The settings that go beyond the paper, and packs whose runs differ in their floats."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from packs import MODERN, PAIRS, assert_same_state, eager, make_pack, results, transplant
from scipy import stats

from viac_ray import MLP, Adam, Follower, UserError
from viac_ray.agents.noise import Noise
from viac_ray.agents.per_run import per_run
from viac_ray.agents.replay import Replay
from viac_ray.runs import Run, resolve
from viac_ray.settings import ALGORITHMS
from viac_ray.sweep.plan.plan import read_launch
from viac_ray.sweep.spec.schema import json_schema

CPU = torch.device("cpu")
EVERY_ALGORITHM = pytest.mark.parametrize("algorithm", ALGORITHMS)
DEVICES = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
SCHEDULE = {"from": 0.5, "to": 0.9, "over": 30}
QUICK = [("td3", "policy_gradient"), ("sac", "expectile"), ("td7", "expectile_value")]
OTHER_FLOATS = {
    **{"gamma": 0.4, "polyak": 0.03, "actor_lr": 1.1e-3, "critic_lr": 2.3e-3, "encoder_lr": 7e-4},
    **{
        "exploration_noise": 0.3,
        "target_noise": 0.35,
        "noise_clip": 0.15,
        "alpha_lr": 3e-3,
        "expectile": 0.6,
    },
}


def run_of(**settings):
    return Run(resolve({"env": "Pendulum-v1"} | settings)[0], seed=0)


def replay_of(steps, capacity, n_step, gammas=(0.5,)):
    """Each step is (reward, terminated, began). Step t goes from the observation t to t + 0.5."""
    replay = Replay(gammas, capacity, 1, 1, CPU, n_step)
    replay.rows.fill_(torch.nan)
    for t, (reward, terminated, began) in enumerate(steps):
        replay.add(torch.tensor([t, -t, reward, terminated, t + 0.5, began]))
    return replay


def test_n_step_targets_at_a_termination_a_time_limit_the_wrap_and_the_newest_rows():
    ends_in_a_terminal = [(1, 0, 1), (2, 0, 0), (4, 0, 0), (8, 1, 0)]
    ends_at_a_time_limit = [(16, 0, 1), (32, 0, 0)]
    goes_on = [(64, 0, 1), (128, 0, 0), (256, 0, 0), (512, 0, 0)]
    replay = replay_of(ends_in_a_terminal + ends_at_a_time_limit + goes_on, capacity=8, n_step=3)
    batch = replay.starting_at(torch.arange(2, 10)[None] % 8)  # Steps 8 and 9 are in rows 0 and 1.
    assert batch.obs.flatten().tolist() == [2, 3, 4, 5, 6, 7, 8, 9]
    assert batch.reward[0].tolist() == [4 + 4, 8, 16 + 16, 32, 64 + 64 + 64, 128 + 128 + 128, 256 + 256, 512]
    assert batch.discount[0].tolist() == [0, 0, 0.25, 0.5, 0.125, 0.125, 0.25, 0.5]
    assert batch.terminated[0].tolist() == [1, 1, 0, 0, 0, 0, 0, 0]
    assert batch.next_obs.flatten().tolist() == [3.5, 3.5, 5.5, 5.5, 8.5, 9.5, 9.5, 9.5]
    assert batch.successor.equal(batch.obs + 0.5) and batch.action.equal(-batch.obs)


@given(
    ends=st.lists(st.sampled_from(["", "", "terminal", "limit"]), min_size=1, max_size=14),
    capacity=st.integers(1, 9),
    n_step=st.integers(2, 11),
)
def test_n_step_targets_are_those_of_a_plain_loop(ends, capacity, n_step):
    steps = [(t + 1, end == "terminal", t == 0 or bool(ends[t - 1])) for t, end in enumerate(ends)]
    replay = replay_of(steps, capacity, n_step, gammas := (0.9, 0.3))
    starts = range(replay.oldest, len(ends))
    batch = replay.starting_at(torch.tensor([starts, starts]) % capacity)

    def target(t, gamma, left):
        if ends[t] or left == 1 or t == len(ends) - 1:
            return t + 1 + gamma * (ends[t] != "terminal") * (t + 0.5)
        return t + 1 + gamma * target(t + 1, gamma, left - 1)

    expected = [[target(t, gamma, n_step) for t in starts] for gamma in gammas]
    np.testing.assert_allclose(batch.reward + batch.discount * batch.next_obs[..., 0], expected, rtol=1e-5)


def test_in_training_a_stretch_stops_at_the_time_limit():
    pack = make_pack(n_step=3, learning_starts=100, eval_episodes=0)
    pack.advance(45)
    lengths = -pack.engine.replay.starting_at(torch.arange(45)[None]).discount.log2()
    assert lengths[0].tolist() == ([3] * 18 + [2, 1]) * 2 + [3, 3, 3, 2, 1]


def test_td7s_encoder_predicts_one_step_whatever_n_step_is():
    packs = [eager(make_pack(algorithm="td7", n_step=n, eval_episodes=0)) for n in (1, 4)]
    for pack in packs:
        pack.advance(21)
    one, other = (pack.engine.agent.means.take() for pack in packs)
    assert one["encoder_loss"] == other["encoder_loss"] and one["critic_loss"] != other["critic_loss"]


def test_sacs_bias_counts_the_entropy_bonus_as_often_as_its_targets_do():
    def discounted_return(bonus, **settings):
        pack = make_pack(algorithm="sac", **settings)
        pack.engine.evaluation_action = lambda obs, _: (0 * obs, np.full(obs.shape[:2], bonus))
        return pack.evaluate()[0]["bias/return_mean"]

    rewards = discounted_return(0.0)
    every_step, every_third = (discounted_return(1.0, n_step=n) - rewards for n in (1, 3))
    # These are 1/2 + 1/4 + ... and 1/8 + 1/64 + ...
    assert (every_step, every_third) == pytest.approx((1, 1 / 7), rel=0.01)


@pytest.mark.parametrize(("copies", "used"), [(1, None), (3, None), (3, 1)])
def test_layer_norm_is_torchs_in_values_and_gradients(copies, used):
    torch.manual_seed(0)
    noise = Noise([0, 1], torch.zeros(2, 1, dtype=torch.int64))
    mlp = MLP(noise, "net", [5], [7, 7], 1, copies, layer_norm=True).double()
    assert all((norm.weight == 1).all() and (norm.bias == 0).all() for norm in mlp.norms)
    for weight in mlp.norms.parameters():
        weight.data.normal_()
    x = torch.randn(2, 5, 9, dtype=torch.float64, requires_grad=True)

    def plain(run, copy):
        y = x[run].T
        for layer, norm in zip(mlp.layers, [*mlp.norms, None], strict=True):
            own = slice(copy * layer.outputs, (copy + 1) * layer.outputs)
            y = y @ layer.weight0[run, own].T + layer.bias[run, own, 0]
            if norm:
                affine = {name: each[run, own, 0] for name, each in norm.named_parameters()}
                y = torch.func.functional_call(torch.nn.LayerNorm(7), affine, y).relu()
        return y[:, 0]

    ours = mlp.given(x, used)()
    theirs = torch.stack([torch.stack([plain(run, i) for i in range(used or copies)]) for run in range(2)])
    leaves, upstream = [x, *mlp.parameters()], torch.randn_like(theirs)
    torch.testing.assert_close(*([y, *torch.autograd.grad(y, leaves, upstream)] for y in (ours, theirs)))


@EVERY_ALGORITHM
def test_the_target_is_the_minimum_over_critics_that_each_run_and_update_draws_evenly(algorithm):
    engine = make_pack({"seed": 0}, {"seed": 1}, algorithm=algorithm, critics=4, layer_norm=True).engine
    agent, last = engine.agent, engine.agent.target_critics.q.layers[-1]
    last.weight0.zero_()
    last.bias.copy_(torch.tensor([[0.0, 1, 2, 3], [13, 12, 11, 10]])[..., None])
    engine.store()
    batch, minima = engine.replay.sample(agent.noise, 1), []
    for _ in range(120):
        agent.updates.add_(1)
        minima.append(agent.next_state(batch).q(batch.action[:, None]).flatten().tolist())
    minima = np.array(minima, int) - [0, 10]
    for counts in map(np.bincount, minima.T):  # Of the six pairs, three hold the smallest critic.
        assert stats.chisquare(counts, [60, 40, 20]).pvalue > 0.01
    assert agent.q(batch.obs)(batch.action).shape == (2, 4, 1)


@pytest.mark.parametrize(("drawn", "climbed"), [(3, torch.amin), (2, torch.mean)])
def test_sacs_actor_climbs_the_minimum_of_all_critics_or_the_mean_of_an_ensemble(drawn, climbed):
    engine = make_pack(algorithm="sac", critics=3, target_critics=drawn, alpha=0.0, policy_delay=1).engine
    agent = engine.agent
    engine.store()
    batch, before = engine.replay.sample(agent.noise, 16), deepcopy(agent.policy)
    agent.update(batch, agent.phase(1))
    action, _ = before.sample(*before.gaussian(batch.obs), agent.noise.normal_for_actions("actor", 16, 2))
    expected = -climbed(agent.q(batch.obs)(action), 1).mean().item()
    assert agent.means.take()["actor_loss"] == [pytest.approx(expected)]


def test_the_normaliser_has_the_statistics_of_training_and_evaluation_leaves_them():
    pack = make_pack({"seed": 0}, {"seed": 1}, normalize_obs=True, learning_starts=100)
    normalizer = pack.engine.agent.policy.normalizer
    assert normalizer(torch.ones(2, 1, 2)).unique().tolist() == [1]
    pack.advance(40)  # It evaluates three times on the way.
    rows = pack.engine.replay.rows[:, :40]
    seen = normalizer(torch.cat([rows[..., :2], rows[..., -2:]], dim=1))
    torch.testing.assert_close(torch.var_mean(seen, 1, correction=0), (torch.ones(2, 2), torch.zeros(2, 2)))


@EVERY_ALGORITHM
def test_with_normalised_observations_their_units_do_not_matter(algorithm):
    def outcome(unit, offset):
        pack = eager(make_pack(algorithm=algorithm, normalize_obs=True, n_step=2, learning_starts=5))
        engine, observations = pack.engine, np.random.default_rng(0).normal(size=(13, 1, 2)) * unit + offset
        for step in range(12):
            action = engine.act(observations[step])
            engine.transitions[:] = np.hstack([observations[step], action, [[1, 0]], observations[step + 1]])
            engine.store()
            engine.update()
        obs = observations[None, : 2 + engine.agent.stochastic, 0].astype(np.float32)
        evaluated = engine.evaluation_action(obs, 0)[0]
        return np.concatenate([action, evaluated, engine.estimate(obs, evaluated)], axis=None)

    np.testing.assert_allclose(outcome([1000, 2], [500, -3]), outcome(1, 0), atol=1e-4)


@EVERY_ALGORITHM
def test_a_reset_follows_its_row_and_renews_all_but_the_data_and_the_counts(algorithm):
    settings = {
        "algorithm": algorithm,
        "operator": "expectile_value",
        "normalize_obs": True,
        "update_every": 4,
    }
    reset, plain = (eager(make_pack(**settings, reset_every=every)) for every in (28, None))
    first = reset.engine.state(0)
    for pack in (reset, plain):
        pack.advance(28)
    assert_same_state(reset.snapshot(0), plain.snapshot(0))
    before = reset.engine.state(0)
    reset.advance(29)
    for name, now in reset.engine.state(0).items():
        if name.startswith(("updates", "means.")) or name.endswith("steps_taken"):
            assert np.array_equal(now, before[name]), name
        elif "weight" in name or "bias" in name:
            assert not np.allclose(now, first[name], atol=0.01) and not np.allclose(
                now, before[name], atol=0.01
            )
            assert np.array_equal(now, reset.engine.state(0)[name.removeprefix("target_")])
        elif "normalizer" not in name:
            assert np.array_equal(now, first[name]), name
    assert reset.engine.agent.policy.normalizer.count.item() == 2 * 29
    assert np.array_equal(reset.engine.replay.read(0, 0, 28), plain.engine.replay.read(0, 0, 28))


def test_a_reset_does_not_hide_that_a_run_has_diverged():
    pack = eager(make_pack(reset_every=25))
    pack.advance(25)
    next(pack.engine.agent.critics.parameters()).data.fill_(torch.nan)
    pack.advance(26)
    assert pack.endings[0].state == "diverged"


@pytest.mark.parametrize("settings", [{}, {"updates_per_step": 2, "update_every": 2}])
def test_a_schedule_is_linear_in_steps_and_leaves_a_constant_packmate_exact(settings):
    pack = make_pack({"expectile": SCHEDULE}, {"expectile": 0.7}, operator="expectile", **settings)
    for step, expected in {24: 0.82, 26: 0.5 + 0.4 * 26 / 30, 30: 0.9, 34: 0.9}.items():
        pack.advance(step)
        scheduled, constant = pack.engine.agent.operator.settings.expectile.flatten().tolist()
        assert scheduled == pytest.approx(expected) and constant == np.float32(0.7)


def test_a_schedule_has_one_spelling_and_a_name():
    run = run_of(operator="expectile", expectile={"over": "1M", "to": "0.8", "from": 0.5})
    assert run.settings["expectile"] == {"from": 0.5, "to": 0.8, "over": 10**6}
    assert run.group == "Pendulum-v1 td3 expectile=0.5..0.8@1M" and run_of(**run.settings).id == run.id
    flat = run_of(operator="expectile", expectile={"from": 0.75, "to": 0.75, "over": 5})
    assert flat.id == run_of(operator="expectile").id


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"critics": 3, "target_critics": 4}, "more than `critics`"),
        ({"critics": 1, "target_critics": 2}, "more than `critics`"),
        ({"n_step": 0}, "`n_step` is 0"),
        ({"gamma": SCHEDULE}, "Only an operator's floats"),
        ({"operator": "best_of_n", "samples": {"from": 1, "to": 9, "over": 9}}, "Only an operator's floats"),
        ({"operator": "expectile", "expectile": SCHEDULE | {"to": 1.5}}, "`expectile` is 1.5"),
        ({"operator": "expectile", "expectile": SCHEDULE | {"over": 0}}, "`over` is 0"),
        ({"operator": "expectile", "expectile": {"from": 0.5, "to": 0.8}}, "not a number or a schedule"),
    ],
)
def test_what_has_no_meaning_is_refused(settings, reason):
    with pytest.raises(UserError, match=reason):
        run_of(**settings)


@EVERY_ALGORITHM
def test_one_critic_trains(algorithm):
    pack = eager(make_pack({"seed": 0}, {"seed": 1}, algorithm=algorithm, critics=1, layer_norm=True))
    pack.advance(24)
    assert pack.settings.target_critics == 1 and pack.engine.finite_runs().all()


@DEVICES
@pytest.mark.parametrize(
    ("algorithm", "operator"),
    [pytest.param(*pair, marks=[pytest.mark.slow] * (pair not in QUICK)) for pair in PAIRS],
)
def test_all_options_together_pack_are_captured_and_resume_exactly(algorithm, operator, device):
    runs = [{"seed": 3, "expectile": SCHEDULE}, {"seed": 4, **OTHER_FLOATS}]
    settings = MODERN | {"algorithm": algorithm, "operator": operator, "buffer_size": 25, "device": device}
    settings |= {"eval_every": 34, "eval_episodes": 1}
    whole, first = make_pack(*runs, **settings), eager(make_pack(*runs, **settings))
    whole.engine.must_record = True
    whole.advance(34)
    first.advance(30)  # A reset is due.
    second = transplant(first, eager(make_pack(*runs, **settings)), [0, 1])
    second.advance(34)
    assert [a + b for a, b in zip(results(first), results(second), strict=True)] == results(whole)
    assert_same_state(second.snapshot(1), whole.snapshot(1))
    alone = eager(make_pack(runs[1], **settings))
    alone.advance(34)
    assert_same_state(alone.snapshot(0), whole.snapshot(1), tolerance=1e-4)


def test_runs_share_a_pack_if_they_differ_only_in_floats():
    def key(**settings):
        return run_of(**{"algorithm": "sac", "operator": "expectile"} | settings).pack_key

    assert key() == key(**OTHER_FLOATS) == key(expectile=SCHEDULE) != key(alpha=0.1) == key(alpha=0.2)
    assert len({key(), *(key(**{name: value}) for name, value in MODERN.items())}) == 1 + len(MODERN)


@pytest.mark.parametrize(
    ("algorithm", "operator", "alphas"),
    [
        ("td3", "policy_gradient", ["auto"] * 2),
        ("sac", "expectile_value", ["auto"] * 2),
        ("sac", "none", [0.1, 0.3]),
        ("td7", "expectile", ["auto"] * 2),
    ],
)
def test_its_packmates_floats_change_no_bit_of_a_run(algorithm, operator, alphas):
    def trained(*floats):
        runs = [own | {"seed": seed} for seed, own in enumerate(floats)]
        pack = eager(make_pack(*runs, algorithm=algorithm, operator=operator, eval_every=28))
        pack.advance(28)
        return pack

    usual, other = {"alpha": alphas[0]}, OTHER_FLOATS | {"alpha": alphas[1]}
    mixed, uniform = trained(usual, other, usual), [trained(*[each] * 3) for each in (usual, other)]
    rows = results(mixed), [results(each) for each in uniform]
    for run in range(3):
        assert_same_state(mixed.snapshot(run), uniform[run % 2].snapshot(run))
        assert rows[0][run] == rows[1][run % 2][run]


@given(size=st.integers(1, 70), rates=st.lists(st.sampled_from([3e-4, 0.0123456789]), min_size=1, max_size=4))
def test_adam_and_averaging_give_each_run_the_bits_of_its_own_rate_alone(size, rates):
    def outcome(rate, goals):
        live, target = (torch.nn.ParameterList([torch.zeros(len(goals), size)]) for _ in range(2))
        adam, follower = Adam(live.parameters(), rate), Follower(target, live)
        for _ in range(5):
            adam.minimize((live[0] - goals).square().sum(1))
            follower.move(rate)
        return torch.cat([live[0], target[0]], dim=1)

    goals = torch.randn(len(rates), size, generator=torch.Generator().manual_seed(size))
    alone = torch.cat([outcome(rate, goal[None]) for rate, goal in zip(rates, goals, strict=True)])
    assert outcome(per_run(rates, CPU), goals).equal(alone)


def test_the_modern_preset_pairs_sac_with_and_without_the_expectile_on_the_papers_tasks():
    runs, papers = (read_launch(preset, []).runs for preset in ("modern", "figure3"))
    tasks = {run.settings["env"] for run in papers}
    pairs = {(run.settings["env"], run.settings["operator"]) for run in runs}
    assert pairs == {(task, operator) for task in tasks for operator in ("none", "expectile")}
    common = {"algorithm": "sac", "layer_norm": True, "normalize_obs": True, "action_repeat": 2}
    assert all(run.settings.items() >= common.items() for run in runs)


def test_the_schema_knows_schedules_and_a_users_algorithm():
    validator = Draft202012Validator(json_schema())
    assert validator.is_valid({"expectile": [0.5, SCHEDULE | {"over": "1M"}], **MODERN})
    assert validator.is_valid({"algorithm": "ddpg:DDPG", "action_noise": 0.2})
    assert not any(map(validator.is_valid, [{"gamma": SCHEDULE}, {"algorithm": "ppo"}, {"action_noise": 1}]))
