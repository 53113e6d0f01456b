"""Puts the commands together, and turns a user's mistake into a message and exit code 2."""

import sys
from importlib import import_module

import typer

from viac_ray.errors import StorageError, UserError
from viac_ray.redact import redact

# Each is the function of that name in the module of that name.
COMMANDS = (
    "init",
    "sweep",
    "resume",
    "status",
    "stop",
    "logs",
    "ui",
    "sync",
    "export",
    "prune",
    "doctor",
    "report",
    "eval",
    "gpi",
)

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"max_content_width": 110},
)
for name in COMMANDS:
    app.command(name)(getattr(import_module(f"viac_ray.cli.commands.{name}"), name))


@app.callback()
def viac() -> None:
    """Value Improved Actor Critic experiments: sweep with Ray Tune, watch in MLflow."""


def main() -> None:
    try:
        app(prog_name="viac")
    except (UserError, StorageError) as error:
        print(f"viac: {redact(str(error))}", file=sys.stderr)
        sys.exit(2)
