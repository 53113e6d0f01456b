"""Puts a report together, section by section."""

from dataclasses import dataclass, field

from viac_ray.errors import UserError, nearest
from viac_ray.report.compare.groups import GRADIENT_STEPS
from viac_ray.report.compare.overall import compare_overall
from viac_ray.report.compare.sources import Sources
from viac_ray.report.compare.study import plan_study
from viac_ray.report.figures import canvas
from viac_ray.report.figures.across import draw_aggregates, draw_profiles
from viac_ray.report.figures.canvas import Picture
from viac_ray.report.figures.curves import CURVES, draw_curves
from viac_ray.report.figures.palette import sheets
from viac_ray.report.figures.sensitivity import draw_sensitivities
from viac_ray.report.options import Options
from viac_ray.report.tables import caveats, verdict
from viac_ray.report.tables.final_values import finals_table, overall_table
from viac_ray.report.tables.overestimation import overestimation_table, paper_table
from viac_ray.report.tables.table import Table


@dataclass(frozen=True)
class Report:
    """A report that has been made. `headline` is its verdict, and `cautions` are the notes under that."""

    title: str
    scope: str
    headline: str
    cautions: list[str]
    sections: dict[str, list[Table | Picture]] = field(repr=False)  # By heading. The first is the verdict.


def build_report(sources: Sources, options: Options) -> Report:
    study = plan_study(sources, options.baseline, options.at_step)
    logged = {metric for run in sources.runs for metric in run.metrics}
    for metric in (*options.metrics, *([GRADIENT_STEPS] if options.x != "steps" and logged else [])):
        if metric not in logged:
            hint = nearest(metric, logged, f"Choose from: {', '.join(sorted(logged))}.")
            raise UserError(f"No run logs the metric {metric!r}. {hint}")
    overall = compare_overall(study)
    all_sheets = sheets(study)
    numbered = {f"_{i + 1}" if len(all_sheets) > 1 else "": sheet for i, sheet in enumerate(all_sheets)}

    with canvas.styled():
        curves = [
            draw_curves(study, sheet, metric, options, suffix)
            for metric in dict.fromkeys([*CURVES, *options.metrics])
            for suffix, sheet in numbered.items()
        ]
        finals = list(draw_sensitivities(study, options.band))
        across: list[Table | Picture] = []
        if overall:
            for suffix, sheet in numbered.items():
                if shared := {v: style for v, style in sheet.items() if v in overall.variants}:
                    across += [draw(overall, shared, suffix) for draw in (draw_aggregates, draw_profiles)]
            across.append(overall_table(overall))

    sections: dict[str, list] = {
        "Verdict": [verdict.verdict_table(study)],
        "Curves": curves,
        "Final results": [*finals, overestimation_table(study), paper_table(study), finals_table(study)],
        "Across tasks": across,
        "Runs": [caveats.gaps_table(study), caveats.versions_table(study, sources)],
    }
    filled = {name: [part for part in parts if _has_content(part)] for name, parts in sections.items()}
    return Report(
        title=", ".join(sources.names),
        scope=f"Tasks: {len(study.tasks)}. Settings: {len(study.variants)}. "
        f"Runs counted: {len(study.counted):,} of {len(study.runs):,}.",
        headline=verdict.headline(study, overall),
        cautions=caveats.cautions(study, overall, sources),
        sections={name: parts for name, parts in filled.items() if parts or name == "Verdict"},
    )


def _has_content(part: Table | Picture | None) -> bool:
    return bool(part.records) if isinstance(part, Table) else part is not None
