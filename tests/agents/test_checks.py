"""`viac doctor --operator` must pass a sound operator, and name each kind of mistake."""

from contextlib import nullcontext

import pytest

from viac_ray.envs.make import load_task
from viac_ray.runs import Run, resolve
from viac_ray.training.checks import check_code, refuse_if_unsound


def problems(name):
    return {
        check.removeprefix("td3: "): problem
        for check, problem in check_code({"operator": name, "algorithm": "td3"})
        if problem
    }


def test_an_operator_with_state_noise_and_a_schedule_passes():
    assert problems("operators:Sound") == {}


def test_an_operator_with_a_cross_entropy_and_a_product_passes():
    assert problems("operators:CrossEntropy") == {}


@pytest.mark.parametrize(
    ("operator", "check", "named"),
    [
        ("MixesRuns", "pack", "packmates"),
        ("CountsInPython", "resume", "differs after a resume"),
        ("CountsInPython", "capture", "assigns to `self.count`"),
        ("ReadsTensors", "capture", "on the host"),
        ("DifferentiatesAProduct", "capture", "the gradient of prod()"),
        ("DrawsGlobally", "capture", "global generator"),
        ("KeepsAnAxis", "pack", "must return [run, batch]"),
        ("ForgetsToTranspose", "pack", "Is .mT missing?"),
        ("StartsAtInfinity", "pack", "Start it at a finite number"),
    ],
)
def test_a_mistake_is_named(operator, check, named):
    assert named in problems(f"operators:{operator}")[check]


def test_an_operator_cannot_log_into_a_built_in_metric():
    with pytest.raises(ValueError, match="train/q_mean is a built-in"):
        problems("operators:TakesAName")


@pytest.mark.parametrize(
    ("operator", "packed", "refusal"),
    [
        ("Sound", True, None),
        ("ReadsTensors", False, None),  # It is right on a CPU, and a GPU refuses it itself.
        ("KeepsAnAxis", True, None),  # Its run fails with its own error.
        ("MixesRuns", False, None),
        ("MixesRuns", True, "packmates"),
        ("CountsInPython", False, "after a resume"),
        ("DrawsGlobally", False, "after a resume"),
    ],
)
def test_a_launch_refuses_only_what_would_be_silently_wrong(operator, packed, refusal):
    settings = resolve({"env": "walker-walk", "operator": f"operators:{operator}"})[0]
    pack = [Run(settings, seed) for seed in range(1 + packed)]
    with pytest.raises(ValueError, match=refusal) if refusal else nullcontext():
        assert refuse_if_unsound([pack], lambda run: load_task(run.settings)) is None
