"""Puts a report together, section by section."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from viac_ray.errors import UserError, nearest
from viac_ray.metrics import GRADIENT_STEPS
from viac_ray.report.compare.overall import compare_overall
from viac_ray.report.compare.races import Search
from viac_ray.report.compare.sources import Sources
from viac_ray.report.compare.study import Study, plan_study
from viac_ray.report.figures import canvas
from viac_ray.report.figures.across import draw_aggregates, draw_profiles
from viac_ray.report.figures.canvas import Picture, StyledFigure
from viac_ray.report.figures.curves import CURVES, draw_curves
from viac_ray.report.figures.palette import in_order, sheets
from viac_ray.report.figures.races import draw_gains, draw_race, draw_scores
from viac_ray.report.figures.sensitivity import draw_sensitivities
from viac_ray.report.options import Options
from viac_ray.report.tables import caveats, races, verdict
from viac_ray.report.tables.final_values import finals_table, overall_table
from viac_ray.report.tables.overestimation import overestimation_table, paper_table
from viac_ray.report.tables.table import Listing, Table, numbered

PHONE_INCHES = 4.8
_WIDEST_ON_A_PHONE = 6  # The text of a figure wider than these inches would be too small to read.


@dataclass(frozen=True)
class Report:
    """A report that has been made. `headline` is its verdict, and `cautions` are the notes under that."""

    title: str
    scope: str
    headline: str
    cautions: list[str]
    sections: dict[str, list[Table | Picture | Listing]] = field(repr=False)  # The verdict's is first.
    is_search: bool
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
    logged = {metric for run in sources.runs for metric in run.metrics}
    for metric in (*options.metrics, *([GRADIENT_STEPS] if options.x != "steps" and logged else [])):
        if metric not in logged:
            hint = nearest(metric, logged, f"Choose from: {', '.join(sorted(logged))}.")
            raise UserError(f"No run logs the metric {metric!r}. {hint}")
    contents = _of_a_search(sources, options) if sources.races else _of_a_grid(sources, options)

    def draw(**changes: Any) -> dict[str, list[Picture]]:
        with canvas.styled(options.style):
            pictures = contents.draw(replace(options, **changes))
            return {heading: list(filter(None, own)) for heading, own in pictures.items()}

    drawn = draw()
    sections = {
        heading: [part for part in (*drawn.get(heading, []), *parts) if _has_content(part)]
        for heading, parts in contents.sections.items()
    }
    return Report(
        title=", ".join(sources.names),
        scope=contents.scope,
        headline=contents.headline,
        cautions=contents.cautions,
        sections={heading: parts for heading, parts in sections.items() if parts or heading == "Verdict"},
        is_search=bool(sources.races),
        _draw=draw,
    )


class _Contents(NamedTuple):
    scope: str
    headline: str
    cautions: list[str]
    sections: dict[str, list]  # Under each heading, these follow the pictures that `draw` gives for it.
    draw: Callable[[Options], Mapping[str, Iterable[Picture | None]]]


def _of_a_grid(sources: Sources, options: Options) -> _Contents:
    study = plan_study(sources, options.baseline, options.at_step)
    study = replace(study, tasks=in_order(study.tasks, options))
    overall = compare_overall(study)

    def draw(options: Options) -> dict[str, Iterable[Picture | None]]:
        across = []
        for suffix, sheet in numbered(sheets(study, options)).items():
            if overall and (shared := {v: style for v, style in sheet.items() if v in overall.variants}):
                across += [
                    each(overall, shared, options, suffix) for each in (draw_aggregates, draw_profiles)
                ]
        finals = draw_sensitivities(study, options)
        return {"Curves": _curves(study, options), "Across tasks": across, "Final results": finals}

    sections: dict[str, list] = {
        "Verdict": [verdict.verdict_table(study)],
        "Curves": [],
        "Across tasks": [overall and overall_table(overall)],
        "Final results": [overestimation_table(study), paper_table(study), finals_table(study)],
        "Runs": [caveats.gaps_table(study, sources), caveats.versions_table(study, sources)],
    }
    scope = f"Tasks: {len(study.tasks)}. Settings: {len(study.variants)}. "
    scope += f"Runs counted: {len(study.counted):,} of {len(study.runs):,}."
    cautions = caveats.cautions(study, overall, sources)
    return _Contents(scope, verdict.headline(study, overall), cautions, sections, draw)


def _of_a_search(sources: Sources, options: Options) -> _Contents:
    if options.baseline or options.at_step:
        raise UserError(
            "A search has its own baseline and its own last step. Leave out --baseline and --at-step."
        )
    search = Search(sources, options.order)
    whole = search.whole
    confirmed = replace(search.confirmed, tasks=in_order(search.confirmed.tasks, options))

    def draw(options: Options) -> dict[str, Iterable[Picture | None]]:
        curves = _curves(confirmed, options) if confirmed.tasks else []
        return {
            "Fresh seeds": [draw_gains(search, options), *curves],
            "The race": [draw_race(search, options), *draw_scores(search, options)],
        }

    sections: dict[str, list] = {
        "Verdict": [races.verdict_table(search)],
        "Fresh seeds": [],
        "The race": [races.ranking_table(search)],
        "Sweep files": races.winner_files(search),
        "Runs": [caveats.gaps_table(whole, sources), caveats.versions_table(whole, sources)],
    }
    candidates = sum(len(race.candidates) for race in search.races)
    cut = sum(len(race.decisions.cut_at) for race in search.races)
    scope = f"Races: {len(search.races):,}. Candidates: {candidates:,}, of which {cut:,} cut. "
    scope += f"Runs: {len(whole.runs):,}, of which {len(confirmed.runs):,} on fresh seeds."
    cautions = caveats.notes_on_runs(whole, sources) + races.cautions(search)
    return _Contents(scope, races.headline(search.races), cautions, sections, draw)


def _curves(study: Study, options: Options) -> list[Picture | None]:
    pages = numbered(sheets(study, options))
    return [
        draw_curves(study, sheet, metric, options, suffix)
        for metric in dict.fromkeys([*CURVES, *options.metrics])
        for suffix, sheet in pages.items()
    ]


def _has_content(part: Table | Picture | Listing | None) -> bool:
    return bool(part.records) if isinstance(part, Table) else part is not None
