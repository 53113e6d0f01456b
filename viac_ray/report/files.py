"""Writes a report's folder: the page, each figure as PNG and PDF, and each table as CSV and LaTeX."""

import base64
import re
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

import jinja2
import pandas as pd

from viac_ray.errors import UserError
from viac_ray.report.build import Report, build_report
from viac_ray.report.compare.sources import read_sources
from viac_ray.report.options import Options
from viac_ray.report.tables.table import DAGGER, NOTHING, Listing, Table
from viac_ray.storage.export import write_csv
from viac_ray.storage.sweep_folder import SweepFolder

PAGE = "index.html"
_OUR_LINK = re.compile(r'<a download href="((?:figures|tables|sweeps)/\w+\.(?:png|pdf|csv|tex|yaml))"')
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    # Bare, these would be read as an argument of the line break before them.
    | {"[": "{[}", "]": "{]}", "*": "{*}"}
    | {"±": r"$\pm$", DAGGER: r"\dag{}", NOTHING: "--", "\n": " ", "\r": " "}
)


def make_report(sweeps: Sequence[SweepFolder], options: Options, out: Path | None) -> Report:
    """Builds the report, and writes it to the folder `out` if one is given."""
    if out and out.exists() and not out.is_dir():
        raise UserError(f"--out {out} is a file. Give a folder.")
    report = build_report(read_sources(sweeps, options.compare), options)
    try:
        if out:
            write_report(report, out)
    except OSError as error:
        raise UserError(f"Cannot write the report to --out {out}: {error}") from error
    return report


def write_report(report: Report, folder: Path) -> Path:
    """Returns the page. An earlier report's figures and tables are removed, lest they pass for new ones."""
    templates = _templates()
    page = folder / PAGE
    pngs = {name: figure.saved_as("png") for name, figure in report.figures.items()}
    narrow = {name: figure.saved_as("png") for name, figure in report.figures_for_phones().items()}
    for name in _OUR_LINK.findall(page.read_text("utf-8", "replace")) if page.exists() else []:
        (folder / name).unlink(missing_ok=True)
    for kind in ("figures", "tables"):
        (folder / kind).mkdir(parents=True, exist_ok=True)
    for part in (part for parts in report.sections.values() for part in parts):
        if isinstance(part, Table):
            write_csv(pd.DataFrame(part.records), folder / f"tables/{part.name}.csv")
            latex = templates.get_template("table.tex").render(table=part)
            (folder / f"tables/{part.name}.tex").write_text(latex, "utf-8")
        elif isinstance(part, Listing):
            (folder / "sweeps").mkdir(exist_ok=True)
            (folder / f"sweeps/{part.name}.yaml").write_text(part.text, "utf-8")
        else:
            (folder / f"figures/{part.name}.png").write_bytes(pngs[part.name])
            (folder / f"figures/{part.name}.pdf").write_bytes(part.figure.saved_as("pdf"))
    script = templates.get_template("framed.js").render()
    # The page's policy lets only the script with this hash run.
    shown = {"pngs": pngs, "narrow": narrow, "script": script, "hash": sha256(script.encode()).digest()}
    page.write_text(templates.get_template("page.html").render(report=report, **shown), "utf-8")
    return page


def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("viac_ray.report"),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["base64"] = lambda data: base64.b64encode(data).decode()
    templates.filters["latex"] = _as_latex
    return templates


def _as_latex(text: str) -> str:
    return re.sub(r"(?<![\w-])-(?=\d)", "$-$", text.translate(_LATEX))
