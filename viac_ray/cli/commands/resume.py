"""`viac resume`."""

from viac_ray.cli.commands.options import Address, Detach, DryRun, Json, Name, SameCode, Storage, TrackingUri


def resume(
    name: Name,
    dry_run: DryRun = False,
    json: Json = False,
    same_code: SameCode = False,
    address: Address = None,
    detach: Detach = False,
    storage: Storage = None,
    tracking_uri: TrackingUri = None,
) -> None:
    """Run what is missing from a sweep as it was last launched, failed runs included."""
    from viac_ray.cli.launching import Request, carry_out
    from viac_ray.storage.sweep_folder import SweepFolder

    folder = SweepFolder.existing(name, storage)
    request = Request(folder, folder.last_launch(), tracking_uri, dry_run, json, same_code)
    carry_out(request, address, detach=detach)
