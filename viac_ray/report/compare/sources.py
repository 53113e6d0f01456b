"""Reads the runs of one or more sweeps, each run once, with the versions of all that produced it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from viac_ray.errors import UserError
from viac_ray.report.compare.editions import Code, read_code
from viac_ray.report.compare.groups import last_evaluation, repeat_of
from viac_ray.report.compare.outside import Outside, read_outside
from viac_ray.runs import Run, digest
from viac_ray.search.races import Race
from viac_ray.storage.labels import labels_of
from viac_ray.storage.results import Curves, read_curves
from viac_ray.storage.sweep_folder import SweepFolder


@dataclass(frozen=True)
class Sources:
    names: list[str]
    runs: list[Curves]  # Their `steps` are the simulator's, of which a stored step may hold several.
    own_code: dict[str, dict[str, Code]]  # This is keyed by run id, and then by the run's part.
    repeats: int  # This counts the further copies of runs that are in several sweeps.
    labels: dict[str, str]  # This is keyed by run id.
    outside: Outside
    races: list[Race]  # There are none unless the sweep is a search.

    def only(self, wanted: Callable[[Run], bool]) -> "Sources":
        runs = [each for each in self.runs if wanted(each.run)]
        labels = {each.run.id: self.labels[each.run.id] for each in runs if each.run.id in self.labels}
        return replace(self, runs=runs, labels=labels)


def read_sources(sweeps: Sequence[SweepFolder], compare: Sequence[Path] = ()) -> Sources:
    """Of a run that is in several sweeps, the first copy named counts, unless a later one got further.

    Likewise the first label of a setting counts. `compare` names files of outside results.
    """
    outside = read_outside(compare)
    labels: dict[str, str] = {}
    distinct = {sweep.name: sweep for sweep in sweeps}
    runs: dict[str, Curves] = {}
    own_code: dict[str, dict[str, Code]] = {}
    copies, races = 0, []
    for sweep in distinct.values():
        launch = sweep.last_launch()
        if (races := launch.races()) and len(distinct) > 1:
            raise UserError(
                f"{sweep.name} is a search, whose verdict rests on its own fresh seeds. Report it alone."
            )
        given = labels_of(launch)
        labels = {digest(run.settings): given[run.id] for run in launch.runs if run.id in given} | labels
        for stored in read_curves(sweep, launch.runs):
            curves = replace(stored, steps=stored.steps * repeat_of(stored))
            key, code, copies = curves.run.id, read_code(launch, curves.run, curves.commit.files), copies + 1
            kept = runs.get(key)
            edits = {name for part in code for name in own_code.get(key, code)[part].edits(code[part])}
            if edits and kept and kept.steps.size and curves.steps.size:
                raise UserError(
                    f"{sweep.name} and an earlier sweep both hold {curves.run.name}, made by different "
                    f"versions of {', '.join(sorted(edits))}. "
                    "Report them apart, or give one another `revision`."
                )
            # Preferring a copy that survived would hide how often the setting diverges.
            if not kept or (kept.state != "diverged" and last_evaluation(curves) > last_evaluation(kept)):
                runs[key], own_code[key] = curves, code
    by_run = {id: label for id, each in runs.items() if (label := labels.get(digest(each.run.settings)))}
    return Sources(list(distinct), list(runs.values()), own_code, copies - len(runs), by_run, outside, races)
