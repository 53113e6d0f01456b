"""How far MLflow is behind storage, as the publisher last recorded it."""

from collections.abc import Mapping

from viac_ray.redact import redact
from viac_ray.runs import digest
from viac_ray.storage.files import Damaged
from viac_ray.storage.sweep_folder import SweepFolder
from viac_ray.tracking.location import unless_default


def record_progress(sweep: SweepFolder, uri: str, rows: Mapping[str, int], problem: str | None) -> None:
    """`rows` has the step of each run's last published row."""
    if sweep.lease.numbers():  # A write would bring back a folder that has vanished.
        sweep.folder.write_record(
            _record_name(sweep, uri),
            {"uri": redact(uri), "rows": rows, "problem": problem and redact(problem)},
        )


def describe_lag(sweep: SweepFolder, uri: str | None, committed: Mapping[str, int], *, running: bool) -> str:
    """Empty if the MLflow at `uri` has all of `committed`, the step of each run's last row."""
    try:
        record = sweep.folder.read_record(_record_name(sweep, uri))
    except (FileNotFoundError, Damaged):
        record = {"rows": {}, "problem": None}
    behind = sum(step > record["rows"].get(id, -1) for id, step in committed.items())
    if not behind and not record["problem"]:
        return ""
    problem = f" ({record['problem']})" if record["problem"] else ""
    advice = "" if running else f" `viac sync {sweep.name}` catches up."
    return f"MLflow is behind on {behind} run{'s' * (behind != 1)}{problem}.{advice}"


def _record_name(sweep: SweepFolder, uri: str | None) -> str:
    return f"publishers/{digest(uri and unless_default(sweep.storage, uri))}.json"
