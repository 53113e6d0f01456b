"""Runs the real `viac` command in a folder of its own, and reads what it leaves."""

import json
import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
import psutil
import requests

from viac_ray.storage.sweep_folder import SweepFolder

TINY = {
    "env": "toys:Reach-v0",
    "hidden_size": 16,
    "batch_size": 16,
    "learning_starts": 20,
    "buffer_size": 50,
    "gamma": 0.5,
    "eval_every": 25,
    "eval_episodes": 1,
    "checkpoint_seconds": 0.2,
}


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (met := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return met


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class User:
    """Every process started here inherits a mark, so that we can find, and end, ours and no others."""

    def __init__(self, folder, **sweep):
        self.folder, self.mark = Path(folder), secrets.token_hex(8)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.environment = os.environ | {"VIAC_TEST_MARK": self.mark}
        self.storage = self.folder / "viac_runs"
        (self.folder / "s.yaml").write_text(json.dumps(TINY | sweep))

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill_everything()

    def start(self, *arguments, **variables):
        output = self.folder / f"output-{secrets.token_hex(4)}.txt"
        with output.open("w") as file:
            process = subprocess.Popen(
                [Path(sys.executable).with_name("viac"), *map(str, arguments)],
                cwd=self.folder,
                env=self.environment | variables,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        process.output = output.read_text
        return process

    def run(self, *arguments, code=0, **variables):
        return self.finish(self.start(*arguments, **variables), code)

    def finish(self, process, code, seconds=400):
        assert process.wait(seconds) == code, process.output()
        assert "Traceback" not in process.output() or "logs" in process.args, process.output()
        return process.output()

    @property
    def sweep(self):
        return SweepFolder.existing("s", self.storage)

    def standings(self):
        return (
            self.sweep.standings(self.sweep.last_launch().runs)
            if any(self.storage.glob("s/launches/*.json"))
            else []
        )

    def status(self, *options):
        return json.loads(self.run("status", "s", "--json", *options))["runs"]

    def wait_for_progress(self, steps=30):
        """Until every run is running, and has checkpointed that many more steps."""
        before = {each.run.id: each.commit.step for each in self.standings()}

        def moved(each):
            return each.state == "running" and each.commit.step >= before.get(each.run.id, 0) + steps

        wait_until(lambda: (standings := self.standings()) and all(map(moved, standings)))

    def export(self, *options):
        self.run("export", "s", "--out", "out.csv", *options)
        return pd.read_csv(self.folder / "out.csv", dtype={"run": str})

    def processes(self):
        """Ray overwrites its workers' environment with their titles, so those are found as descendants."""
        found = set()
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("VIAC_TEST_MARK") == self.mark:
                    found |= {process, *process.children(recursive=True)}
        self._seen = found = {each for each in found | getattr(self, "_seen", set()) if _is_alive(each)}
        return found

    def trials(self):
        found = []
        for process in self.processes():
            with suppress(psutil.Error):
                found += [process] if " ".join(process.cmdline()).startswith("ray::VI") else []
        return found

    def kill_everything(self):
        while processes := self.processes():
            for process in processes:
                with suppress(psutil.Error):
                    process.kill()
            time.sleep(0.05)


def _is_alive(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def points(table, perf=False):
    kept = table if perf else table[~table.metric.str.startswith("perf/")]
    return sorted(zip(kept.run, kept.metric, kept.step, kept.value, strict=True))


def undisturbed(runs, device="cpu", together=False):
    """The points of each run trained in one go, in this process: alone, or all in one pack."""
    from viac_ray.training.pack import Pack

    found = []
    for members in [runs] if together else [[run] for run in runs]:
        pack = Pack.of(members, device)
        pack.advance()
        found += [
            (run.id, key, row["step"], value)
            for run, rows in zip(members, pack.take_rows(), strict=True)
            for row in rows
            for key, value in row["metrics"].items()
        ]
    return sorted(point for point in found if not point[1].startswith("perf/"))


def in_mlflow(uri, name="s"):
    """The training runs by id, which must be unique, and all of their points."""
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    found = client.search_runs([client.get_experiment_by_name(name).experiment_id])
    found = [run for run in found if "viac.run_id" in run.data.tags]
    runs = {run.data.tags["viac.run_id"]: run for run in found}
    assert len(runs) == len(found)
    histories = [
        (id, client.get_metric_history(run.info.run_id, key))
        for id, run in runs.items()
        for key in run.data.metrics
    ]
    return runs, sorted(
        (id, each.key, each.step, each.value) for id, history in histories for each in history
    )


def answers(url):
    with suppress(requests.RequestException):
        return requests.get(url, timeout=5).ok


@contextmanager
def mlflow_server(folder, port):
    """A real server, which is killed on leaving. Its database outlives it."""
    with User(folder) as owner:
        flags = [
            f"--port={port}",
            "--host=127.0.0.1",
            "--workers=1",
            "--backend-store-uri=sqlite:///server.db",
        ]
        subprocess.Popen(
            [sys.executable, "-m", "mlflow", "server", *flags],
            cwd=owner.folder,
            env=owner.environment | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        wait_until(lambda: answers(f"http://127.0.0.1:{port}/health"))
        yield owner
