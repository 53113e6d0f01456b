"""What all figures share: their look, a grid of panels with a legend below, and saving."""

import io
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from textwrap import fill

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, MaxNLocator

from viac_ray.report.compare.groups import Group
from viac_ray.report.tables.table import DAGGER, NOTHING

STYLE: dict = {
    "font.size": 10,
    "axes.titlesize": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#ececec",
    "lines.linewidth": 1.5,
    "legend.frameon": False,
    "legend.handlelength": 2.6,
    "legend.columnspacing": 1.4,
    "text.parse_math": False,  # A `$` in a user's name is a dollar sign.
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
}
BAND_NAMES = {
    "se": "one standard error",
    "2se": "two standard errors",
    "bootstrap": "a 95% bootstrap interval",
}
DIVERGED_NOTE = f"{DAGGER}A diverged seed keeps its last value."
DPI = 150
_INCHES_PER_CHARACTER = 0.078


@dataclass(frozen=True)
class Picture:
    name: str  # The stem of its files.
    title: str
    caption: str
    png: bytes
    pdf: bytes
    inches: float  # Its width.


def styled() -> AbstractContextManager:
    """Ours alone, whatever the user's matplotlibrc says."""
    defaults = {key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"}
    return matplotlib.rc_context(defaults | STYLE)


def panels(titles: Sequence[str], x_label: str, y_label: str) -> tuple[Figure, list[Axes]]:
    columns = len(titles) if len(titles) <= 3 else 2 if len(titles) == 4 else 3 if len(titles) <= 9 else 4
    rows = math.ceil(len(titles) / columns)
    size = {1: (5.6, 3.4), 2: (4.2, 3.0), 3: (3.7, 2.7)}.get(columns, (2.9, 2.2))
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), dpi=DPI, layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(len(titles))]
    for index, (axis, title) in enumerate(zip(axes, titles, strict=True)):
        axis.set_title(fill(title, int(size[0] * 10)))
        axis.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        axis.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        if index + columns >= len(titles):
            axis.set_xlabel(x_label)
        if index % columns == 0:
            axis.set_ylabel(y_label)
    return figure, axes


def count_steps(axis: Axes) -> None:
    axis.xaxis.set_major_formatter(EngFormatter(sep=""))


def fit_scale(axis: Axes, lines: Sequence[np.ndarray]) -> None:
    """Goes logarithmic if one line would flatten the rest, as a diverging critic's bias does."""
    sizes = [abs(line[np.isfinite(line)]) for line in lines]
    peaks = [size.max() for size in sizes if size.any()]
    if peaks and max(peaks) > 100 * (typical := np.quantile(peaks, 0.5, method="lower")):
        axis.set_yscale("symlog", linthresh=10 ** math.floor(math.log10(typical)))
        axis.yaxis.get_major_locator().set_params(numticks=5)  # type: ignore[call-arg]
        axis.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_ylabel(f"{axis.get_ylabel()} (log scale)".strip())


def with_seeds(label: str, groups: Sequence[Group]) -> str:
    fewest, most = min(len(group.runs) for group in groups), max(len(group.runs) for group in groups)
    seeds = f"{fewest}" if fewest == most else f"{fewest}{NOTHING}{most}"
    return f"{label} (n={seeds}){DAGGER if any(group.diverged for group in groups) else ''}"


def add_legend(figure: Figure, entries: dict[str, Artist], footnote: str) -> None:
    """Below the panels, which keep their size. The footnote lets the figure stand without its page."""
    if any(label.endswith(DAGGER) for label in entries):
        footnote += f"\n{DIVERGED_NOTE}"
    width, height = figure.get_size_inches()
    room = int((width - 0.3) / _INCHES_PER_CHARACTER)
    labels = [fill(label, room - 8) for label in entries]
    note = "\n".join(fill(line, room) for line in footnote.splitlines())
    columns = max(1, min(len(labels), room // (max(map(len, labels)) + 6)))
    legend = figure.legend(
        entries.values(), labels, loc="outside lower center", ncols=columns, title=note, title_fontsize=9
    )
    figure.set_size_inches(width, height + legend.get_window_extent().height / DPI)


def picture(figure: Figure, name: str, title: str, caption: str) -> Picture:
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
    figure.set_layout_engine(None)  # Otherwise each format is laid out, and so drawn, twice.
    figure.savefig(png, format="png")
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Picture(name, title, caption, png.getvalue(), pdf.getvalue(), figure.get_figwidth())
