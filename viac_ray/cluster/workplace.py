"""The folder and the import path that trials on this machine share with their driver."""

import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import chdir, contextmanager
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
        os.chdir(self.folder)
        make_importable(self.path)


@contextmanager
def outside_the_users_folder() -> Iterator[None]:
    """Ray puts its starting folder first on its workers' path, where a random.py would break them."""
    given = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    path = os.pathsep.join(str(Path(each).absolute()) for each in given)
    with chdir(sysconfig.get_path("stdlib")):
        os.environ["PYTHONPATH"] = path
        yield
