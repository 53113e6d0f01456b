"""`viac stop`."""

import time

from viac_ray.cli.commands.options import Name, Storage
from viac_ray.errors import UserError

WAIT_SECONDS = 65  # A launch's own limit, and then its lease's expiry.


def stop(name: Name, storage: Storage = None) -> None:
    """Checkpoint every run of a sweep, and stop it."""
    from viac_ray.storage.lease import live_holder
    from viac_ray.storage.sweep_folder import SweepFolder

    sweep = SweepFolder.existing(name, storage)
    if (holder := live_holder(sweep.lease)) is None:
        return print(f"{name} is not running.")
    sweep.request_stop(holder.number)
    print(f"Asked process {holder.pid} on {holder.host} to checkpoint and stop.", flush=True)
    deadline = time.monotonic() + WAIT_SECONDS
    while (now := live_holder(sweep.lease)) and now.number == holder.number:
        if time.monotonic() > deadline:
            raise UserError(f"Process {holder.pid} on {holder.host} does not respond. It is safe to kill it.")
        time.sleep(0.3)
    print(f"Stopped. `viac resume {name}` continues.")
