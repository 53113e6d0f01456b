"""Reaching a running Ray cluster, or saying within seconds why not."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from viac_ray import ray_internals
from viac_ray.errors import UserError, one_line

SECONDS = 5
_FORMS = "Write http://HOST:8265 (Ray's dashboard) or, on one of the cluster's nodes, HOST:6379 or auto."


def is_dashboard(address: str) -> bool:
    """Whether this is the address of Ray's dashboard, and not of its head."""
    return address.startswith(("http://", "https://"))


def connect(address: str, runtime_env: dict[str, Any]) -> None:
    """Makes this process a driver of the cluster."""
    import ray

    ray.init(_head_address(address), runtime_env=runtime_env, logging_level=logging.ERROR)


def jobs_client(address: str) -> Any:
    """A client of the cluster's Jobs API."""
    from ray.job_submission import JobSubmissionClient

    if is_dashboard(address):
        _knock(address)
    else:
        address = _head_address(address)
    logging.getLogger("ray").setLevel(logging.ERROR)
    logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.ERROR)
    os.environ["RAY_API_SERVER_ADDRESS"] = address  # Ray prefers its variables to its argument.
    with _explained(f"{address} offers no Jobs API", f"Is Ray's dashboard on? {_FORMS}"):
        return JobSubmissionClient(address)


def alive_nodes(address: str) -> list[Any]:
    """The cluster's nodes. A wrong address or token is a UserError within seconds."""
    _knock(address)
    with _explained(f"{address} is not a Ray head", _FORMS):
        return ray_internals.ask_for_alive_nodes(address, SECONDS)


def _head_address(address: str) -> str:
    if address == "auto":
        with _explained("Ray is not running on this machine", _FORMS):
            address = ray_internals.local_head_address()
    if not any(Path(node.raylet_socket_name).exists() for node in alive_nodes(address)):
        raise UserError(f"This machine is not a node of the cluster at {address}. {_FORMS}")
    return address


def _knock(address: str) -> None:
    try:
        parts = urlsplit(address if is_dashboard(address) else f"//{address}")
        host, port = parts.hostname, parts.port or {"http": 80, "https": 443}.get(parts.scheme)
    except ValueError:
        host = port = None
    if not (host and port):
        raise UserError(f"`--address` is {address!r}. {_FORMS}")
    try:
        socket.create_connection((host, port), SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise UserError(
            f"Nothing answers at {address} ({one_line(error)}).\n"
            "Start the cluster, or forward its port with `ray dashboard cluster.yaml` or `ssh -L`."
        ) from None


@contextmanager
def _explained(cause: str, fix: str) -> Iterator[None]:
    from grpc import RpcError, StatusCode
    from ray.exceptions import AuthenticationError

    try:
        yield
    except Exception as error:  # Whatever answers at a wrong address decides what Ray raises.
        status = error.code() if isinstance(error, RpcError) else None
        if isinstance(error, AuthenticationError) or status == StatusCode.UNAUTHENTICATED:
            raise UserError(
                "Ray's token is missing or wrong. Run `ray get-auth-token` on the head node, and put what it "
                "prints in RAY_AUTH_TOKEN or ~/.ray/auth_token here.\n"
                "For a cluster without authentication, set RAY_AUTH_MODE=disabled."
            ) from None
        raise UserError(f"{cause} ({status.name if status else one_line(error)}).\n{fix}") from None
