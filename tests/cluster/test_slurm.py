"""deploy/slurm.sbatch on a real Slurm of three separate hosts."""

import os
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
from clusters import Machine, is_launched
from network import network
from sweeps import User, points, undisturbed, wait_until

SCRIPT = Path(__file__).parents[2] / "deploy/slurm.sbatch"
NODES = ["n1", "n2", "n3"]
# linuxproc sends a signal to every process of a job, where cgroups would spare some.
CONFIG = """
ClusterName=test
SlurmctldHost=n1
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=5
SlurmUser=root
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
StateSaveLocation={folder}
SlurmdSpoolDir=/tmp/spool
SlurmctldPidFile=/tmp/slurmctld.pid
SlurmdPidFile=/tmp/slurmd.pid
NodeName=n[1-3] CPUs=4 RealMemory=16000 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES
PartitionName=graceful Nodes=ALL GraceTime=600
PartitionName=urgent Nodes=ALL PriorityTier=2
"""
SHOW_SHARES = """
import sys
from viac_ray.cluster.slurm import on_every_node

show = "import sys; from viac_ray.cluster.hardware import *; print(slurm_share(), file=sys.stderr)"
with on_every_node([sys.executable, "-c", show]):
    pass
"""


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    if os.getuid() != 0:
        pytest.skip("Slurm's daemons and the hosts need root")
    folder = tmp_path_factory.mktemp("slurm")
    (folder / "slurm.conf").write_text(CONFIG.format(folder=folder))
    (folder / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
    with network(NODES, shared=folder) as hosts, ExitStack() as stack:
        first = hosts["n1"]
        variables = first.variables | {"SLURM_CONF": str(folder / "slurm.conf")}
        variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"  # `ray start --address` insists.
        controller = stack.enter_context(Machine(folder, first.inside(["slurmctld", "-D"]), variables))
        for name, host in hosts.items():
            stack.enter_context(Machine(folder / name, host.inside(["slurmd", "-D"]), variables))

        def call(*command, cwd="/"):
            done = subprocess.run(first.inside(command, cwd), env=controller.environment, capture_output=True)
            return (done.stdout + done.stderr).decode().strip()

        controller.wait_for(lambda: set(call("sinfo", "--noheader", "--format=%T").split()) == {"idle"})
        yield SimpleNamespace(call=call, folder=folder)


class Job:
    def __init__(self, slurm, folder, *options, script=SCRIPT):
        self._call, self._folder = slurm.call, folder
        brake = f"--export=ALL,BRAKE={folder / 'brake'}"
        self.id = slurm.call("sbatch", "--parsable", brake, *options, script, "s.yaml", cwd=folder)
        assert self.id.isdecimal(), self.id

    def record(self):
        return self._call("scontrol", "show", "job", self.id)

    def log(self):
        file = self._folder / f"viac-{self.id}.log"
        return file.read_text() if file.exists() else ""

    def has_ended(self):
        return not self._call("squeue", "--noheader", f"--jobs={self.id}")

    def wait_for(self, condition):
        wait_until(lambda: condition() or self.has_ended(), seconds=600)
        assert condition(), self.log()


def braked_user(folder, seeds):
    settings = {"steps": 1500, "eval_episodes": 0, "checkpoint_seconds": 600, "eval_every": 500}
    user = User(folder, env="braked:Braked-v0", seeds=seeds, **settings)
    (folder / "brake").touch()
    return user


def hosts_training(user):
    standings = user.standings() if is_launched(user) else []
    return sorted(each.commit.host for each in standings if each.commit.state == "running")


def test_a_sweep_on_three_nodes_is_requeued_twice_and_loses_nothing(slurm):
    with braked_user(slurm.folder / "my sweeps", seeds=3) as user:
        job = Job(slurm, user.folder, "--nodes=3", "--cpus-per-task=1", "--mem=6G")

        def checkpoints_after(*command):
            """Only a stop checkpoints here, so a run gains one only if its trial outlives the signal."""
            job.wait_for(lambda: hosts_training(user) == NODES)
            slurm.call(*command)
            job.wait_for(lambda: "JobState=PENDING" in job.record())
            assert {each.commit.state for each in user.standings()} == {"stopped"}, job.log()
            return [len(each.commit.checkpoints) for each in user.standings()]

        # The script asks for this signal ahead of its time limit.
        assert checkpoints_after("scancel", "--batch", "--signal=USR1", job.id) == [1] * 3, job.log()
        assert "is requeued" in job.log()
        # A preemption without grace time ends a job in this way.
        assert checkpoints_after("scontrol", "requeue", job.id) == [2] * 3, job.log()
        (user.folder / "brake").unlink()
        job.wait_for(job.has_ended)

        assert "JobState=COMPLETED" in job.record() and "ExitCode=0:0" in job.record(), job.log()
        last = job.log().rpartition("To do")[2]
        assert "3 finished" in last and not re.search("(?i)error:|srun|warn|traceback", last), last
        assert [(run["state"], run["attempts"]) for run in user.status()] == [("finished", 1)] * 3
        assert points(user.export()) == undisturbed(user.sweep.last_launch().runs) != []


def test_a_search_ends_well_though_it_cuts_runs(slurm):
    sweep = {"actor_lr": [1e-6, 0.01], "seeds": 2, "steps": 150, "search": {"confirm_seeds": 0}}
    with User(slurm.folder / "search", **sweep, critic_lr=0.01, resources={"runs_per_trial": 4}) as user:
        job = Job(slurm, user.folder, "--nodes=1", "--cpus-per-task=1", "--mem=6G")
        job.wait_for(job.has_ended)
        assert "ExitCode=0:0" in job.record() and "2 cut, 2 finished" in job.log(), job.log()


def test_two_jobs_share_a_node_and_one_is_cancelled_and_one_preempted(slurm):
    with braked_user(slurm.folder / "one", seeds=1) as one, braked_user(slurm.folder / "two", seeds=1) as two:
        options = ["--nodes=1", "--nodelist=n2", "--cpus-per-task=1", "--mem=6G", "--partition=graceful"]
        cancelled, preempted = Job(slurm, one.folder, *options), Job(slurm, two.folder, *options)
        cancelled.wait_for(lambda: hosts_training(one))
        preempted.wait_for(lambda: hosts_training(two))

        slurm.call("scancel", cancelled.id)
        cancelled.wait_for(cancelled.has_ended)
        assert "JobState=CANCELLED" in cancelled.record()

        urgent = ["--partition=urgent", "--nodelist=n2", "--mem=15G", "--output=/dev/null", "--wrap=true"]
        slurm.call("sbatch", *urgent)
        preempted.wait_for(lambda: "Restarts=1" in preempted.record())
        slurm.call("scancel", preempted.id)
        preempted.wait_for(preempted.has_ended)
        for user, job in ((one, cancelled), (two, preempted)):
            [standing] = user.standings()
            assert standing.commit.state == "stopped" and standing.commit.checkpoints, job.log()


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ("--gpus=4", [(2, 2)] * 2),
        ("--gpus=3", [(2, 1), (2, 2)]),
        ("--gpus-per-node=1", [(2, 1)] * 2),
        ("--gres=gpu:2", [(2, 2)] * 2),
        ("--gpus-per-task=2", [(2, 2)] * 2),
        ("--gpus-per-socket=1 --sockets-per-node=1 --cpus-per-task=1", [(1, 1)] * 2),
        ("--gpus-per-node=2 --ntasks-per-node=2", [(4, 2)] * 2),
        ("--gpus-per-node=2 --exclusive", [(4, 2)] * 2),
    ],
)
def test_each_node_offers_what_the_job_asked_for(slurm, options, shares):
    """The shares are cores and GPUs. The script is the real one, up to its last line."""
    script = slurm.folder / "shares.sbatch"
    script.write_text(f"{SCRIPT.read_text().rpartition('exec ')[0]}python - <<'END'{SHOW_SHARES}END\n")
    job = Job(slurm, slurm.folder, "--cpus-per-task=2", "--mem=6G", *options.split(), script=script)
    job.wait_for(job.has_ended)
    expected = [f"Node(cpus={c}, memory={6 * 2**30}, gpus={g}, gpu_memory=0)" for c, g in shares]
    assert sorted(job.log().splitlines()) == expected


@pytest.mark.parametrize("option", ["--mem-per-cpu=2G", "--mem-per-gpu=4G", "--cpus-per-gpu=2"])
def test_sbatch_itself_refuses_what_contradicts_the_script(slurm, option):
    assert "mutually exclusive" in slurm.call("sbatch", "--gpus=2", option, SCRIPT, "s.yaml")


@pytest.mark.parametrize(
    ("options", "cause"),
    [("--mem=1G", "too little memory"), ("--mem=6G --gpus-per-task=1 --ntasks-per-node=2", "lie idle")],
)
def test_a_job_that_cannot_work_ends_at_once(slurm, options, cause):
    job = Job(slurm, slurm.folder, "--cpus-per-task=1", *options.split())
    job.wait_for(job.has_ended)
    assert "Restarts=0" in job.record() and "ExitCode=2:0" in job.record()
    [said] = job.log().splitlines()
    assert said.startswith("viac: ") and cause in said
