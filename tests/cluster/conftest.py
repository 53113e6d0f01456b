"""The servers. `.ci/install-cluster-tools` installs them."""

import json
import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import boto3
import botocore.exceptions
import pytest
from botocore.config import Config
from clusters import Machine
from sweeps import answers, free_port

ROOT = Path(__file__).parents[2]
os.environ["PATH"] += f"{os.pathsep}{ROOT / '.venv-tools/bin'}"
WEED = shutil.which("weed") or "weed"


@pytest.fixture(scope="session")
def compose():
    """Reads the compose files, as docker-compose resolves them with these variables."""

    def read(*overlays, **variables):
        files = [f"--file={ROOT / 'docker' / name}" for name in ("compose.yaml", *overlays)]
        done = subprocess.run(
            ["docker-compose", "--env-file=/dev/null", *files, "config", "--format=json"],
            env={"PATH": os.environ["PATH"]} | variables,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise ValueError(done.stderr)
        return json.loads(done.stdout)["services"]

    return read


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """SeaweedFS with an empty bucket `sweeps`. This process is given its variables too."""
    folder, ports = tmp_path_factory.mktemp("s3"), {}
    for part in ("master", "volume", "filer", "s3"):
        ports |= {f"{part}.port": free_port(), f"{part}.port.grpc": free_port()}
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_ACCESS_KEY_ID": "tester",
        "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    command = [WEED, "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1"]
    command += [f"-dir={folder}", "-master.telemetry=false", "-s3.port.iceberg=0", "-volume.max=100"]
    command += ["-master.volumeSizeLimitMB=64", *(f"-{flag}={port}" for flag, port in ports.items())]
    with Machine(folder, command, variables) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        client = boto3.Session().client("s3", config=Config(retries={"max_attempts": 0}))

        def ready():
            with suppress(botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
                if not client.list_buckets()["Buckets"]:
                    client.create_bucket(Bucket="sweeps")
                client.put_object(Bucket="sweeps", Key="ready", Body=b"x" * 10_000)
                return client.delete_object(Bucket="sweeps", Key="ready")

        server.wait_for(ready)
        # Its first conditional write waits some 20 s for its lock service, most of a request's time limit.
        client.put_object(Bucket="sweeps", Key="locks", Body=b"x", IfNoneMatch="*")
        client.delete_object(Bucket="sweeps", Key="locks")
        yield SimpleNamespace(variables=variables, client=client, server=server)


@pytest.fixture(scope="session")
def postgres():
    """With the compose file's database and user, and a password that it insists on."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    # PostgreSQL refuses to run as root.
    become = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"] if os.getuid() == 0 else []
    port, password = str(free_port()), f"p@ss/{secrets.token_hex(8)}"
    client = {"PGHOST": "127.0.0.1", "PGPORT": port, "PGUSER": "mlflow", "PGPASSWORD": password}
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder, "password").write_text(password)
        if become:
            shutil.chown(folder, "postgres")
        setup = [
            "--pgdata=data",
            "--username=mlflow",
            "--pwfile=password",
            "--auth=scram-sha-256",
            "--no-sync",
        ]
        subprocess.run(
            [*become, programs / "initdb", *setup], cwd=folder, check=True, stdout=subprocess.DEVNULL
        )
        flags = ["-D", "data", "-h", "127.0.0.1", "-p", port, "-k", folder]
        with Machine(folder, [*become, programs / "postgres", *flags]) as server:
            create = [programs / "createdb", "mlflow"]
            server.wait_for(lambda: subprocess.run(create, env=client).returncode == 0)
            yield SimpleNamespace(client=client, password=password, server=server)


@pytest.fixture(scope="session")
def mlflow(tmp_path_factory, compose, postgres):
    """Started with the compose file's command and variables. Only where things are is overridden."""
    folder, port = tmp_path_factory.mktemp("mlflow"), free_port()
    given = {"POSTGRES_PASSWORD": postgres.password, "RAY_AUTH_TOKEN": "t", "VIAC_STORAGE": "/runs"}
    service = compose(MLFLOW_PORT=str(port), **given)["mlflow"]
    here = ["--host=127.0.0.1", f"--port={port}", f"--artifacts-destination={folder / 'artifacts'}"]
    variables = service["environment"] | {key: postgres.client[key] for key in ("PGHOST", "PGPORT")}
    uri = f"http://127.0.0.1:{port}"
    with Machine(folder, [*service["command"], *here], variables) as server:
        server.wait_for(lambda: answers(f"{uri}/health"))
        # The same server by a name that it does not allow.
        yield SimpleNamespace(uri=uri, other_name=f"http://127.1:{port}", service=service, server=server)
