"""A sweep that was killed and resumed gives the same numbers as one that never was.

Starting Ray takes most of the time, so each test puts one sweep through several accidents in turn.
"""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from sweeps import User, free_port, in_mlflow, mlflow_server, points, undisturbed, wait_until

SABOTAGED = f"{Path(__file__).parents[1] / 'support/sabotage'}:{os.environ['PYTHONPATH']}"
SLOW = {"TOY_DELAY": "0.04"}
TWO_RUNS = {"algorithm": ["td3", "sac"], "expectile": 0.8, "steps": 1500}


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def test_kills_of_a_trial_the_driver_and_everything_and_an_mlflow_outage(tmp_path):
    port, switch = free_port(), tmp_path / "die"
    uri = f"http://127.0.0.1:{port}"
    with User(tmp_path / "user", **TWO_RUNS) as user:
        user.environment["MLFLOW_TRACKING_URI"] = uri
        resumed_at = []
        with mlflow_server(tmp_path / "mlflow", port):
            driver = user.start(
                "sweep", "s.yaml", DIE_WHILE_CHECKPOINTING=str(switch), PYTHONPATH=SABOTAGED, **SLOW
            )
            user.wait_for_progress(60)  # The buffer of 50 has wrapped.
            refusal = user.run("sweep", "s.yaml", code=2)
            assert f"held by process {driver.pid}" in refusal

            user.trials()[0].kill()
            wait_until(lambda: sum(each.commit.attempt for each in user.standings()) == 3)
            user.wait_for_progress(5)
            switch.touch()
            wait_until(lambda: sum(each.commit.attempt for each in user.standings()) == 4)
            user.wait_for_progress(5)

            user.processes()
            driver.kill()
            driver.wait()
            assert [run["state"] for run in user.status()] == ["stopped", "stopped"]
            wait_until(lambda: not user.processes())
            runs, published = in_mlflow(uri)
            assert [run.info.status for run in runs.values()] == ["KILLED", "KILLED"]
            assert published == points(user.export(), perf=True)
            resumed_at += [each.commit.step for each in user.standings()]

        user.start("resume", "s", **SLOW)  # MLflow is down from the launch on.
        user.wait_for_progress(30)
        wait_until(lambda: "MLflow is behind on 2 runs (" in user.run("status", "s"))
        user.kill_everything()
        first, second = user.standings()
        resumed_at += [first.commit.checkpoints[1]["step"], second.commit.step]
        truncate(user.storage / f"s/runs/{first.run.id}" / first.commit.checkpoints[0]["state"]["name"])
        truncate(max((user.storage / f"s/runs/{second.run.id}/commits").glob("*.json")))
        assert any(step % 20 for step in resumed_at), "no resume was mid-episode"

        with mlflow_server(tmp_path / "mlflow", port):
            user.run("sweep", "s.yaml")
            assert "was damaged, so the one before was used" in user.status()[0]["notes"][0]
            export = user.export()
            runs, published = in_mlflow(uri)
    assert points(export) == undisturbed(user.sweep.last_launch().runs)
    assert published == points(export, perf=True)
    assert [run.info.status for run in runs.values()] == ["FINISHED", "FINISHED"]
    for run in (user.storage / "s/runs").iterdir():
        assert len(list(run.glob("state/*"))) == 2


@pytest.mark.slow
def test_each_way_of_stopping_checkpoints_and_leaves_nothing_running(tmp_path):
    def states_and_steps():
        return [(each.state, each.commit.step) for each in user.standings()]

    def start_and_step(steps, delay):
        tally = Path(tempfile.mkdtemp(dir=tmp_path))
        driver = user.start("sweep", "s.yaml", TOY_DELAY=delay, TOY_TALLY=str(tally))
        # The plan takes a few steps to time them, in a process that is no trial.
        wait_until(lambda: "To do" in driver.output())
        planning = set(tally.iterdir())
        wait_until(lambda: sum(file.stat().st_size >= steps for file in set(tally.iterdir()) - planning) >= 2)
        return driver

    def stop_command(driver):
        assert "Stopped." in user.run("stop", "s")

    def ctrl_c(driver):
        os.killpg(driver.pid, signal.SIGINT)

    # No checkpoint is due by the clock, so any progress in storage is the stop's.
    with User(tmp_path, **TWO_RUNS, checkpoint_seconds=1000) as user:
        steps = [0, 0]
        for stop in (stop_command, ctrl_c, subprocess.Popen.terminate):
            driver = start_and_step(steps=70, delay="0.02")  # Past an evaluation and a replayed episode.
            user.processes()
            stop(driver)
            assert "viac resume s" in user.finish(driver, 75, seconds=30)
            wait_until(lambda: not user.processes(), seconds=10)
            for (state, step), before in zip(states_and_steps(), steps, strict=True):
                assert (state, step > before) == ("stopped", True)
            steps = [step for _, step in states_and_steps()]
        assert [each.commit.attempt for each in user.standings()] == [1, 1]

        driver = start_and_step(steps=1, delay="1000")
        user.processes()
        ctrl_c(driver)
        wait_until(lambda: "second Ctrl-C" in driver.output())
        ctrl_c(driver)
        user.finish(driver, 75, seconds=5)
        wait_until(lambda: not user.processes(), seconds=15)
        assert states_and_steps() == [("stopped", step) for step in steps]
        rows = points(user.export())
        assert rows
        assert set(rows) <= set(undisturbed(user.sweep.last_launch().runs))


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "viac_runs"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk], check=False).returncode:
        pytest.skip("needs the right to mount a small disk")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.slow
def test_a_full_disk_and_vanished_storage_stop_the_sweep_and_lose_nothing(tmp_path, small_disk):
    with User(tmp_path, **TWO_RUNS) as user:
        driver = user.start("sweep", "s.yaml", **SLOW)
        user.wait_for_progress(60)
        with (small_disk / "filler").open("wb", buffering=0) as filler:

            def fill_until_it_stops():
                with pytest.raises(OSError, match="No space"):
                    while True:
                        filler.write(bytes(4096))
                return driver.poll() is not None

            wait_until(fill_until_it_stops)
        output = user.finish(driver, 75)
        assert "No space left on device" in output
        assert "viac resume s" in output
        (small_disk / "filler").unlink()

        driver = user.start("resume", "s", **SLOW)
        user.wait_for_progress(30)
        (small_disk / "s").rename(small_disk / "away")
        assert "vanished" in user.finish(driver, 75)
        assert not (small_disk / "s/lease").exists()
        shutil.rmtree(small_disk / "s", ignore_errors=True)  # What a write in flight may have left.
        (small_disk / "away").rename(small_disk / "s")

        user.run("resume", "s")
        export = user.export()
        assert points(export) == undisturbed(user.sweep.last_launch().runs)
        assert in_mlflow(f"sqlite:///{small_disk}/mlflow.db")[1] == points(export, perf=True)
        assert [run["notes"] for run in user.status()] == [[], []]
