"""A sweep's report and mean curves, as MLflow summaries."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from viac_ray.redact import redact
from viac_ray.report.compare.groups import BIAS, RETURN, TARGET_GAP, Group
from viac_ray.report.compare.sources import Sources, read_sources
from viac_ray.report.compare.study import plan_study
from viac_ray.report.options import Options
from viac_ray.report.stats.intervals import standard_error
from viac_ray.runs import digest, short_groups
from viac_ray.storage.run_folder import SETTLED
from viac_ray.storage.sweep_folder import SweepFolder
from viac_ray.tracking.summaries import Summary, publish_summaries

# Summaries have keys of their own, so that MLflow never averages a summary in with its seeds.
_KEYS = {RETURN: "summary/return", BIAS: "summary/bias", TARGET_GAP: "summary/target_gap"}


def publish(sweep: SweepFolder, uri: str) -> None:
    publish_summaries(sweep, uri, _summaries(sweep))


def _summaries(sweep: SweepFolder) -> Iterator[Summary]:
    sources = read_sources([sweep])
    names = short_groups(each.run for each in sources.runs)
    for task in plan_study(sources).tasks:
        for group in task.groups.values():
            yield _mean_curves(group, names[group.runs[0].run.id])
    state = [(r.run.id, r.run.steps, r.commit.origin, r.commit.last_row_step, r.state) for r in sources.runs]
    yield Summary(
        "report", "report", digest(sorted(state)), "report", write_artifacts=partial(_write, sources)
    )


def _mean_curves(group: Group, name: str) -> Summary:
    curves = {}
    for metric, key in _KEYS.items():
        values = group.curves(metric)
        for suffix, line in (("mean", values.mean(axis=0)), ("se", standard_error(values))):
            known = np.isfinite(line)
            curves[f"{key}_{suffix}"] = list(
                zip(group.steps[known].tolist(), line[known].tolist(), strict=True)
            )
    first = group.runs[0].run
    tags = {
        "viac.summary_group": redact(first.group),
        "viac.seeds": str(len(group.runs)),
        "viac.diverged_seeds": str(sum(run.state == "diverged" for run in group.runs)),
    }
    title = f"mean of {len(group.runs)}: {name}"
    if any(run.state not in SETTLED for run in group.runs):  # MLflow's table shows only the last value.
        title = f"mean of {len(group.runs)} to step {group.steps[-1]:,}: {name}"
    return Summary(
        "seeds", digest(first.settings), digest([title, tags, curves]), title, first.settings, tags, curves
    )


def _write(sources: Sources, folder: Path) -> None:
    # These imports wait until now, so that a report which MLflow already has never loads matplotlib.
    from viac_ray.report.build import build_report
    from viac_ray.report.files import write_report

    write_report(build_report(sources, Options()), folder)
