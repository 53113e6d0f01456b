"""A real MLflow server that asks for a password."""

import configparser
import secrets
import sys
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from types import SimpleNamespace

from clusters import Machine
from sweeps import free_port


@contextmanager
def protected_mlflow(
    folder, backend="sqlite:///server.db", host="127.0.0.1", prefix=(), flags=(), variables=()
):
    """Yields its `uri`, its `server`, and the `variables` by which a client signs in as its administrator.

    `prefix` goes before the command, as `ip netns exec NAME` would. `flags` and `variables` are the
    server's. Unless `flags` say otherwise, it takes uploads itself and keeps them in `folder`.
    """
    (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
    port, password = free_port(), f"p@ss/{secrets.token_hex(8)}"
    config = configparser.ConfigParser()
    config.read_string(files("mlflow").joinpath("server/auth/basic_auth.ini").read_text())
    # Without the cache, every request waits for a slow password hash.
    config["mlflow"].update(admin_password=password, auth_cache_ttl_seconds="3600")
    with (folder / "auth.ini").open("w") as file:
        config.write(file)
    own = {
        "MLFLOW_AUTH_CONFIG_PATH": str(folder / "auth.ini"),
        "MLFLOW_BACKEND_STORE_URI": backend,
        "MLFLOW_FLASK_SERVER_SECRET_KEY": secrets.token_hex(16),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    command = [*prefix, sys.executable, "-m", "mlflow", "server", "--app-name=basic-auth", "--workers=1"]
    command += [f"--host={host}", f"--port={port}", f"--allowed-hosts={host}:{port}", *flags]
    with Machine(folder, command, own | dict(variables)) as server:
        # The log is watched, as this process may have no route to the server's address.
        server.wait_for(lambda: "Uvicorn running on" in server.log.read_text())
        server.wait_for(lambda: "Application startup complete" in server.log.read_text())
        signing_in = {"MLFLOW_TRACKING_USERNAME": "admin", "MLFLOW_TRACKING_PASSWORD": password}
        yield SimpleNamespace(uri=f"http://{host}:{port}", server=server, variables=signing_in)
