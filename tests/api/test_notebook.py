"""`Sweep` in a real notebook kernel."""

import json
import re
from contextlib import contextmanager

import pandas as pd
from jupyter_client.manager import start_new_kernel
from sweeps import TINY, User, in_mlflow, points, wait_until

SWEEP = TINY | {"name": "s", "expectile": [0.5, 0.75], "steps": 100}
PROCESS = """
import os, signal, subprocess, sys
def process():
    variables = {k: v for k, v in os.environ.items() if k.startswith(("TUNE", "HOME", "PYTHONP"))}
    handlers = [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]
    return os.getcwd(), variables, handlers, [os.fstat(each).st_ino for each in (1, 2)]
# Jupyter interrupts the whole process group, so the child needs one of its own.
child, before = subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True), process()
"""
FAILING = """
from viac_ray import Operator

class TooBold(Exception):
    def __init__(self, one, other):
        super().__init__(f"{one} beats {other}")

class Failing(Operator):
    def critic_loss(self, error):
        raise TooBold("<b>hope</b>", "sense")
"""


@contextmanager
def notebook(user):
    kernel, client = start_new_kernel(cwd=str(user.folder), env=user.environment)

    def run(cell, interrupt_once=None):
        """Returns what the cell printed, what it displayed, and the name of what it raised."""
        asked, printed, shown, raised = client.execute(cell), "", [], None
        if interrupt_once:
            wait_until(interrupt_once)
            kernel.interrupt_kernel()
        while True:
            message = client.get_iopub_msg(timeout=240)
            content = message["content"]
            if content.get("execution_state") == "idle" and message["parent_header"].get("msg_id") == asked:
                return printed, shown, raised
            printed += content.get("text", "") + "\n".join(content.get("traceback", []))
            shown += [content["data"]] if "data" in content else []
            raised = content.get("ename", raised)

    try:
        yield run
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)


def test_a_notebook_runs_stops_and_resumes_a_sweep_and_gets_the_commands_numbers(tmp_path):
    with (
        User(tmp_path / "notebook") as user,
        User(tmp_path / "command", **SWEEP) as other,
        notebook(user) as run,
    ):

        def succeed(cell):
            printed, shown, raised = run(cell)
            assert raised is None, printed
            return printed, shown

        command = other.start("sweep", "s.yaml")
        (user.folder / "failing.py").write_text(FAILING)
        succeed(f"{PROCESS}\nimport viac_ray\nsweep = viac_ray.Sweep({SWEEP!r}, storage='viac_runs')")
        printed, shown, raised = run(
            "os.environ['TOY_DELAY'] = '0.03'\nsweep.run()",
            interrupt_once=lambda: any(each.commit.step for each in user.standings()),
        )
        assert raised == "KeyboardInterrupt" and "every run is checkpointing" in printed
        assert "Warning" not in printed and "ray.worker" not in printed
        assert re.search(r"expectile=0\.75.*\d+%", shown[-1]["text/html"])
        assert {each.state for each in user.standings()} <= {"stopped", "pending"}
        succeed(
            "import ray\nassert not ray.is_initialized()\nassert process() == before, (process(), before)"
        )

        printed, _ = succeed(
            "del os.environ['TOY_DELAY']\nviac_ray.start_local_ray()\nbefore = process()\n"
            "print(viac_ray.Sweep.open('s', storage='viac_runs').run().to_json(orient='records'))"
        )
        assert [each["state"] for each in json.loads(printed.splitlines()[-1])] == ["finished"] * 2
        printed, _ = succeed(
            f"failing = {SWEEP!r} | dict(name='t', operator='failing:Failing', retries=0)\n"
            "del failing['expectile']\n"
            "print(viac_ray.Sweep(failing, display=viac_ray.Display(quiet=True)).run().error[0])"
        )
        assert printed.splitlines()[-1] == "TooBold: <b>hope</b> beats sense"
        succeed(
            "assert ray.get(ray.remote(lambda: 7).remote()) == 7 and child.poll() is None\n"
            "assert process() == before, (process(), before)\n"
            "sweep.results().to_parquet('s.parquet')\nray.shutdown()"
        )
        other.finish(command, 0)
        other.run("export", "s", "--out", "s.parquet")
    ours, theirs = (pd.read_parquet(each.folder / "s.parquet") for each in (user, other))
    assert points(ours) == points(theirs) and list(ours.columns) == list(theirs.columns)
    assert in_mlflow(f"sqlite:///{user.storage}/mlflow.db")[1] == points(ours, perf=True)
