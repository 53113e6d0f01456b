"""`viac sync`."""

from viac_ray.cli.commands.options import Name, Storage, TrackingUri
from viac_ray.errors import StorageError, UserError, one_line


def sync(name: Name, storage: Storage = None, tracking_uri: TrackingUri = None) -> None:
    """Publish to MLflow whatever it lacks, and restore what was deleted there."""
    from viac_ray.cli.afterwards import after_sweep
    from viac_ray.redact import redact
    from viac_ray.storage.lease import Held, Lease
    from viac_ray.storage.sweep_folder import SweepFolder
    from viac_ray.tracking.destination import destination
    from viac_ray.tracking.lag import record_progress
    from viac_ray.tracking.publisher import Publisher, publisher_lease
    from viac_ray.words import plural

    sweep = SweepFolder.existing(name, storage)
    uri = destination(sweep, tracking_uri)
    try:
        for restored in Publisher(sweep, uri, restore=True).restored:
            print(f"Restored {restored}, which had been deleted in MLflow.")
        with Lease(publisher_lease(sweep, uri), "Publishing", say=print):
            publisher = Publisher(sweep, uri)
            publisher.publish()
            problem = next(iter(publisher.problems.values()), None)
            record_progress(sweep, uri, publisher.rows, problem)
    except Held as held:
        return print(f"{held} That process is catching up.")
    except (UserError, StorageError):
        raise
    except Exception as error:  # Whatever MLflow, its database or the network may raise.
        raise UserError(
            f"Cannot publish to {uri} ({one_line(error)}). Nothing is lost: try again later."
        ) from None
    if problem:
        raise UserError(f"Published all else, but {problem}.")
    print(f"{redact(uri)} has all of {plural(len(publisher.rows), 'run')}.")
    after_sweep(sweep, uri)
