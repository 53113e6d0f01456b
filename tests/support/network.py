"""Separate hosts on one machine: namespaces on a bridge that has no route out. Making them needs root."""

import os
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from sweeps import wait_until

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Host:
    """It has its own address, hostname, home and /tmp. The process `pid` holds its namespaces."""

    name: str
    ip: str | None
    pid: int

    @property
    def variables(self):
        return {"HOME": f"/tmp/home-{self.name}", "TMPDIR": "/tmp"}

    def inside(self, command, cwd="/"):
        """A command that runs this one on the host."""
        enter = ["nsenter", f"--target={self.pid}", "--net", "--uts", "--mount"]
        return [*enter, "env", f"--chdir={cwd}", *map(str, command)]

    def shell(self, script):
        return subprocess.run(self.inside(["sh", "-ec", script]), check=True, stdout=subprocess.PIPE).stdout

    @contextmanager
    def cut_off(self):
        """Every packet to or from another host is dropped, as when a cable is pulled."""
        chains = (
            f"chain {hook} {{ type filter hook {hook} priority 0; {device} eth0 drop; }};"
            for hook, device in (("input", "iifname"), ("output", "oifname"))
        )
        self.shell(f"nft 'table inet cut {{ {' '.join(chains)} }}'")
        try:
            yield
        finally:
            self.shell("nft delete table inet cut")


@contextmanager
def network(names, shared):
    """Yields the hosts by name. Of this machine's /tmp, they see only the repository and `shared`."""
    with ExitStack() as stack:

        def namespaces():
            # They last until the input of this `cat` closes, even if the tests are killed.
            command = ["unshare", "--net", "--uts", "--mount", "cat"]
            holder = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE))
            wait_until(lambda: Path(f"/proc/{holder.pid}/comm").read_text() == "cat\n")
            return holder.pid

        disks = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        switch = Host("switch", None, namespaces())
        switch.shell("ip link add bridge0 type bridge; ip link set bridge0 up")
        hosts = {name: Host(name, f"10.77.0.{i}", namespaces()) for i, name in enumerate(names, 1)}
        lines = ["127.0.0.1 localhost", *(f"{host.ip} {host.name}" for host in hosts.values())]
        (disks / "hosts").write_text("\n".join(lines) + "\n")
        for name, host in hosts.items():
            switch.shell(
                f"ip link add to-{name} type veth peer name eth0 netns {host.pid};"
                f"ip link set to-{name} master bridge0 up"
            )
            host.shell(f"ip link set lo up; ip address add {host.ip}/24 dev eth0; ip link set eth0 up")
            _give_own_files(host, disks, [ROOT, shared])
            assert [line.split()[0] for line in host.shell("ip route").splitlines()] == [b"10.77.0.0/24"]
        yield hosts


def _give_own_files(host, disks, shared):
    own = disks / host.name
    (home := own / os.path.relpath(host.variables["HOME"], "/tmp")).mkdir(parents=True)
    own.chmod(0o1777)
    # With this file in its HOME, a Ray head asks no cloud metadata address where it is.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    host.shell(f"hostname {host.name}; mount -t tmpfs none /dev/shm")
    host.shell(f"mount --bind {disks}/hosts /etc/hosts; mount --bind /dev/null /etc/resolv.conf")
    for path in (Path(each).resolve() for each in shared):
        if path.is_relative_to("/tmp"):
            (place := own / path.relative_to("/tmp")).mkdir(parents=True)
            host.shell(f"mount --bind '{path}' '{place}'")
    host.shell(f"mount --rbind {own} /tmp")
