"""What deploy/slurm.sbatch runs: a Ray head, one job step that joins each node to it, and `viac sweep`."""

import os
import secrets
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from viac_ray.cluster.address import alive_nodes
from viac_ray.cluster.hardware import slurm_share
from viac_ray.cluster.local_ray import NO_REPORTS, OBJECT_STORE_BYTES, home_for_head
from viac_ray.errors import EXIT_REFUSED, EXIT_STOPPED, UserError
from viac_ray.ray_internals import NO_CLIENT_SERVER
from viac_ray.words import MB

JOIN_SECONDS = 300
RESERVED_BYTES = 2500 * MB  # Each node keeps this back for Ray, the driver and MLflow's publisher.
_JOIN = "--join"
# srun would read these as the step's own request. Without them, a step has all that its job has.
_REQUESTS = ("GPUS", "GPU_BIND", "GRES", "TRES_", "NTASKS", "NPROCS", "CPUS_PER_", "SOCKETS_PER_")


def run_job(arguments: Sequence[str]) -> int:
    """Returns the sweep's exit code. A sweep that Slurm's signal has stopped is requeued."""
    if not arguments:
        raise UserError("Name a sweep: sbatch deploy/slurm.sbatch FILE [key=value ...]")
    one_each = os.environ.get("SLURM_NTASKS") == os.environ["SLURM_JOB_NUM_NODES"]
    if "SLURM_GPUS_PER_TASK" in os.environ and not one_each:
        raise UserError("viac runs one task on each node, so GPUs would lie idle. Use --gpus-per-node.")
    _memory_for_trials()
    signals: list[int] = []
    for each in (signal.SIGUSR1, signal.SIGTERM):
        signal.signal(each, lambda number, frame: signals.append(number))

    code = EXIT_STOPPED
    with _cluster(unless=lambda: bool(signals)):
        if not signals:
            sweep = subprocess.Popen(["viac", "sweep", *arguments])
            while sweep.poll() is None and not signals:
                time.sleep(0.2)
            sweep.terminate()
            # The signal itself ends a sweep that has not begun to train.
            code = EXIT_STOPPED if sweep.wait() == -signal.SIGTERM else sweep.returncode
    job = os.environ["SLURM_JOB_ID"]
    # A job that Slurm is ending has been cancelled or requeued already, and must not be brought back.
    if signals and code == EXIT_STOPPED and _state_of(job) == "RUNNING":
        print(f"viac: Its time is nearly up, so job {job} is requeued.", flush=True)
        subprocess.run(["scontrol", "requeue", job])
    return code


def join(head_host: str, job_process: int) -> None:
    """Keeps this node in the cluster until the job closes this process's input."""

    def pass_on(number: int, frame: object) -> None:
        if socket.gethostname() == head_host:
            with suppress(ProcessLookupError):
                os.kill(job_process, number)

    # When a preemption's grace time begins, Slurm signals the job's steps but not its script.
    signal.signal(signal.SIGTERM, pass_on)
    share = slurm_share()
    flags = [f"--address={os.environ['RAY_ADDRESS']}", f"--memory={_memory_for_trials()}"]
    flags += [f"--num-cpus={share.cpus}", f"--num-gpus={share.gpus}"]
    with _scratch() as scratch, _ray_node(scratch, flags) as node:
        while node.poll() is None and not _is_readable(sys.stdin):
            time.sleep(0.5)
    print("ended")  # This tells a job that is still waiting for its nodes to give up.


@contextmanager
def on_every_node(command: Sequence[str]) -> Iterator[subprocess.Popen]:
    """Runs the command once on each node, with all that the job has there. Leaving closes its input."""
    count = os.environ["SLURM_JOB_NUM_NODES"]
    asked = tuple(f"SLURM_{name}" for name in _REQUESTS)
    variables = {name: value for name, value in os.environ.items() if not name.startswith(asked)}
    flags = [f"--nodes={count}", f"--ntasks={count}", "--ntasks-per-node=1", "--whole"]
    flags += ["--export=ALL", "--quiet", "--no-kill", "--kill-on-bad-exit=0", "--wait=0"]
    # Given SIGTERM, srun kills its step at once. So `setsid` takes it out of the job's family of processes.
    step = subprocess.Popen(
        ["setsid", "--fork", "srun", *flags, *command],
        env=variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    try:
        yield step
    finally:
        step.communicate()


@contextmanager
def _cluster(unless: Callable[[], bool]) -> Iterator[None]:
    """Other users share the network and the machines, so each job has a token and ports of its own."""
    host, count = socket.gethostname(), int(os.environ["SLURM_JOB_NUM_NODES"])
    ip = os.environ.get("VIAC_HEAD_IP") or socket.gethostbyname(host)
    if ip.startswith("127.") and count > 1:
        raise UserError(f"{host} resolves to {ip}, which other nodes cannot reach. Set VIAC_HEAD_IP.")
    with socket.create_server((ip, 0)) as free:
        port = free.getsockname()[1]
    os.environ.update(
        NO_REPORTS, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32), RAY_ADDRESS=f"{ip}:{port}"
    )
    flags = ["--head", f"--node-ip-address={ip}", f"--port={port}", "--include-dashboard=false"]
    flags += ["--num-cpus=0", "--num-gpus=0", "--memory=0", "--no-monitor"]
    with (
        _scratch() as scratch,
        _ray_node(scratch, flags, home_for_head(Path(scratch)) | NO_CLIENT_SERVER) as head,
    ):
        _wait_for_nodes(1, lambda: head.poll() is not None, unless)
        joining = [sys.executable, "-P", "-m", "viac_ray.cluster.slurm", _JOIN, host, str(os.getpid())]
        with on_every_node(joining) as step:
            # Packs are sized for the nodes that are there, so the sweep waits for all of them.
            _wait_for_nodes(1 + count, lambda: _is_readable(step.stdout), unless)
            yield


def _is_readable(stream: Any) -> bool:
    """Whether it has been written to, or closed."""
    return bool(select.select([stream], [], [], 0)[0])


def _wait_for_nodes(count: int, has_failed: Callable[[], bool], unless: Callable[[], bool]) -> None:
    address, deadline = os.environ["RAY_ADDRESS"], time.monotonic() + JOIN_SECONDS
    while not unless():
        with suppress(UserError):  # The head is still starting.
            if len(alive_nodes(address)) >= count:
                return
        if has_failed():
            raise UserError("Ray did not start on every node. The lines above say why.")
        if time.monotonic() > deadline:
            raise UserError(f"Not every node has joined Ray at {address}. Can they all reach it?")
        time.sleep(0.5)


@contextmanager
def _ray_node(
    scratch: str, flags: Sequence[str], variables: Mapping[str, str] = {}
) -> Iterator[subprocess.Popen]:
    """Slurm may send SIGTERM to all of a job's processes. Ray's block it, so that trials can checkpoint."""
    command = [
        "ray",
        "start",
        "--block",
        f"--temp-dir={scratch}",
        f"--object-store-memory={OBJECT_STORE_BYTES}",
    ]
    command += ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0", *flags]
    with tempfile.TemporaryFile("w+") as output:
        node = subprocess.Popen(
            command,
            env={**os.environ, **variables},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]),
        )
        try:
            yield node
        finally:
            if node.poll() is None:
                _kill_family(psutil.Process(node.pid))
                node.wait()
            else:
                output.seek(0)
                print(output.read(), file=sys.stderr, flush=True)


def _kill_family(parent: psutil.Process) -> None:
    for process in (parent, *parent.children(recursive=True)):
        with suppress(psutil.Error):
            process.kill()


def _scratch() -> tempfile.TemporaryDirectory[str]:
    """A folder whose path is short enough for Ray's sockets."""
    return tempfile.TemporaryDirectory(prefix="viac-", dir="/tmp", ignore_cleanup_errors=True)


def _memory_for_trials() -> int:
    if (memory := slurm_share().memory - RESERVED_BYTES) <= 0:
        raise UserError("The job has too little memory. Pass sbatch several GB for each node, as --mem=64G.")
    return memory


def _state_of(job: str) -> str:
    command = ["squeue", "--noheader", "--format=%T", f"--jobs={job}"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


if __name__ == "__main__":
    try:
        if sys.argv[1:2] == [_JOIN]:
            join(sys.argv[2], int(sys.argv[3]))
        else:
            sys.exit(run_job(sys.argv[1:]))
    except UserError as error:
        print(f"viac: {error}", file=sys.stderr)
        sys.exit(EXIT_REFUSED)
