"""Calls the `viac` command in this process, for what needs no Ray."""

import sys
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from unittest.mock import patch

import pytest

from viac_ray.cli.main import main


def viac(*arguments, code=0):
    """Returns what it printed."""
    printed = StringIO()
    arguments = ["viac", *map(str, arguments)]
    with (
        patch.object(sys, "argv", arguments),
        patch.object(sys, "path", list(sys.path)),
        redirect_stdout(printed),
        redirect_stderr(printed),
        pytest.raises(SystemExit) as exited,
    ):
        main()
    assert (exited.value.code or 0) == code, printed.getvalue()
    return printed.getvalue()
