"""How far MLflow is behind storage, as the publisher last recorded it."""

from collections.abc import Mapping
from typing import Any

from viac_ray.redact import redact
from viac_ray.runs import digest
from viac_ray.storage.files import Damaged
from viac_ray.storage.sweep_folder import SweepFolder
from viac_ray.tracking.location import unless_default


def record_progress(sweep: SweepFolder, uri: str, rows: Mapping[str, int], problem: str | None) -> None:
    """`rows` has the step of each run's last published row."""
    if sweep.lease.numbers():  # A write would bring back a folder that has vanished.
        record = {"uri": redact(uri), "rows": rows, "problem": problem and redact(problem)}
        sweep.folder.write_record(_record_name(sweep, uri), record | {"folder": str(sweep.folder)})


def original_that_publishes(sweep: SweepFolder, uri: str) -> str | None:
    """The folder that this sweep is a copy of, if that one has the same experiment in the MLflow at `uri`."""
    if unless_default(sweep.storage, uri) is None:  # Each storage has a default of its own.
        return None
    folder = _read_progress(sweep, uri).get("folder", "")
    return folder if folder.endswith(f"/{sweep.name}") and sweep.folder.is_copy_of(folder) else None


def describe_lag(sweep: SweepFolder, uri: str | None, committed: Mapping[str, int], *, running: bool) -> str:
    """Empty if the MLflow at `uri` has all of `committed`, the step of each run's last row."""
    record = _read_progress(sweep, uri)
    behind = sum(step > record["rows"].get(id, -1) for id, step in committed.items())
    if not behind and not record["problem"]:
        return ""
    problem = f" ({record['problem']})" if record["problem"] else ""
    advice = "" if running else f" `viac sync {sweep.name}` catches up."
    return f"MLflow is behind on {behind} run{'s' * (behind != 1)}{problem}.{advice}"


def _read_progress(sweep: SweepFolder, uri: str | None) -> dict[str, Any]:
    try:
        return sweep.folder.read_record(_record_name(sweep, uri))
    except (FileNotFoundError, Damaged):
        return {"rows": {}, "problem": None}


def _record_name(sweep: SweepFolder, uri: str | None) -> str:
    return f"publishers/{digest(uri and unless_default(sweep.storage, uri))}.json"
