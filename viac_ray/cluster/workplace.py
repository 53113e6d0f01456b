"""The folder and the import path that trials share with their driver."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from viac_ray.provenance.folders import make_importable


class Workplace(NamedTuple):
    folder: str
    path: list[str]

    @classmethod
    def here(cls) -> "Workplace":
        return cls(str(Path.cwd()), [str(Path(each).absolute()) for each in sys.path])

    def enter(self) -> None:
        with suppress(OSError):  # A node that lacks the folder runs the launch's stored copy.
            os.chdir(self.folder)
        make_importable(self.path)
