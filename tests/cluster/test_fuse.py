"""Two real FUSE mounts of one folder stand for two machines. Mounting needs root."""

import os
import subprocess
from contextlib import ExitStack

import pytest
from stored import row, snapshot
from sweeps import wait_until

from viac_ray.errors import UserError
from viac_ray.storage.files import Folder
from viac_ray.storage.lease import Held, Lease, Superseded, live_holder
from viac_ray.storage.marker import marker_file, storage_problem
from viac_ray.storage.run_folder import RunFolder
from viac_ray.storage.run_writer import RunWriter
from viac_ray.storage.sweep_folder import SweepFolder

UNCACHED = "attr_timeout=0,entry_timeout=0,negative_timeout=0"
ATTRIBUTES = "attr_timeout=60,entry_timeout=60"


@pytest.fixture
def mount(tmp_path):
    (tmp_path / "store").mkdir()

    def start(name, *command):
        (point := tmp_path / name).mkdir()
        process = subprocess.Popen([*command, tmp_path / "store", point])
        mounts.callback(process.wait, 30)
        mounts.callback(process.terminate)  # Both programs unmount as they end.
        wait_until(lambda: os.path.ismount(point), 60)
        return Folder.at(point)

    with ExitStack() as mounts:
        yield start


def bindfs(mount, options):
    return [mount(name, "bindfs", "-f", "-o", options) for name in ("one", "other")]


def test_a_mount_that_decides_alone_whether_a_name_is_free_is_refused(mount, tmp_path):
    storage = mount("one", "rclone", "mount", "--config=/dev/null")
    with pytest.raises(UserError, match=r"fuse\.rclone mount without hard links"), marker_file(storage):
        pass
    assert not list((tmp_path / "store").iterdir())


def test_mounts_that_show_changes_late_serve_one_machine_and_are_refused_for_two(mount):
    one, other = bindfs(mount, f"{ATTRIBUTES},negative_timeout=60")
    with marker_file(one) as marker:
        assert storage_problem(one, marker) is None
        assert "FUSE mount caches" in storage_problem(other, marker)


@pytest.mark.parametrize("cache", [UNCACHED, ATTRIBUTES])
def test_mounts_that_show_changes_at_once_are_accepted(mount, tmp_path, cache):
    one, other = bindfs(mount, cache)
    with marker_file(one) as marker:
        assert storage_problem(other, marker) is None
    assert not list((tmp_path / "store").glob(".preflight*"))


@pytest.mark.parametrize("cache", [UNCACHED, ATTRIBUTES, f"{ATTRIBUTES},negative_timeout=60"])
def test_through_another_mount_a_launch_is_refused_a_stop_arrives_and_a_stale_writer_loses(mount, cache):
    one, other = (SweepFolder(storage, "s") for storage in bindfs(mount, cache))
    with (lease := Lease(one.lease, "It")) as number:
        one.listen_for_stop(number)
        assert not one.stop_requested(number)
        with pytest.raises(Held), Lease(other.lease, "It"):
            pass
        other.request_stop(number)
        assert one.stop_requested(number)
        for _ in range(30):  # A beat's record varies in length.
            lease._write(released=False)
            assert live_holder(other.lease).number == number
    assert live_holder(other.lease) is None
    RunWriter(RunFolder(one.folder)).record([row(1)], snapshot(1))
    stale, current = RunWriter(RunFolder(one.folder)), RunWriter(RunFolder(other.folder))
    current.record([row(2)], snapshot(2))
    with pytest.raises(Superseded):
        stale.record([row(3)], snapshot(3))
    assert current.run.history()[1] == [row(1), row(2)]
