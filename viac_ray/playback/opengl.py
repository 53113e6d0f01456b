"""Finds an OpenGL that works without a display. MuJoCo reads the choice once, when it is imported."""

import os
import subprocess
import sys

HEADLESS = ("egl", "osmesa")
ADVICE = (
    "Filming MuJoCo needs EGL or OSMesa. On Debian or Ubuntu: `apt install libosmesa6` (or `libegl1`, with a "
    "GPU). If MUJOCO_GL is set, it must name one that works."
)
_PROBE = "import mujoco; mujoco.Renderer(mujoco.MjModel.from_xml_string('<mujoco/>'), 8, 8).close()"


def choose_opengl() -> bool:
    """Sets MUJOCO_GL, and says whether MuJoCo can draw. The user's own choice is the only one tried."""
    chosen = os.environ.get("MUJOCO_GL", "disable")
    usual = ("glfw",) if sys.platform == "darwin" else HEADLESS
    working = next(filter(_works, usual if chosen in ("", "disable") else [chosen]), None)
    os.environ["MUJOCO_GL"] = working or "disable"
    return working is not None


def _works(backend: str) -> bool:
    """In a process of its own: PyOpenGL binds to one platform for good, and a bad driver can crash."""
    environment = os.environ | {"MUJOCO_GL": backend}
    return not subprocess.run(
        [sys.executable, "-P", "-c", _PROBE], env=environment, capture_output=True
    ).returncode
