from copy import deepcopy
from itertools import pairwise

import numpy as np
import pytest
import torch
from packs import make_pack, results

from viac_ray.agents import next_state
from viac_ray.agents.operators.expectile import expectile_loss


def test_expectile_loss_values_and_gradients():
    error = torch.tensor([[2.0, -2.0, 0.0], [2.0, -2.0, 0.5]], requires_grad=True)
    loss = expectile_loss(error, torch.tensor([[0.75], [0.5]]))
    assert loss.tolist() == [[6.0, 2.0, 0.0], [4.0, 4.0, 0.25]]
    assert torch.autograd.grad(loss.sum(), error)[0].tolist() == [[6.0, -2.0, 0.0], [4.0, -4.0, 1.0]]


@pytest.mark.parametrize("expectile", [0.2, 0.5, 0.9])
def test_the_loss_is_least_at_the_expectile(expectile):
    # Of a fair coin that pays 0 or 1, the expectile is the expectile parameter itself.
    guesses = torch.linspace(0, 1, 101)[:, None]
    loss = expectile_loss(torch.tensor([0.0, 1.0]) - guesses, torch.tensor(expectile)).mean(1)
    assert guesses[loss.argmin()].item() == pytest.approx(expectile)


@pytest.mark.parametrize(
    ("algorithm", "neutral"),
    [
        ("td3", {"operator": "expectile", "expectile": 0.5}),
        ("sac", {"operator": "expectile", "expectile": 0.5}),
        ("td3", {"operator": "policy_gradient", "gradient_steps": 0}),
    ],
)
def test_a_neutral_operator_is_exactly_the_baseline(algorithm, neutral):
    baseline, improved = make_pack(algorithm=algorithm), make_pack(algorithm=algorithm, **neutral)
    for pack in (baseline, improved):
        pack.advance(60)
    for (_, expected), (_, got) in zip(results(baseline)[0], results(improved)[0], strict=True):
        assert got.pop("train/target_gap", 0.0) == 0.0
        assert got == expected


def test_td7_baseline_is_the_huber_loss():
    loss = make_pack(algorithm="td7").engine.agent.operator.critic_loss(torch.tensor([0.5, -3.0]))
    assert loss.tolist() == [0.125, 2.5]


@pytest.mark.parametrize(
    ("algorithm", "operator", "strength", "values"),
    [
        ("td3", "best_of_n", "samples", [1, 4, 32]),
        ("sac", "best_of_n", "samples", [1, 4, 32]),
        ("td7", "best_of_n", "samples", [1, 4, 32]),
        ("td3", "policy_gradient", "gradient_steps", [0, 1, 6]),
    ],
)
def test_the_target_gap_grows_with_an_operators_strength(algorithm, operator, strength, values):
    gaps = []
    for value in values:
        pack = make_pack(algorithm=algorithm, operator=operator, batch_size=64, **{strength: value})
        pack.advance(40)
        gaps.append(results(pack)[0][-1][1]["train/target_gap"])
    assert all(weaker < stronger for weaker, stronger in pairwise(gaps)), gaps


def test_expectile_seeks_risk_and_expectile_value_does_not():
    seeds = [{"seed": seed} for seed in range(3)]
    settings = {"env": "toys:Bandit-v0", "algorithm": "sac", "expectile": 0.9, "alpha": 0.02, "gamma": 0.9}
    sizes = {
        "learning_starts": 3000,
        "batch_size": 256,
        "critic_lr": 5e-3,
        "actor_lr": 3e-3,
        "eval_every": 10**6,
    }
    choices = {}
    for operator in ("expectile", "expectile_value"):
        pack = make_pack(*seeds, operator=operator, **settings, **sizes)
        pack.advance(3250)
        choices[operator] = pack.engine.agent.policy(torch.ones(3, 1, 1)).flatten()
    assert (choices["expectile"] > 0).all()  # The noisy arm, which pays less on average.
    assert (choices["expectile_value"] < 0).all()


@pytest.mark.parametrize(
    ("settings", "per_two_updates"),
    [
        ({}, 3),
        ({"actor_steps": 5}, 7),
        ({"updates_per_step": 3}, 9),
        ({"operator": "policy_gradient", "gradient_steps": 4}, 11),
        ({"operator": "expectile_value"}, 5),
        ({"algorithm": "sac"}, 6),
        ({"algorithm": "sac", "alpha": 0.2}, 4),
        ({"algorithm": "td7"}, 5),
    ],
)
def test_gradient_steps_count_every_optimiser(settings, per_two_updates):
    pack = make_pack(**settings)
    pack.advance(40)
    assert [metrics["train/gradient_steps"] for _, metrics in results(pack)[0]] == [
        0,
        0,
        10 * per_two_updates,
    ]


@pytest.mark.parametrize("improve_on", ["next_obs", "obs"])
def test_policy_gradient_matches_a_plain_torch_version_and_discards_its_copies(improve_on):
    pack = make_pack(operator="policy_gradient", gradient_steps=3, improve_on=improve_on, actor_lr=0.02)
    pack.advance(30)
    agent = pack.engine.agent
    batch = pack.engine.replay.sample(agent.noise, 16)
    copy = deepcopy(agent.target_policy).requires_grad_(True)
    adam, moments = torch.optim.Adam(copy.parameters(), lr=0.02), agent.actor_optimizer.state_dict()
    for i, weight in enumerate(copy.parameters()):
        own = {"exp_avg": moments[f"mean{i}"].clone(), "exp_avg_sq": moments[f"square{i}"].clone()}
        adam.state[weight] = own | {"step": torch.tensor(5.0)}
    obs = getattr(batch, improve_on)
    for _ in range(3):
        adam.zero_grad()
        (-agent.target_critics.at(obs)(copy(obs))[:, 0].mean()).backward()
        adam.step()
    noise = (0.2 * agent.noise.normal_for_actions("target", 16, 2)).clamp(-0.5, 0.5) * copy.scale
    action = (copy(batch.next_obs) + noise).clamp(copy.low, copy.high)
    expected = batch.reward + 0.5 * agent.target_critics.at(batch.next_obs)(action).amin(1)

    before = {name: each.clone() for name, each in agent.state_dict().items()}
    torch.testing.assert_close(agent.targets(batch), expected)
    changed = {
        name.split(".")[0] for name, each in agent.state_dict().items() if not each.equal(before[name])
    }
    assert changed == {"operator", "means"}


def test_sac_best_of_n_takes_the_best_q_and_the_mean_entropy_bonus():
    pack = make_pack(algorithm="sac", operator="best_of_n", samples=3, alpha=0.3)
    pack.advance(22)
    agent = pack.engine.agent
    batch = pack.engine.replay.sample(agent.noise, 16)
    noises = agent.noise.normal_for_actions("candidates", 3 * 16, 2).chunk(3, 1)
    actions, log_pis = zip(
        *(agent.policy.sample(*agent.policy.gaussian(batch.next_obs), z) for z in noises), strict=True
    )
    best = torch.stack([agent.target_critics.at(batch.next_obs)(action).amin(1) for action in actions]).amax(
        0
    )
    torch.testing.assert_close(agent.targets(batch), batch.reward + 0.5 * (best - 0.3 * sum(log_pis) / 3))


@pytest.mark.parametrize("algorithm", ["td3", "sac", "td7"])
def test_valuing_many_actions_in_chunks_equals_valuing_each_alone(algorithm, monkeypatch):
    monkeypatch.setattr(next_state, "COLUMNS_AT_ONCE", 48)
    pack = make_pack({"seed": 0}, {"seed": 1}, algorithm=algorithm, operator="expectile", target_samples=7)
    pack.advance(22)
    agent = pack.engine.agent
    with torch.no_grad():
        state = agent.next_state(pack.engine.replay.sample(agent.noise, 16))
        samples = state.sample(7)
        alone = torch.cat([state.q(samples.action[:, [i]]) for i in range(7)], dim=1)
        torch.testing.assert_close(agent.operator.bootstrap(state), (alone + samples.bonus).mean(1))
    assert len(np.unique(alone[0, :, 0])) == 7
