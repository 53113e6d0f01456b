"""A pack's metric rows under RLlib's usual result keys. Steps are per run; a pack's metrics are means."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from viac_ray.metrics import BIAS, EPISODE_RETURN, EVAL, TRAIN
from viac_ray.storage.run_folder import Row
from viac_ray.training.pack import Pack


def training_result(pack: Pack, rows: Sequence[Row | None], first_step: int) -> dict[str, Any]:
    """`rows` has each run's latest. Runs that have failed or diverged are left out of the means."""
    live = [row for run, row in enumerate(rows) if row and run not in pack.endings]
    means = _means([row["metrics"] for row in live])
    env_runners = {
        "num_env_steps_sampled": pack.step - first_step,
        "num_env_steps_sampled_lifetime": pack.step,
    }
    result: dict[str, Any] = {
        "num_env_steps_sampled_lifetime": pack.step,
        "timesteps_total": pack.step,
        "env_runners": env_runners | {"episode_return_mean": means.get(EPISODE_RETURN, float("nan"))},
        "learners": {"default_policy": _under(TRAIN, means)},
        "runs": {str(run): _run_result(pack, run, row) for run, row in enumerate(rows)},
        "done": pack.finished and len(pack.endings) < len(rows),
    }
    if live and pack.settings.eval_episodes:
        result["evaluation"] = evaluation_result([row["metrics"] for row in live], live[0]["step"])
    return result


def evaluation_result(metrics: Sequence[dict[str, float]], step: int) -> dict[str, Any]:
    """The means over runs of one evaluation, which was made at `step`."""
    means = _means(metrics)
    returns = {f"episode_{name}": value for name, value in _under(EVAL, means).items()}
    return {"step": step, "env_runners": returns, "bias": _under(BIAS, means)}


def _run_result(pack: Pack, run: int, row: Row | None) -> dict[str, Any]:
    state = pack.endings[run].state if run in pack.endings else "finished" if pack.finished else "running"
    return {"seed": pack.runs[run].seed, "state": state} | (
        {"step": row["step"], **row["metrics"]} if row else {}
    )


def _means(metrics: Sequence[dict[str, float]]) -> dict[str, float]:
    keys = sorted({key for each in metrics for key in each})
    return {key: fmean(each[key] for each in metrics if key in each) for key in keys}


def _under(prefix: str, metrics: dict[str, float]) -> dict[str, float]:
    return {key.removeprefix(prefix): value for key, value in metrics.items() if key.startswith(prefix)}
