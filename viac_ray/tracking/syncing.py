"""Bringing MLflow up to date with a sweep's storage, in one pass."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from viac_ray.errors import StorageError, UserError, one_line
from viac_ray.redact import redact
from viac_ray.storage.lease import Held, Lease, live_holder
from viac_ray.storage.sweep_folder import SweepFolder
from viac_ray.tracking.experiment.experiment import Deleted, Experiment
from viac_ray.tracking.lag import Published, record_progress
from viac_ray.tracking.publisher import Publisher, publisher_lease
from viac_ray.tracking.refusal import explain_refusal
from viac_ray.words import plural

_CURRENT = "mlflow.viac.current_to_launch"


class Incomplete(UserError):
    """MLflow has all but some runs."""


def sync(sweep: SweepFolder, uri: str, say: Callable[[str], None], *, restore: bool = True) -> bool:
    """Returns False if another process is publishing the sweep, and will catch up by itself."""
    try:
        with explaining_trouble(uri):
            for restored in Publisher(sweep, uri, restore=True).restored if restore else []:
                say(f"Restored {restored}, which had been deleted in MLflow.")
            with Lease(publisher_lease(sweep, uri), "Publishing", say=say):
                publisher = Publisher(sweep, uri)
                publisher.publish()
                problem = next(iter(publisher.problems.values()), None)
                published = Published(publisher.rows, problem, experiment_id=publisher.experiment_id)
                record_progress(sweep, uri, published)
    except Held as held:
        say(f"{held} That process is catching up.")
        return False
    if problem:
        more = len(publisher.problems) - 1
        others = f" {plural(more, 'other run')} had trouble too." if more else ""
        raise Incomplete(redact(f"Published all else, but {problem}.{others}"))
    say(redact(f"{uri} has all of {plural(len(publisher.rows), 'run')}."))
    return True


def mark_current(experiment: Experiment, launch: int | None) -> None:
    """Notes that MLflow has the runs and summaries as that launch left them."""
    experiment.set_tags({_CURRENT: str(launch)})


def ended_launch(sweep: SweepFolder) -> int | None:
    """The number of the last launch, or None while it is running."""
    return None if live_holder(sweep.lease) else max(sweep.lease.numbers(), default=0)


def is_stale(experiment: Experiment) -> bool:
    """Whether MLflow may be behind the sweep, with no process at work to catch it up."""
    if live_holder(publisher_lease(experiment.sweep, experiment.uri)):
        return False
    launch = ended_launch(experiment.sweep)
    return launch is None or experiment.tags.get(_CURRENT) != str(launch)


@contextmanager
def explaining_trouble(uri: str) -> Iterator[None]:
    """Turns the errors of MLflow, its database and the network into a UserError."""
    try:
        yield
    except (UserError, StorageError):
        raise
    except Exception as error:
        cause = str(error) if isinstance(error, Deleted) else explain_refusal(error, uri)
        detail = f": {cause}." if cause else f" ({one_line(error)}). Nothing is lost: try again later."
        raise UserError(redact(f"Cannot publish to {uri}{detail}")) from None
