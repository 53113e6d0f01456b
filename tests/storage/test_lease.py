import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from viac_ray.errors import StorageError
from viac_ray.storage.files import Folder
from viac_ray.storage.lease import Held, Lease, Superseded, check_held, latest_holder, live_holder
from viac_ray.storage.sweep_folder import SweepFolder
from viac_ray.sweep.driver.stopping import stop_from_outside

HOLD = """
import sys
from viac_ray.storage.files import Folder
from viac_ray.storage.lease import Lease
with Lease(Folder.at(sys.argv[1]), "it", expiry=float(sys.argv[2])):
    print(flush=True)
    input()
"""


@pytest.fixture
def folder(tmp_path):
    return Folder.at(tmp_path)


def start_holder(folder, expiry):
    command = [sys.executable, "-c", HOLD, str(folder), str(expiry)]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    process.stdout.readline()
    return process


def test_on_one_host_a_holder_is_named_and_a_dead_one_is_replaced_at_once(folder):
    with start_holder(folder, expiry=3600) as holder:
        with pytest.raises(Held, match=f"process {holder.pid} on"), Lease(folder, "it"):
            pass
        holder.kill()
    assert live_holder(folder) is None
    with Lease(folder, "it") as number:
        assert (number, live_holder(folder).pid) == (2, os.getpid())
        with pytest.raises(Superseded):
            check_held(folder, 1)
    assert live_holder(folder) is None


def test_from_another_host_a_live_holder_is_refused_and_a_dead_one_is_waited_out(folder):
    said = []
    with start_holder(folder, expiry=2) as holder:
        latest_holder(folder).lock_file.unlink()  # All that tells one host from another.
        with pytest.raises(Held, match=f"process {holder.pid} on"), Lease(folder, "it"):
            pass
        holder.kill()
    with Lease(folder, "it", say=said.append) as number:
        assert time.time() - folder.read_record("00000001.json")["beat"] >= 2
    assert number == 2
    assert "waiting up to 2 s" in said[0]


def test_of_many_racing_launches_exactly_one_wins(folder):
    start, tried = threading.Barrier(8), threading.Barrier(8)

    def race(_):
        start.wait()
        try:
            with Lease(folder, "it"):
                tried.wait()
                return True
        except Held:
            tried.wait()
            return False

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(race, range(8))) == 1


def test_a_listing_that_misses_the_beating_record_changes_nothing(folder, monkeypatch):
    with Lease(folder, "it"):
        pass
    with Lease(folder, "it"):
        monkeypatch.setattr(Folder, "numbers", lambda _: [1])
        check_held(folder, 2)
        assert live_holder(folder).number == 2


@pytest.mark.parametrize("may_write", [True, False])
@pytest.mark.parametrize("skew", [-3600, 35, 3600])
def test_a_wrong_clock_hides_no_live_holder_and_revives_no_dead_one(folder, monkeypatch, skew, may_write):
    def refuse(*args, **kwargs):
        raise StorageError("Read-only file system")

    with start_holder(folder, expiry=2) as holder:
        latest_holder(folder).lock_file.unlink()
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + skew)
        if not may_write:
            monkeypatch.setattr(Folder, "write", refuse)
        seen = live_holder(folder)
        holder.kill()
    assert seen.pid == holder.pid
    record = Path(str(folder), "00000001.json")
    os.utime(record, (0, record.stat().st_mtime - 2))
    assert live_holder(folder) is None


def test_a_holder_on_another_host_is_stopped_by_a_client_whose_clock_is_ahead(folder, monkeypatch):
    sweep = SweepFolder(folder, "s")
    with start_holder(sweep.lease, expiry=3) as holder:
        latest_holder(sweep.lease).lock_file.unlink()
        sweep.listen_for_stop(1)
        assert not sweep.stop_requested(1)
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + 35)
        assert stop_from_outside(sweep, say=lambda _: holder.communicate(b"\n"))
    sweep.listen_for_stop(1)
    assert sweep.stop_requested(1)
