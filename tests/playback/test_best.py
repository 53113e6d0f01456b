"""The policy of the best evaluation, and policies as ONNX files."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from command import viac
from packs import make_pack

import viac_ray
from viac_ray.errors import UserError
from viac_ray.playback.evaluating import evaluate_policy
from viac_ray.storage.run_writer import RunWriter

PLAY_ALONE = """
import os, sys
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["viac_ray"] = sys.modules["torch"] = None
import numpy, onnxruntime
session = onnxruntime.InferenceSession("policy.onnx")
numpy.save("actions.npy", session.run(["action"], {"observation": numpy.load("obs.npy")})[0])
"""
UNSTEADY = {"eval_every": 5, "actor_lr": 0.3}


def returns_of(trained):
    rows = trained.sweep.run(trained.run).history()[1]
    return {row["step"]: row["metrics"]["eval/return_mean"] for row in rows}


def best_arrays(pack, run):
    return {name: array for name, array in pack.snapshot(run).arrays.items() if name.startswith("best.")}


@pytest.mark.parametrize("algorithm", ["td3", "sac", "td7"])
def test_the_best_policy_scores_what_the_best_evaluation_logged(train, algorithm):
    trained = train(algorithm=algorithm, **UNSTEADY)
    returns = returns_of(trained)
    policy = viac_ray.load_policy("tiny", trained.run.id, trained.storage, best=True)
    assert policy.step == max(returns, key=returns.get) < 40
    played = evaluate_policy(policy, trained.run.settings["eval_episodes"])
    assert np.mean([episode.reward for episode in played]) == pytest.approx(max(returns.values()), rel=1e-5)
    printed = viac("eval", "tiny", trained.run.id, "--storage", trained.storage, "--best", "--episodes", 1)
    assert f"at step {policy.step}\n" in printed


def test_each_runs_best_policy_outlives_a_resume():
    whole, first, second = (make_pack({"seed": 0}, {"seed": 7}, **UNSTEADY) for _ in range(3))
    whole.advance(until=40)
    first.advance(until=37)
    second.continue_from(first, [0, 1])
    second.advance(until=40)
    assert min(best_arrays(whole, run)["best.step"] for run in (0, 1)) < 37
    for run in (0, 1):
        np.testing.assert_equal(best_arrays(second, run), best_arrays(whole, run))


def test_a_run_of_the_last_release_has_no_best_policy_and_says_so(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "storage/format_1/s", tmp_path / "s")
    assert "0.2.0 kept only the last policy" in viac(
        "eval", "s", "0673", "--storage", tmp_path, "--best", code=2
    )


def test_a_better_evaluation_whose_policy_is_not_stored_is_named(train):
    trained = train()
    row = {"step": 50, "time": 0, "metrics": {"eval/return_mean": 1e9}}
    RunWriter(trained.sweep.run(trained.run)).record([row], state="diverged")
    with pytest.warns(UserWarning, match="at step 50, is not stored, as no checkpoint has followed"):
        viac_ray.load_policy("tiny", trained.run.id, trained.storage, best=True)


def test_best_needs_evaluations_and_a_sweep(train):
    trained = train(eval_episodes=0)
    with pytest.raises(UserError, match="has not been evaluated"):
        viac_ray.load_policy("tiny", trained.run.id, trained.storage, best=True)
    assert "holds one policy" in viac("eval", "policy.safetensors", "--best", code=2)


@pytest.mark.parametrize("algorithm", ["td3", "sac", "td7"])
def test_onnx_runtime_plays_the_policy_without_us(train, tmp_path, algorithm):
    trained = train(algorithm=algorithm, hidden_size=64, normalize_obs=algorithm == "sac")
    common = ["eval", "tiny", trained.run.id, "--storage", trained.storage, "--episodes", 1, "--onnx"]
    viac(*common, tmp_path / "policy.onnx")
    policy = viac_ray.load_policy("tiny", trained.run.id, trained.storage)
    obs = np.random.default_rng(1).standard_normal((300, policy.obs_size), np.float32) * 3
    np.save(tmp_path / "obs.npy", obs)
    subprocess.run([sys.executable, "-c", PLAY_ALONE], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "actions.npy"), policy(obs), rtol=0, atol=1e-5)
    assert b"viac_ray" not in (tmp_path / "policy.onnx").read_bytes()
    assert "ends in .onnx" in viac(*common, tmp_path / "policy.safetensors", code=2)


def test_onnx_names_the_extra_that_it_needs(train, tmp_path, monkeypatch):
    trained = train()
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(UserError, match=r"viac-ray\[onnx\]"):
        viac_ray.load_policy("tiny", trained.run.id, trained.storage).to_onnx(tmp_path / "policy.onnx")
