"""Reads the runs of one or more sweeps, each run once, with the versions of all that produced it."""

from collections.abc import Sequence
from dataclasses import dataclass

from viac_ray.report.groups import last_evaluation
from viac_ray.storage.results import Curves, read_curves
from viac_ray.storage.sweep_folder import Launch, SweepFolder
from viac_ray.sweep.user_code import references


@dataclass(frozen=True)
class Sources:
    names: list[str]
    runs: list[Curves]
    own_code: dict[str, dict[str, str]]  # By run id: the hash of each of the user's modules behind it.
    repeats: int  # Further copies of runs that are in several sweeps.


def read_sources(sweeps: Sequence[SweepFolder]) -> Sources:
    """Of a run that is in several sweeps, the copy that got furthest counts; of equals, the first named."""
    distinct = {sweep.name: sweep for sweep in sweeps}
    runs: dict[str, Curves] = {}
    own_code, copies = {}, 0
    for sweep in distinct.values():
        launch = sweep.last_launch()
        for curves in read_curves(sweep, launch.runs):
            key, copies = curves.run.id, copies + 1
            if key not in runs or last_evaluation(curves) > last_evaluation(runs[key]):
                runs[key], own_code[key] = curves, _own_code(launch, curves)
    return Sources(list(distinct), list(runs.values()), own_code, copies - len(runs))


def _own_code(launch: Launch, curves: Curves) -> dict[str, str]:
    modules = (launch.code.get(key, {}) for key in references(curves.run))
    return {name: digest for each in modules for name, digest in each.items()}
