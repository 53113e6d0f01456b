"""Bringing MLflow up to date with a sweep's storage, in one pass."""

from collections.abc import Callable

from viac_ray.errors import StorageError, UserError, one_line
from viac_ray.redact import redact
from viac_ray.storage.lease import Held, Lease
from viac_ray.storage.sweep_folder import SweepFolder
from viac_ray.tracking.lag import record_progress
from viac_ray.tracking.publisher import Publisher, publisher_lease
from viac_ray.words import plural


def sync(sweep: SweepFolder, uri: str, say: Callable[[str], None]) -> bool:
    """Returns False if another process is publishing the sweep, and will catch up by itself."""
    try:
        for restored in Publisher(sweep, uri, restore=True).restored:
            say(f"Restored {restored}, which had been deleted in MLflow.")
        with Lease(publisher_lease(sweep, uri), "Publishing", say=say):
            publisher = Publisher(sweep, uri)
            publisher.publish()
            problem = next(iter(publisher.problems.values()), None)
            record_progress(sweep, uri, publisher.rows, problem)
    except Held as held:
        say(f"{held} That process is catching up.")
        return False
    except (UserError, StorageError):
        raise
    except Exception as error:  # MLflow, its database and the network each raise errors of their own.
        raise UserError(
            redact(f"Cannot publish to {uri} ({one_line(error)}). Nothing is lost: try again later.")
        ) from None
    if problem:
        raise UserError(f"Published all else, but {problem}.")
    say(f"{uri} has all of {plural(len(publisher.rows), 'run')}.")
    return True
