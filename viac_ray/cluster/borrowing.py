"""Using Ray in the caller's process, and leaving that process as it was."""

import logging
import os
import sysconfig
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import chdir, contextmanager
from pathlib import Path
from unittest.mock import patch

from viac_ray.ray_internals import leaving_signals_alone

# Trials keep the user's working folder, and the threads of one trial must not crowd the others.
WORKER_VARIABLES = {"RAY_CHDIR_TO_TRIAL_DIR": "0", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


@contextmanager
def starting_ray() -> Iterator[None]:
    """Ray puts its starting folder first on its workers' path, where a user's random.py would break them."""
    given = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    path = os.pathsep.join(str(Path(each).absolute()) for each in given)
    with leaving_signals_alone(), variables({"PYTHONPATH": path}), chdir(sysconfig.get_path("stdlib")):
        yield


@contextmanager
def variables(values: Mapping[str, str]) -> Iterator[None]:
    """Sets these environment variables for a while. Changes to any others stay."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None) if value is None else os.environ.update({name: value})


@contextmanager
def quietly() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


@contextmanager
def logging_to(logger: str, write: Callable[[str], None]) -> Iterator[None]:
    """The errors of a logger, and of those beneath it, go to `write`. Its other records go nowhere."""
    handler = logging.Handler(logging.ERROR)
    handler.emit = lambda record: write(handler.format(record))  # type: ignore[method-assign]
    with patch.multiple(logging.getLogger(logger), handlers=[handler], propagate=False):
        yield
