"""Every variant's final return, bias and gain: on each task, and across tasks."""

import math

import pandas as pd

from viac_ray.report.compare.groups import BIAS, Group
from viac_ray.report.compare.overall import Overall
from viac_ray.report.compare.sources import read_sources
from viac_ray.report.compare.study import Study, Task, plan_study
from viac_ray.report.compare.variants import Variant
from viac_ray.report.stats.intervals import Estimate, Gain, standard_error
from viac_ray.report.tables.table import (
    DAGGER,
    Record,
    Table,
    formatted,
    interval,
    seed_count,
    text,
    with_error,
)
from viac_ray.search.races import CutRun
from viac_ray.storage.results import Results, describe_runs
from viac_ray.storage.sweep_folder import SweepFolder

DIVERGED_NOTE = f"{DAGGER} counts seeds that diverged earlier; each keeps its last score."


def gain_record(gain: Gain) -> Record:
    return {"gain": gain.mean, "gain_se": gain.error, "gain_low": gain.low, "gain_high": gain.high}


def final_record(task: Task, group: Group) -> Record:
    bias = group.final(BIAS)
    record = {
        "task": task.name,
        "setting": group.variant.label,
        "from_step": int(group.final_steps[0]),
        "step": task.step,
        "seeds": len(group.runs),
        "diverged": len(group.diverged),
        "return": group.returns.mean(),
        "return_se": float(standard_error(group.returns)),
        "bias": bias.mean(),
        "bias_se": float(standard_error(bias)),
    }
    if baseline := task.baseline_of(group.variant):
        record |= {
            "baseline": baseline.variant.label,
            "baseline_seeds": len(baseline.runs),
            "baseline_diverged": len(baseline.diverged),
        }
        record |= gain_record(task.gains[group.variant])
    return record


def finals_by_run(sweep: SweepFolder, at_step: int | None) -> pd.DataFrame:
    """Each run's own share of `finals_table`."""
    sources = read_sources([sweep])
    # A cut run has no final value. A confirmation may be behind its race, so each has its own last step.
    fresh = {run.id for race in sources.races for arm in race.fresh_runs() for run in arm}
    raced = sources.only(lambda run: not (run.id in fresh or isinstance(run, CutRun)))
    finals = {
        run.run.id: (task.step, final, bias)
        for own in (raced, sources.only(lambda run: run.id in fresh))
        if own.runs
        for task in plan_study(own, at_step=at_step).tasks
        for group in task.groups.values()
        for run, final, bias in zip(group.runs, group.returns, group.final(BIAS), strict=True)
    }
    table = Results(describe_runs([each.run for each in sources.runs], sources.labels))
    if sources.races:
        table["fresh_seed"] = [each.run.id in fresh for each in sources.runs]
    table["state"] = [each.state for each in sources.runs]
    table[["step", "return", "bias"]] = [finals.get(each.run.id, (math.nan,) * 3) for each in sources.runs]
    return table.astype({"step": "Int64"})


def finals_table(study: Study) -> Table:
    return Table(
        "final",
        "Every setting on every task",
        "Means over seeds ± one standard error. The 95% intervals hold together within each task. "
        + DIVERGED_NOTE,
        [final_record(task, group) for task in study.tasks for group in task.groups.values()],
        {
            "Task": text("task"),
            "Setting": text("setting"),
            "Step": formatted("step", ","),
            "Seeds": seed_count(),
            "Final return": with_error("return"),
            "Final bias": with_error("bias"),
            "Gain": with_error("gain", "+"),
            "95% interval": interval("gain"),
            "Baseline": text("baseline"),
        },
    )


def overall_table(overall: Overall) -> Table:
    def spread(key: str, estimate: Estimate) -> Record:
        return dict(zip((key, f"{key}_low", f"{key}_high"), map(float, estimate), strict=True))

    def record(variant: Variant) -> Record:
        groups = [task.groups[variant] for task in overall.tasks]
        cells = {
            "setting": variant.label,
            "tasks": len(groups),
            "steps": overall.steps,
            "runs": sum(len(group.runs) for group in groups),
            "diverged": sum(len(group.diverged) for group in groups),
            "mean_score": overall.mean_score(variant),
        } | spread("iqm", overall.interquartile_means[variant])
        if variant in overall.baselines:
            cells |= {"baseline": overall.baselines[variant].label} | gain_record(overall.gains[variant])
            cells |= spread("improvement", overall.improvement_probabilities[variant])
        return cells

    return Table(
        "across_tasks",
        "Scores across tasks",
        f"{overall.scale} Tasks weigh equally. The mean gains' 95% intervals hold together; those of the "
        "interquartile mean (IQM) and of the probability of improvement hold one at a time, and are left "
        "out if resampling the seeds changes nothing.",
        [record(variant) for variant in overall.variants],
        {
            "Setting": text("setting"),
            "Step": text("steps"),
            "Runs": formatted("runs", ","),
            "Diverged": formatted("diverged", ","),
            "IQM": with_error("iqm"),
            "IQM interval": interval("iqm"),
            "P(improvement)": with_error("improvement"),
            "P interval": interval("improvement"),
            "Mean gain": with_error("gain", "+"),
            "Gain interval": interval("gain"),
            "Baseline": text("baseline"),
        },
    )
