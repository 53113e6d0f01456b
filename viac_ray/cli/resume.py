"""`viac resume`."""

from viac_ray.cli.options import DryRun, Json, Name, SameCode, Storage, TrackingUri


def resume(
    name: Name,
    dry_run: DryRun = False,
    json: Json = False,
    same_code: SameCode = False,
    storage: Storage = None,
    tracking_uri: TrackingUri = None,
) -> None:
    """Run what is missing from a sweep as it was last launched, failed runs included."""
    from viac_ray.cli.launching import carry_out
    from viac_ray.storage.sweep_folder import SweepFolder

    folder = SweepFolder.existing(name, storage)
    carry_out(folder, folder.last_launch(), tracking_uri, dry_run=dry_run, json=json, same_code=same_code)
