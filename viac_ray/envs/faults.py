"""What went wrong in an environment, and where."""

import re
import site
import sys
import sysconfig
import traceback
from dataclasses import dataclass
from pathlib import Path

from viac_ray.errors import UserError, one_line

LIBRARIES = tuple(
    f"{folder}/"
    for folder in (
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
        Path(__file__).parents[1],
    )
)
# Python's tracebacks put a comma before "in", and the stacks that faulthandler prints do not.
_FRAME = re.compile(r'File "([^"<]+)", line (\d+),? in (\S+)')


@dataclass(frozen=True)
class Fault:
    cause: str
    traceback: str = ""

    @classmethod
    def of(cls, error: BaseException) -> "Fault":
        trace = "".join(traceback.format_exception(error))
        if isinstance(error, UserError):
            return cls(str(error), trace)
        if isinstance(error, SystemExit):
            return cls(f"the environment called sys.exit({error.code!r})", trace).located()
        return cls(one_line(error), trace) if str(error) else cls(one_line(error), trace).located()

    def located(self) -> "Fault":
        """The same fault, with the innermost line of the user's own code named in its cause."""
        frames = _FRAME.findall(self.traceback)
        if "most recent call first" not in self.traceback:
            frames.reverse()
        ours = LIBRARIES[-1]
        frames = [each for each in frames if not is_library(each[0])] or [
            each for each in frames if not each[0].startswith(ours)
        ]
        where = " at {}, line {}, in {}".format(*frames[0]) if frames else ""
        return self if self.cause.endswith(where) else Fault(self.cause + where, self.traceback)


class Faulted(Exception):
    """An environment raised, exited, crashed or hung."""

    def __init__(self, fault: Fault, kind: type[BaseException] | None = None) -> None:
        super().__init__(fault, kind)
        self.fault = fault
        self.kind = kind  # If it raised, the built-in class of its exception, or UserError.

    @classmethod
    def of(cls, error: BaseException) -> "Faulted":
        kind = next(
            each for each in type(error).__mro__ if each is UserError or each.__module__ == "builtins"
        )
        return cls(Fault.of(error), kind)


def is_library(path: str) -> bool:
    """Whether a file belongs to Python, an installed package or viac-ray, rather than to the user."""
    return path.startswith(LIBRARIES)


def is_physics_error(error: BaseException) -> bool:
    control = sys.modules.get("dm_control.rl.control")
    return control is not None and isinstance(error, control.PhysicsError)
