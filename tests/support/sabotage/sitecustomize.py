"""With this folder on PYTHONPATH, a process can be killed halfway through writing a checkpoint."""

import os
import signal
from pathlib import Path

from viac_ray.storage.files import Folder

SWITCH, write = Path(os.environ["DIE_WHILE_CHECKPOINTING"]), Folder.write


def sabotaged(folder, name, data, **options):
    if name.startswith("state/") and SWITCH.exists():
        SWITCH.unlink()
        write(folder, name, data[: len(data) // 2])
        os.kill(os.getpid(), signal.SIGKILL)
    write(folder, name, data, **options)


Folder.write = sabotaged
