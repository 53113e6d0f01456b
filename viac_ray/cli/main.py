"""Puts the commands together, and turns a user's mistake into a message and exit code 2."""

import sys
from collections import Counter
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperCommand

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


class Command(TyperCommand):
    """A command that refuses a repeated option, of which Typer would silently keep the last value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count > 1 and not (
                option.multiple or getattr(option, "is_flag", False) or ctx.resilient_parsing
            ):
                raise UserError(f"{option.opts[0]} is given {count} times, but takes one value.")
        return super().parse_args(ctx, args)


app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"max_content_width": 110},
)
for name in COMMANDS:
    app.command(name, cls=Command)(getattr(import_module(f"viac_ray.cli.commands.{name}"), name))


@app.callback()
def viac() -> None:
    """Value Improved Actor Critic experiments: sweep with Ray Tune, watch in MLflow."""


def main() -> None:
    try:
        app(prog_name="viac")
    except (UserError, StorageError) as error:
        print(f"viac: {redact(str(error))}", file=sys.stderr)
        sys.exit(2)
