"""A private Ray that listens on loopback alone and contacts nothing."""

import os
import secrets
import site
import tempfile
from collections.abc import Mapping
from pathlib import Path

from viac_ray import ray_internals
from viac_ray.cluster.hardware import Node, this_machine

OBJECT_STORE_BYTES = 80 * 2**20  # This is Ray's minimum, since trials send only small results.
NO_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9"}
_LONGEST_TEMP_PATH = 32  # Ray adds up to 70 bytes for its sockets, whose paths may have 103 on macOS.
_PRIVATE = NO_REPORTS | {
    "REPORTER_UPDATE_INTERVAL_MS": "600000",  # Nothing shows its figures.
    "RAY_LOG_MONITOR_MANY_FILES_THRESHOLD": "0",  # Ray looks for new logs twice a second, not ten times.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Otherwise Ray turns 127.0.0.1 into the LAN address.
}


def home_for_head(folder: Path) -> dict[str, str]:
    """Ray's head asks cloud metadata addresses where it is, unless its HOME has a cluster config."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    return {"HOME": str(folder), "PYTHONUSERBASE": site.getuserbase()}


def start_local_ray(node: Node | None = None, env_vars: Mapping[str, str] = {}) -> None:
    """Starts a private Ray, in place of `ray.init()`. `env_vars` are set in Ray's workers."""
    os.environ.update(_PRIVATE)
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    if len(os.fsencode(os.environ.get("TMPDIR", ""))) > _LONGEST_TEMP_PATH:
        os.environ.setdefault("RAY_TMPDIR", "/tmp")
    node = node or this_machine()
    real_home = str(Path.home())
    # This HOME must last as long as the head, and a killed process cannot clean up, so there is one per user.
    home = Path(tempfile.gettempdir()) / f"viac-ray-home-{os.getuid()}"
    home.mkdir(mode=0o700, exist_ok=True)
    if home.lstat().st_uid != os.getuid():
        home = Path(tempfile.mkdtemp(prefix="viac-ray-home-"))
    os.environ.update(home_for_head(home))
    try:
        ray_internals.init_on_loopback(
            address="local",
            num_cpus=node.cpus,
            num_gpus=node.gpus,
            memory=node.memory,
            object_store_memory=OBJECT_STORE_BYTES,
            include_dashboard=False,
            runtime_env={"env_vars": {"HOME": real_home, **env_vars}},
        )
    finally:
        os.environ["HOME"] = real_home
