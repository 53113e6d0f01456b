"""Puts a report together, section by section."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from viac_ray.errors import UserError, nearest
from viac_ray.metrics import GRADIENT_STEPS
from viac_ray.report.compare.overall import Overall, compare_overall
from viac_ray.report.compare.sources import Sources
from viac_ray.report.compare.study import Study, plan_study
from viac_ray.report.figures import canvas
from viac_ray.report.figures.across import draw_aggregates, draw_profiles
from viac_ray.report.figures.canvas import Picture, StyledFigure
from viac_ray.report.figures.curves import CURVES, draw_curves
from viac_ray.report.figures.palette import in_order, numbered, sheets
from viac_ray.report.figures.sensitivity import draw_sensitivities
from viac_ray.report.options import Options
from viac_ray.report.tables import caveats, verdict
from viac_ray.report.tables.final_values import finals_table, overall_table
from viac_ray.report.tables.overestimation import overestimation_table, paper_table
from viac_ray.report.tables.table import Table

PHONE_INCHES = 4.8
_WIDEST_ON_A_PHONE = 6  # The text of a figure wider than these inches would be too small to read.


@dataclass(frozen=True)
class Report:
    """A report that has been made. `headline` is its verdict, and `cautions` are the notes under that."""

    title: str
    scope: str
    headline: str
    cautions: list[str]
    sections: dict[str, list[Table | Picture]] = field(repr=False)  # The first heading is the verdict's.
    _draw: Callable[..., dict[str, list[Picture]]] = field(repr=False)

    @property
    def figures(self) -> dict[str, StyledFigure]:
        """The matplotlib figures, by the stems of their files, such as `return`."""
        parts = (part for parts in self.sections.values() for part in parts)
        return {part.name: part.figure for part in parts if isinstance(part, Picture)}

    def figures_for_phones(self) -> dict[str, StyledFigure]:
        """The wide figures drawn again, with their panels in fewer columns."""
        wide = {name for name, figure in self.figures.items() if figure.get_figwidth() > _WIDEST_ON_A_PHONE}
        with suppress(UserError):  # Large fonts may not fit, and the page then shrinks the wide figures.
            drawn = self._draw(width=PHONE_INCHES, height=None, columns=None) if wide else {}
            return {each.name: each.figure for own in drawn.values() for each in own if each.name in wide}
        return {}


def build_report(sources: Sources, options: Options) -> Report:
    study = plan_study(sources, options.baseline, options.at_step)
    study = replace(study, tasks=in_order(study.tasks, options))
    logged = {metric for run in sources.runs for metric in run.metrics}
    for metric in (*options.metrics, *([GRADIENT_STEPS] if options.x != "steps" and logged else [])):
        if metric not in logged:
            hint = nearest(metric, logged, f"Choose from: {', '.join(sorted(logged))}.")
            raise UserError(f"No run logs the metric {metric!r}. {hint}")
    overall = compare_overall(study)

    def draw(**changes: Any) -> dict[str, list[Picture]]:
        with canvas.styled(options.style):
            return _pictures(study, overall, replace(options, **changes))

    drawn = draw()
    sections: dict[str, list] = {
        "Verdict": [verdict.verdict_table(study)],
        "Curves": drawn["curves"],
        "Across tasks": [*drawn["across"], overall and overall_table(overall)],
        "Final results": [
            *drawn["finals"],
            overestimation_table(study),
            paper_table(study),
            finals_table(study),
        ],
        "Runs": [caveats.gaps_table(study, sources), caveats.versions_table(study, sources)],
    }
    filled = {name: [part for part in parts if _has_content(part)] for name, parts in sections.items()}
    return Report(
        title=", ".join(sources.names),
        scope=f"Tasks: {len(study.tasks)}. Settings: {len(study.variants)}. "
        f"Runs counted: {len(study.counted):,} of {len(study.runs):,}.",
        headline=verdict.headline(study, overall),
        cautions=caveats.cautions(study, overall, sources),
        sections={name: parts for name, parts in filled.items() if parts or name == "Verdict"},
        _draw=draw,
    )


def _pictures(study: Study, overall: Overall | None, options: Options) -> dict[str, list[Picture]]:
    pages = numbered(sheets(study, options))
    curves = [
        draw_curves(study, sheet, metric, options, suffix)
        for metric in dict.fromkeys([*CURVES, *options.metrics])
        for suffix, sheet in pages.items()
    ]
    across = []
    for suffix, sheet in pages.items():
        if overall and (shared := {v: style for v, style in sheet.items() if v in overall.variants}):
            across += [draw(overall, shared, options, suffix) for draw in (draw_aggregates, draw_profiles)]
    finals = list(draw_sensitivities(study, options))
    return {"curves": list(filter(None, curves)), "across": across, "finals": finals}


def _has_content(part: Table | Picture | None) -> bool:
    return bool(part.records) if isinstance(part, Table) else part is not None
