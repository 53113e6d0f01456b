"""The plan's estimate, the status of a running sweep, and deleting one."""

import json
import subprocess
import sys
import threading
import time
from io import StringIO

import pytest
from command import viac
from stored import row, snapshot, store_launch, store_progress

from viac_ray import Sweep
from viac_ray.cli.terminal import status
from viac_ray.cluster.hardware import Node
from viac_ray.metrics import STEPS_PER_SECOND
from viac_ray.storage.files import Folder
from viac_ray.storage.lease import Lease
from viac_ray.storage.logs import LogWriter
from viac_ray.storage.run_writer import RunWriter
from viac_ray.storage.sweep_folder import SweepFolder
from viac_ray.sweep.plan.effort import flops_per_step
from viac_ray.sweep.plan.estimate import STARTUP_SECONDS
from viac_ray.sweep.plan.plan import make_plan, read_launch
from viac_ray.sweep.plan.preview import Preview
from viac_ray.sweep.spec.grid import expand
from viac_ray.tracking.lag import Published, record_progress

GRID = {"env": "Pendulum-v1", "learning_starts": 100, "eval_every": 100, "steps": 10_300}
TWO_CORES = [Node(2, 2**36)]
SLOW = """
import time, gymnasium, toys
class Slow(toys.Reach):
    def step(self, action):
        time.sleep(0.005)
        return super().step(action)
gymnasium.register("Slow-v0", Slow, max_episode_steps=10)
"""


def previewed(storage, nodes=TWO_CORES, **settings):
    launch = read_launch({"name": "s"} | GRID | settings)
    return Preview(make_plan(SweepFolder(Folder.at(storage), "s"), launch), nodes, "")


def store_speed(sweep, run, rates, **changes):
    """Stores a row for each step in `rates`, with its steps a second."""
    rows = [row(step) | {"metrics": {STEPS_PER_SECOND: rate}} for step, rate in rates.items()]
    RunWriter(sweep.run(run)).record(rows, snapshot(max(rates)), attempt=1, **changes)


def test_the_plan_lists_the_costliest_settings_first(tmp_path):
    variants = [{}, {"operator": "best_of_n", "seeds": 1}]
    preview = previewed(tmp_path, env=["Pendulum-v1", "MountainCarContinuous-v0"], seeds=2, variants=variants)
    lines = repr(preview).splitlines()
    assert ["best_of_n" in line for line in lines[1:5]] == [True, True, False, False]
    assert any(line.startswith("Costliest  td3 best_of_n samples=64: 8") for line in lines)
    assert sum(preview.estimate.shares.values()) == pytest.approx(1)


def test_earlier_runs_set_the_pace_of_the_rest(tmp_path):
    runs = expand(GRID | {"seeds": 4})
    sweep = store_launch(tmp_path, runs)
    store_speed(sweep, runs[0], {100: 5000, 200: 10, 300: 10}, state="stopped", versions=[{"device": "cpu"}])
    found = previewed(tmp_path, seeds=4).estimate
    assert found.core_hours * 3600 == pytest.approx(4 * 1020, rel=0.02)
    assert found.seconds == pytest.approx(2 * 1020 + STARTUP_SECONDS, rel=0.02)
    on_gpu = previewed(tmp_path, [Node(8, 2**36, 1, 2**36)], seeds=4).estimate
    assert (found.gpu_hours, on_gpu.basis) == (0, "a guess for an H100")
    assert on_gpu.gpu_hours * 3600 == pytest.approx(on_gpu.seconds - STARTUP_SECONDS)


def test_a_slow_environment_is_timed(tmp_path, monkeypatch):
    (tmp_path / "slow_env.py").write_text(SLOW)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    found = previewed(tmp_path / "storage", env="slow_env:Slow-v0", learning_starts="1M").estimate
    assert found.seconds - STARTUP_SECONDS > 10_300 * 0.005


def test_an_estimate_needs_no_torch(tmp_path):
    code = "import sys; sys.modules['torch'] = None; from viac_ray.cli.main import main; main()"
    command = [
        sys.executable,
        "-c",
        code,
        "sweep",
        "quickstart",
        "--dry-run",
        "--json",
        "--storage",
        tmp_path,
    ]
    plan = json.loads(
        subprocess.run(
            command, capture_output=True, check=True, env={"PYTHONPATH": ":".join(sys.path)}
        ).stdout
    )
    assert plan["seconds"] > STARTUP_SECONDS
    assert plan["core_hours"] > 0


def test_status_gives_the_rate_and_the_time_left_in_80_columns(tmp_path):
    long = {"env_config": {"a_long_name": "x" * 90}, "steps": "300M", "seeds": [2**32 - 1]}
    running, waiting = runs = expand(GRID | long | {"operator": ["none", "best_of_n"]})
    sweep = store_launch(tmp_path, runs)
    with Lease(sweep.lease, "test") as number:
        store_speed(
            sweep, running, {100: 5000, 200: 50}, state="running", launch=number, notes=["word " * 40]
        )
        shown = json.loads(viac("status", "s", "--json", "--storage", tmp_path))
        text = viac("status", "s", "--storage", tmp_path)
    slower = flops_per_step(waiting.settings) / flops_per_step(running.settings)
    assert shown["steps_per_second"] == 50
    assert shown["seconds_left"] == pytest.approx(3e8 / 50 * (1 + slower), rel=1e-4)
    assert "at 50 steps/s. About 912 days left." in text
    assert max(map(len, text.splitlines())) <= 80
    assert text.count("word") == 40
    assert json.loads(viac("status", "s", "--json", "--storage", tmp_path))["seconds_left"] is None


def test_the_speed_before_learning_starts_foretells_nothing(tmp_path):
    sweep = store_launch(tmp_path, runs := expand(GRID))
    with Lease(sweep.lease, "test") as number:
        store_speed(sweep, runs[0], {100: 5000}, state="running", launch=number)
        shown = json.loads(viac("status", "s", "--json", "--storage", tmp_path))
    assert (shown["steps_per_second"], shown["seconds_left"]) == (5000, None)


def test_watching_lasts_as_long_as_the_sweep(tmp_path, monkeypatch):
    monkeypatch.setattr(status, "WATCH_SECONDS", 0.01)
    monkeypatch.setattr("viac_ray.sweep.driver.display.PLAIN_LINE_SECONDS", 0)
    sweep, begun = store_launch(tmp_path, runs := expand(GRID | {"steps": 10})), threading.Event()

    def train():
        with Lease(sweep.lease, "test"):
            begun.set()
            time.sleep(1)
            store_progress(sweep, runs[0], [0, 10])

    threading.Thread(target=train).start()
    begun.wait()
    printed = viac("status", "s", "--watch", "--storage", tmp_path)
    assert printed.index("0%  1 pending") < printed.index("s: 1 finished.")
    assert "Give its name" in viac("status", "--watch", code=2)


def test_delete_asks_first_and_takes_only_the_sweeps_own_files(tmp_path, monkeypatch):
    (run,), files = expand(GRID), lambda: {path for path in tmp_path.rglob("*") if "lease" not in path.parts}
    for name in ("s", "other"):
        store_progress(sweep := store_launch(tmp_path, [run], name), run, [0, 5])
        LogWriter(sweep.folder, 1).append("Started.")
        record_progress(sweep, "http://127.0.0.1:9", Published())
    (tmp_path / "s/notes.txt").write_text("Mine.")
    before = files()
    monkeypatch.setattr(sys, "stdin", StringIO("n\n"))
    asked = viac("delete", "s", "--storage", tmp_path, code=1)
    assert "1 stored run" in asked
    assert "keeps its experiment" in asked
    with Lease(SweepFolder.existing("s", tmp_path).lease, "test"):
        assert "is held by process" in viac("delete", "s", "--yes", "--storage", tmp_path, code=2)
    assert files() == before

    assert "also holds notes.txt" in viac("delete", "s", "--yes", "--storage", tmp_path)
    assert [path.name for path in (tmp_path / "s").iterdir()] == ["notes.txt"]
    assert files() > {path for path in before if "other" in path.parts}
    assert Sweep.open("other", storage=tmp_path).delete() == []
    assert [path.name for path in tmp_path.iterdir()] == ["s"]


def test_delete_follows_no_link(tmp_path):
    (run,) = expand(GRID)
    store_progress(kept := store_launch(tmp_path, [run], "kept"), run, [0, 5])
    for name, linked in (("a", "runs"), ("b", f"runs/{run.id}")):
        store_launch(tmp_path, [run], name)
        (tmp_path / name / linked).parent.mkdir(exist_ok=True)
        (tmp_path / name / linked).symlink_to(tmp_path / "kept" / linked)
        Sweep.open(name, storage=tmp_path).delete()
        assert not (tmp_path / name).exists()
    assert kept.run(run).history()[0].step == 5
