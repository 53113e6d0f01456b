"""Storage rides out a real S3 server's faults, which a proxy injects."""

import json
import os
import secrets
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from flaky_proxy import FAULTS, FlakyProxy
from stored import row, snapshot

from viac_ray.errors import StorageError
from viac_ray.storage import files
from viac_ray.storage.files import Folder
from viac_ray.storage.lease import Lease
from viac_ray.storage.run_folder import RunFolder
from viac_ray.storage.run_writer import RunWriter
from viac_ray.storage.stores import s3 as bucket
from viac_ray.storage.stores import store

PASSING = [
    *FAULTS,
    "RequestTimeout",
    "ExpiredToken",
    "ConditionalRequestConflict",
    "InternalError",
    "SlowDown",
]


@pytest.fixture
def proxy(s3, monkeypatch):
    with FlakyProxy(s3.variables["AWS_ENDPOINT_URL"], delay=0.05) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        monkeypatch.setattr(files, "_STORES", {})
        yield proxy


@pytest.fixture
def folder(proxy):
    return Folder.at(f"s3://sweeps/{secrets.token_hex(4)}")


def away_for(proxy, seconds):
    proxy.outage = True
    threading.Timer(seconds, setattr, (proxy, "outage", False)).start()


@pytest.mark.parametrize("fault", PASSING)
def test_every_operation_outlasts_a_fault(proxy, folder, fault):
    for kind in ("PUT", "LIST", "GET", "POST"):
        proxy.plan(fault, kind)
    folder.write("file", b"ours", overwrite=False)
    assert (folder.files(), folder.read("file")) == (["file"], b"ours")
    folder.delete("file")
    assert (folder.files(), proxy.injected[fault]) == ([], 4)


@pytest.mark.parametrize("fault", ["drop", "reset", "ConditionalRequestConflict"])
def test_a_rivals_file_is_not_taken_for_ours_even_with_equal_bytes(proxy, folder, fault):
    folder.write("file", b"same", overwrite=False)
    proxy.plan(fault, "PUT")
    with pytest.raises(FileExistsError):
        folder.write("file", b"same", overwrite=False)


def test_a_launch_whose_lease_lost_its_reply_is_not_held_by_itself(proxy, folder):
    proxy.plan("drop", "PUT")
    with Lease(folder, "It") as number:
        assert (number, proxy.injected["drop"]) == (1, 1)


def test_a_run_is_whole_after_a_fifth_of_its_requests_fail(proxy, folder):
    proxy.share, proxy.faults = 0.2, PASSING
    writer = RunWriter(RunFolder(folder))
    for step in range(1, 13):
        writer.record([row(step)], snapshot(step))
    commit, rows = writer.run.history()
    held = [
        writer.run.arrays(each)["transitions"].item() for each in writer.run.segments(commit.checkpoints[0])
    ]
    assert (rows, held) == ([row(step) for step in range(1, 13)], list(range(12)))
    assert len((folder / "state").files()) == 2 and proxy.injected.total() > 15


def test_a_refused_clean_up_is_not_fatal_and_is_made_good(proxy, folder):
    writer = RunWriter(RunFolder(folder))
    for step in range(1, 6):
        if step in (3, 4):
            proxy.plan("AccessDenied", "POST")
        writer.record([row(step)], snapshot(step))
    assert proxy.injected["AccessDenied"] == 2
    assert (writer.run.commits.numbers(), len((folder / "state").files())) == ([4, 5], 2)


def test_an_outage_is_waited_out_only_by_a_process_that_knows_the_bucket(proxy, folder, monkeypatch):
    monkeypatch.setattr(store, "FIRST_CONTACT_SECONDS", 0)
    proxy.outage = True
    with pytest.raises(StorageError, match="does not answer"):
        folder.files()
    folder.expect_answers()
    away_for(proxy, 1.5)
    folder.write("file", b"", overwrite=False)
    monkeypatch.setattr(store, "OUTAGE_SECONDS", 1)
    proxy.outage, began = True, time.monotonic()
    with pytest.raises(StorageError, match="does not answer"):
        folder.read("file")
    assert 1 < time.monotonic() - began < 10


@pytest.mark.parametrize("silence", [{"outage": True}, {"share": 1, "faults": ["delay"], "delay": 60}])
def test_ctrl_c_does_not_wait_for_a_silent_bucket(proxy, folder, monkeypatch, silence):
    monkeypatch.setattr(store, "HURRIED_SECONDS", 0.5)
    with pytest.raises(KeyboardInterrupt), Lease(folder / "lease", "It"):
        vars(proxy).update(silence)
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        began = time.monotonic()
        folder.map(folder.read, ["file"] * 40, at_once=4)
    assert time.monotonic() - began < 10


def test_one_sweeps_hurry_is_not_anothers(proxy, folder, monkeypatch):
    monkeypatch.setattr(store, "HURRIED_SECONDS", 0)
    folder.files()
    away_for(proxy, 2)
    with ThreadPoolExecutor() as pool, (folder / "s").hurrying():
        patient = pool.submit((folder / "s2").files)
        with pytest.raises(StorageError):
            (folder / "s").files()
        assert patient.result() == []


def test_a_profile_gives_the_endpoint_and_a_failed_refresh_is_tried_again(
    proxy, folder, tmp_path, monkeypatch
):
    keys = {"AccessKeyId": "AWS_ACCESS_KEY_ID", "SecretAccessKey": "AWS_SECRET_ACCESS_KEY"}
    # boto3 must refresh credentials that have so little time left, and obstore is made to ask every time.
    given = {"Version": 1, "Expiration": (datetime.now(UTC) + timedelta(minutes=5)).isoformat()}
    monkeypatch.setattr(bucket, "CREDENTIALS_LAST", timedelta(0))
    (tmp_path / "keys").write_text(json.dumps(given | {key: os.environ[name] for key, name in keys.items()}))
    (tmp_path / "process").write_text(f"cd {tmp_path}; rm fail 2>/dev/null && exit 1; cat keys")
    profile = f"[default]\nendpoint_url = {proxy.url}\ncredential_process = sh {tmp_path / 'process'}\n"
    (tmp_path / "config").write_text(profile)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    for name in (*keys.values(), "AWS_ENDPOINT_URL"):
        monkeypatch.delenv(name)
    assert folder._store()._client.config["endpoint"] == proxy.url  # Nothing is sent until this is sure.
    folder.write("first", b"")
    (tmp_path / "fail").touch()
    folder.write("second", b"", overwrite=False)
    assert not (tmp_path / "fail").exists() and proxy.requests["PUT"] == 2
