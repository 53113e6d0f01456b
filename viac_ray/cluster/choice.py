"""Which Ray a sweep's trials run on: a private one, the caller's own, or a cluster at an address."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

from viac_ray.cluster.hardware import Node
from viac_ray.cluster.local import LocalCluster
from viac_ray.cluster.node_checks import Expected
from viac_ray.cluster.workplace import Workplace
from viac_ray.errors import UserError
from viac_ray.provenance.user_code import Found
from viac_ray.runs import Run


class Cluster(Protocol):
    versions: dict[str, str]  # A node must have these, even one that joins after the preflight.
    workplace: Workplace | None  # It is None if trials work in a copy that Ray sends them.

    def nodes(self) -> list[Node]:
        """The hardware to plan for. It is asked before Ray starts, and again before each pack is formed."""

    def examine(self, expected: Expected) -> dict[str, str | None]:
        """By check, what would keep some node from running trials, if anything."""

    def running(self, log: Callable[[str], None]) -> AbstractContextManager[None]:
        """Ray runs while the context lasts. Unless it is the caller's, what it says goes to `log`."""


def address_or_default(address: str | None) -> str | None:
    """None stands for the Ray that this process has started, or else a private one."""
    return address or (None if _is_running() else os.environ.get("RAY_ADDRESS") or None)


@contextmanager
def open_cluster(
    address: str | None, runs: Sequence[Run] = (), code: Mapping[str, Found] = {}
) -> Iterator[Cluster]:
    """A cluster at an address is connected at once, since a plan depends on its nodes."""
    if _is_running():
        from viac_ray.cluster.remote import RunningCluster

        if address:
            raise UserError(f"This process has started a Ray already. Leave out the address {address}.")
        yield RunningCluster(Workplace.here())
    elif address in (None, "local"):
        yield LocalCluster()
    else:
        from viac_ray.cluster.remote import connected

        with connected(str(address), runs, code) as cluster:
            yield cluster


def _is_running() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()
