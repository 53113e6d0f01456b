"""`viac report`: a sweep's verdict, figures and tables."""

from pathlib import Path
from typing import Annotated

import typer

from viac_ray.cli.commands.options import Storage
from viac_ray.errors import UserError
from viac_ray.report.options import Band, Options, XAxis


def report(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="One or more sweeps.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Folder for the report; created if missing.")],
    at_step: Annotated[
        str | None,
        typer.Option(
            metavar="STEP", help="Compare here, as 500k.", show_default="each task's last common step"
        ),
    ] = None,
    baseline: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE",
            help="Compare with this setting. May be repeated.",
            show_default="operator=none, else expectile=0.5",
        ),
    ] = None,
    band: Annotated[Band, typer.Option(help="One or two standard errors, or a 95% bootstrap.")] = "se",
    x: Annotated[XAxis, typer.Option("--x", help="The curves' horizontal axis.")] = "steps",
    smooth: Annotated[
        int | None,
        typer.Option(min=1, help="Evaluations in the curves' running mean.", show_default="1 in 60 of them"),
    ] = None,
    metric: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="Draw this metric too. May be repeated.")
    ] = None,
    storage: Storage = None,
) -> None:
    """Write index.html with a verdict, and the paper's figures and tables. The sweeps may be unfinished."""
    from viac_ray.report.compare.sources import read_sources
    from viac_ray.storage.sweep_folder import SweepFolder

    options = Options(_read_step(at_step), tuple(baseline or ()), band, x, smooth, tuple(metric or ()))
    if out.exists() and not out.is_dir():
        raise UserError(f"--out {out} is a file. Give a folder.")
    sources = read_sources([SweepFolder.existing(name, storage) for name in names])

    from viac_ray.report.build import build_report
    from viac_ray.report.files import write_report

    built = build_report(sources, options)
    try:
        page = write_report(built, out)
    except OSError as error:
        raise UserError(f"Cannot write the report to --out {out}: {error}") from error
    print(built.headline, *(f"Note: {caution}" for caution in built.cautions), f"Wrote {page}", sep="\n")


def _read_step(text: str | None) -> int | None:
    from pydantic import TypeAdapter, ValidationError

    from viac_ray.settings import PositiveCount

    try:
        return TypeAdapter(PositiveCount | None).validate_python(text)
    except ValidationError:
        raise UserError(f"--at-step is {text!r}, but must be a step such as 500k, 3M or 20000.") from None
