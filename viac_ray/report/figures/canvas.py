"""What all figures share: their look, a grid of panels with a legend below, and saving."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from textwrap import fill
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import rcParams, rcParamsDefault, rcsetup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, FuncFormatter, MaxNLocator, NullLocator

from viac_ray.errors import UserError, nearest, one_line
from viac_ray.report.compare.groups import Group, seed_range, step_word
from viac_ray.report.options import Options, Style
from viac_ray.report.tables.table import DAGGER, NOTHING
from viac_ray.storage.results import Curves

# These are Okabe and Ito's colours, without the yellow, which is lost on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
STYLE: dict = {
    "font.size": 10,
    "axes.titlesize": "medium",
    "axes.prop_cycle": rcsetup.cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#ececec",
    "lines.linewidth": 1.5,
    "legend.frameon": False,
    "legend.handlelength": 2.6,
    "legend.columnspacing": 1.4,
    "legend.title_fontsize": "small",
    "figure.dpi": 150,
    "text.parse_math": False,  # A `$` in a user's name is a dollar sign.
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
}
BAND_NAMES = {
    "se": "one standard error",
    "2se": "two standard errors",
    "bootstrap": "a 95% bootstrap interval",
}
DIVERGED_NOTE = f"{DAGGER}A diverged seed keeps its last value."
GUIDE: dict = {"color": "#777777", "linestyle": ":", "linewidth": 1}  # A line that marks a step or a level.
_EMS_PER_CHARACTER = 0.58


class StyledFigure(Figure):
    """A figure that is saved in the style that it was drawn in, as fonts are chosen only then."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), layout="constrained")
        self._style: Any = {key: rcParams[key] for key in rcParamsDefault if key != "backend"}

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with matplotlib.rc_context(self._style):
            super().savefig(*args, **kwargs)

    def saved_as(self, kind: str) -> bytes:
        """The bytes of a `png` or `pdf` file, which are the same every time."""
        data = io.BytesIO()
        self.savefig(data, format=kind, metadata={"CreationDate": None} if kind == "pdf" else None)
        return data.getvalue()

    def _repr_png_(self) -> bytes:
        """A notebook shows this."""
        return self.saved_as("png")


@dataclass(frozen=True)
class Picture:
    name: str  # This is the stem of its files.
    title: str
    caption: str
    figure: StyledFigure


@contextmanager
def styled(styles: Sequence[Style] = ()) -> Iterator[None]:
    """Draws in our style with the given ones over it, whatever the user's matplotlibrc says."""
    defaults = {key: value for key, value in rcParamsDefault.items() if key != "backend"}
    with matplotlib.rc_context(defaults | STYLE):
        for style in styles:
            try:
                matplotlib.style.use(style)  # type: ignore[arg-type]
            except OSError:
                hint = nearest(str(style), matplotlib.style.available, "Give a .mplstyle file, or a name.")
                raise UserError(f"--style {style} is no file, and no style of matplotlib's. {hint}") from None
            except (KeyError, ValueError) as error:
                raise UserError(f"--style is not a matplotlib style ({one_line(error)}).") from None
        yield


def chosen_size(options: Options) -> tuple[float | None, float | None]:
    """The width and height that the options ask for, or else a style's."""
    width, height = rcParams["figure.figsize"]
    if options.width or options.height or [width, height] == list(rcParamsDefault["figure.figsize"]):
        return options.width, options.height
    return width, height


def characters_in(inches: float, font: Any) -> int:
    """About how many characters fit on a line, in the font size that this setting of the style gives."""
    points = FontProperties(size=rcParams[font] or "medium").get_size_in_points()
    return max(int(inches * 72 / points / _EMS_PER_CHARACTER), 8)


def panels(
    titles: Sequence[str], x_label: str, y_label: str, options: Options
) -> tuple[StyledFigure, list[Axes]]:
    """A figure with a panel for each title. `finish` adds the legend's height."""
    count, width = len(titles), chosen_size(options)[0]
    columns = count if count <= 3 else 2 if count == 4 else 3 if count <= 9 else 4
    if width:
        columns = min(columns, max(1, int(width * 72 / rcParams["font.size"] / 14)))
    columns = min(options.columns or columns, count)
    wide, high = {1: (5.6, 3.4), 2: (4.2, 3.0), 3: (3.7, 2.7)}.get(columns, (2.9, 2.2))
    if width:
        wide, high = width / columns, max(high * width / columns / wide, 0.16 * rcParams["font.size"])
    rows, room = math.ceil(count / columns), characters_in(wide * 0.8, "axes.titlesize")
    titles = [fill(title, room) for title in titles]
    high += max(title.count("\n") for title in titles) * rcParams["font.size"] / 55
    figure = StyledFigure(wide * columns, high * rows)
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for index, (axis, title) in enumerate(zip(axes, titles, strict=True)):
        axis.set_title(title)
        axis.xaxis.set_major_locator(MaxNLocator(5 if room > 30 else 4, steps=[1, 2, 2.5, 5, 10]))
        axis.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        if index + columns >= count:
            axis.set_xlabel(x_label)
        if index % columns == 0:
            axis.set_ylabel(y_label)
    return figure, axes


def steps_label(runs: Sequence[Curves], options: Options) -> str:
    if options.x != "steps":
        return "Gradient steps"
    return "Environment steps" if step_word(runs) == "step" else "Simulator steps"


def count_steps(axis: Axes) -> None:
    axis.margins(x=0.01)
    axis.xaxis.set_major_formatter(EngFormatter(sep=""))


def place_ticks(axis: Axes, values: list[float]) -> None:
    """Suits the horizontal axis to a setting's values, which are in order."""
    positive = [value for value in values if value > 0]
    spread_out = len(positive) > 1 and positive[-1] >= 10 * positive[0]
    if spread_out:
        axis.set_xscale("symlog", linthresh=positive[0], linscale=0.3)  # Not "log": 0 may be a value.
        axis.xaxis.set_minor_locator(NullLocator())
    if spread_out or len(values) <= 4 or all(isinstance(value, int) for value in values):
        axis.set_xticks(values[:: -(-len(values) // 7)])
    axis.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))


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
    return f"{label} (n={seed_range(groups, NOTHING)})" + DAGGER * any(group.diverged for group in groups)


def finish(figure: StyledFigure, entries: dict[str, dict], footnote: str, options: Options) -> str:
    """Adds the legend below the panels, and lays the figure out. `entries` has each label's line style.

    The footnote lets the figure stand without its page. If `options` leaves it out, it is returned for
    the page's caption.
    """
    if any(label.endswith(DAGGER) for label in entries):
        footnote += f"\n{DIVERGED_NOTE}"
    width, height = figure.get_size_inches()
    labels = [fill(label, characters_in(width - 0.9, "legend.fontsize")) for label in entries]
    room = characters_in(width - 0.2, "legend.title_fontsize")
    note = "\n".join(fill(line, room) for line in footnote.splitlines()) if options.captions else None
    if labels or note:
        most = characters_in(width, "legend.fontsize") // (max(map(len, labels), default=0) + 1)
        lines = [Line2D([], [], **style) for style in entries.values()]
        for columns in range(max(1, min(len(labels), most)), 0, -1):
            legend = figure.legend(lines, labels, loc="outside lower center", ncols=columns, title=note)
            if columns == 1 or legend.get_window_extent().width < figure.bbox.width:
                break
            legend.remove()
        height += legend.get_window_extent().height / figure.dpi
    figure.set_size_inches(width, chosen_size(options)[1] or height)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "constrained_layout not applied")
        try:
            figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
        except UserWarning:
            raise UserError(
                f"The panels and their legend do not fit in {width:g} by {figure.get_figheight():g} inches. "
                "Give a larger --width or --height, other --columns, or a --style with smaller fonts."
            ) from None
    with matplotlib.rc_context({"figure.autolayout": False, "figure.constrained_layout.use": False}):
        figure.set_layout_engine(None)  # Otherwise each format is laid out, and so drawn, twice.
    return "" if options.captions else " " + footnote.replace("\n", " ")
