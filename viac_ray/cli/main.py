"""Puts the commands together, and turns an error into a message and an exit code."""

import sys
from collections import Counter
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

import viac_ray
from viac_ray.cli.commands import doctor, gpi, launching, merging, results, tracking, watching
from viac_ray.errors import EXIT_REFUSED, EXIT_STOPPED, Interrupted, StorageError, UserError
from viac_ray.redact import redact

COMMANDS = (
    *(launching.init, launching.sweep, launching.resume, launching.stop),
    *(watching.status, watching.logs, tracking.ui, tracking.sync),
    *(results.report, results.export, results.eval, results.prune, results.delete, merging.merge),
    *(doctor.doctor, gpi.gpi),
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
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"max_content_width": 110},
)
for command in COMMANDS:
    app.command(cls=Command)(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"viac {viac_ray.__version__}")
        raise typer.Exit


@app.callback()
def viac(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version, and exit."),
    ] = False,
) -> None:
    """Value Improved Actor Critic experiments: sweep with Ray Tune, watch in MLflow."""


def main() -> None:
    try:
        app(prog_name="viac")
    except (UserError, StorageError, Interrupted) as error:
        print(f"viac: {redact(str(error))}", file=sys.stderr)
        sys.exit(EXIT_STOPPED if isinstance(error, Interrupted) else EXIT_REFUSED)
