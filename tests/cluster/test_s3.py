"""Storage keeps its guarantees on a real S3 server."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from sweeps import User, free_port

from viac_ray.storage.files import Damaged, Folder
from viac_ray.storage.lease import Held, Lease, Superseded
from viac_ray.storage.run_folder import RunFolder
from viac_ray.storage.run_writer import RunWriter


@pytest.fixture
def folder(s3, request):
    return Folder.at(f"s3://sweeps/{request.node.originalname}")


@pytest.mark.parametrize("size", [1, 12 * 2**20])
def test_one_of_many_racing_writers_creates_a_file(folder, size):
    def create(writer):
        with suppress(FileExistsError):
            folder.write(name, bytes([writer]) * size, overwrite=False)
            return writer

    for name in (f"{size}-{race}" for race in range(3 if size == 1 else 1)):
        with ThreadPoolExecutor(8) as pool:
            [winner] = filter(None, pool.map(create, range(1, 9)))
        assert folder.read(name) == bytes([winner]) * size


def test_a_large_file_comes_back_whole(folder):
    data = np.random.default_rng(0).bytes(12 * 2**20)
    folder.write("replay", data)
    assert folder.read("replay") == data
    folder.delete("replay")
    folder.delete("replay")
    with pytest.raises(FileNotFoundError):
        folder.read("replay")


@pytest.mark.parametrize("name", ["tau grid", "τ=0.75", "50%+more#1?", "a&b[1]"])
def test_names_stay_text(folder, name):
    (folder / name).write("file", name.encode())
    assert name in folder.folders()
    assert (folder / name).files() == ["file"]
    assert (folder / name).read("file") == name.encode()


def test_listings_go_past_one_page(folder):
    names = [f"{number:04d}" for number in range(1010)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: (folder / name).write("f", b""), names))
    assert folder.folders() == names


def test_a_lease_has_one_holder(folder):
    with Lease(folder, "It") as first, pytest.raises(Held), Lease(folder, "It"):
        pass
    with Lease(folder, "It") as second:
        assert second == first + 1


def test_a_stale_writer_loses(folder):
    run = RunFolder(folder)
    stale, current = RunWriter(run), RunWriter(run)
    current.record([{"step": 0, "time": 0, "metrics": {"x": 1.0}}])
    with pytest.raises(Superseded):
        stale.record([{"step": 0, "time": 0, "metrics": {"x": 2.0}}])
    assert [row["metrics"] for row in run.history()[1]] == [{"x": 1.0}]


def test_damage_is_noticed(folder, s3):
    folder.write_record("record", {"step": 10})
    s3.client.put_object(
        Bucket="sweeps", Key=f"{folder.path}/record", Body=folder.read("record").replace(b"10", b"11")
    )
    with pytest.raises(Damaged):
        folder.read_record("record")


@pytest.mark.parametrize(
    ("bucket", "variables", "fix"),
    [
        ("absent", {}, "Create the bucket"),
        ("sweeps", {"AWS_SECRET_ACCESS_KEY": "not-the-secret"}, "credentials"),
        ("sweeps", {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "AWS_ACCESS_KEY_ID"),
        ("sweeps", {"AWS_PROFILE": "absent"}, "AWS_PROFILE"),
        ("sweeps", {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"}, "AWS_ENDPOINT_URL"),
    ],
)
def test_unusable_storage_is_explained(tmp_path, s3, bucket, variables, fix):
    with User(tmp_path) as user:
        said = user.run(
            "sweep", "s.yaml", f"--storage=s3://{bucket}/x", code=2, HOME=str(tmp_path), **variables
        )
    assert fix in said and len(said.splitlines()) <= 2
