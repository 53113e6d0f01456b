"""What must hold for every algorithm with every operator."""

import pytest
import torch
from packs import PAIRS, assert_same_state, eager, make_pack, results, transplant

pytestmark = pytest.mark.parametrize(("algorithm", "operator"), PAIRS)
DEVICES = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
RUNS = [{"seed": 3, "expectile": 0.6}, {"seed": 4, "expectile": 0.9}, {"seed": 5, "expectile": 0.7}]


@DEVICES
def test_learns_the_toy_task(algorithm, operator, device):
    rates = {
        "actor_lr": 5e-3,
        "critic_lr": 1e-2,
        "alpha": 0.01,
        "polyak": 0.05,
        "gamma": 0.3,
        "gradient_steps": 1,
    }
    sizes = {"hidden_size": 32, "batch_size": 64, "learning_starts": 200, "eval_every": 450}
    pack = make_pack(algorithm=algorithm, operator=operator, device=device, **rates, **sizes)
    pack.advance(450)
    first, last = (metrics["eval/return_mean"] for _, metrics in results(pack)[0])
    assert first < -6
    assert last > -3


@DEVICES
def test_a_run_in_a_pack_matches_that_run_alone(algorithm, operator, device):
    pack = make_pack(*RUNS, algorithm=algorithm, operator=operator, device=device)
    alone = eager(make_pack(RUNS[1], algorithm=algorithm, operator=operator, device=device))
    for each in (pack, alone):
        each.advance(32)
    assert_same_state(pack.snapshot(1), alone.snapshot(0), tolerance=2e-5)


def test_same_seed_same_result_and_another_seed_another(algorithm, operator):
    packs = [make_pack({"seed": seed}, algorithm=algorithm, operator=operator) for seed in (1, 1, 2)]
    for pack in packs:
        eager(pack).advance(40)
    first, again, other = map(results, packs)
    assert first == again != other


@DEVICES
def test_resume_is_exact_mid_episode_mid_burst_and_after_the_buffer_wraps(algorithm, operator, device):
    settings = {
        "algorithm": algorithm,
        "operator": operator,
        "buffer_size": 25,
        "update_every": 4,
        "device": device,
    }
    whole, first = (eager(make_pack(*RUNS[:2], **settings)) for _ in range(2))
    whole.advance(60)
    first.advance(31)
    first.advance(seconds=0)
    first.advance(seconds=0)
    assert (first.step, first.engine.updates) == (32, 10)
    second = transplant(first, make_pack(*RUNS[:2], **settings), [0, 1])
    second.advance(60)
    assert [a + b for a, b in zip(results(first), results(second), strict=True)] == results(whole)
    assert_same_state(second.snapshot(1), whole.snapshot(1))


def test_updating_acting_and_evaluating_are_safe_to_capture(algorithm, operator):
    plain = make_pack(*RUNS[:2], algorithm=algorithm, operator=operator)
    replayed = make_pack(*RUNS[:2], algorithm=algorithm, operator=operator)
    plain.engine.record = None
    for each in (plain, replayed):
        each.advance(40)
    assert len(replayed.engine._graphs) >= 5 and not plain.engine._graphs
    assert results(replayed) == results(plain)
    assert_same_state(replayed.snapshot(1), plain.snapshot(1))


@DEVICES
def test_a_nan_in_one_run_leaves_its_packmates_untouched(algorithm, operator, device):
    healthy, poisoned = (
        make_pack(*RUNS, algorithm=algorithm, operator=operator, device=device) for _ in range(2)
    )
    poisoned.advance(25)
    with torch.no_grad():
        next(poisoned.engine.agent.critics.parameters())[1] = torch.nan
    for each in (eager(healthy), poisoned):
        each.advance(40)
    assert {run: ending.state for run, ending in poisoned.endings.items()} == {1: "diverged"}
    expected, got = results(healthy), results(poisoned)
    assert got == [expected[0], expected[1][:2], expected[2]]
    assert_same_state(poisoned.snapshot(2), healthy.snapshot(2))
