"""What the publisher last recorded in storage: how far MLflow is behind, and where it shows the sweep."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields

from viac_ray.redact import redact
from viac_ray.runs import digest
from viac_ray.storage.files import Damaged
from viac_ray.storage.sweep_folder import SweepFolder
from viac_ray.tracking.location import unless_default
from viac_ray.words import plural


@dataclass
class Published:
    """One MLflow's state. The defaults describe one that has been sent nothing."""

    rows: dict[str, int] = field(default_factory=dict)  # By run id, the step of its last published row.
    problem: str | None = None
    unreachable: bool = False  # The problem is not that of single runs.
    experiment_id: str | None = None
    has_report: bool = False


def record_progress(sweep: SweepFolder, uri: str, published: Published) -> None:
    """Stores it, for commands that should not wait for MLflow."""
    if sweep.lease.numbers():  # A write would bring back a folder that has vanished.
        problem = published.problem and redact(published.problem)
        record = asdict(published) | {"uri": redact(uri), "problem": problem}
        sweep.folder.write_record(_record_name(sweep, uri), record)


def read_progress(sweep: SweepFolder, uri: str | None) -> Published:
    """What was last recorded for that MLflow. None stands for the default."""
    try:
        record = sweep.folder.read_record(_record_name(sweep, uri))
    except (FileNotFoundError, Damaged):
        return Published()
    return Published(**{each.name: record[each.name] for each in fields(Published) if each.name in record})


def describe_lag(sweep: SweepFolder, uri: str | None, committed: Mapping[str, int], *, running: bool) -> str:
    """Empty if the MLflow at `uri` has all of `committed`, the step of each run's last row."""
    published = read_progress(sweep, uri)
    behind = sum(step > published.rows.get(id, -1) for id, step in committed.items())
    if not behind and not published.problem:
        return ""
    runs = f" on {plural(behind, 'run')}" if behind else ""
    problem = f" ({published.problem})" if published.problem else ""
    advice = "" if running else f" `viac sync {sweep.name}` catches up."
    return f"MLflow is behind{runs}{problem}.{advice}"


def _record_name(sweep: SweepFolder, uri: str | None) -> str:
    return f"publishers/{digest(uri and unless_default(sweep.storage, uri))}.json"
