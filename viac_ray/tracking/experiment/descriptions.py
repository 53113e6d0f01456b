"""The descriptions of an experiment and of a failed run. MLflow shows them as Markdown."""

import re
import shlex
import textwrap
import time
from collections.abc import Iterable
from itertools import accumulate

from viac_ray.redact import redact
from viac_ray.search.races import Race
from viac_ray.search.summary import standing
from viac_ray.storage.lease import live_holder
from viac_ray.storage.logs import LogReader
from viac_ray.storage.run_folder import SETTLED, RunFolder
from viac_ray.storage.sweep_folder import Standing
from viac_ray.tracking.experiment.experiment import Experiment
from viac_ray.tracking.experiment.names import algorithm_name
from viac_ray.tracking.experiment.views import EVERY_RUN, page
from viac_ray.words import count_states, plural

DESCRIPTION = "mlflow.note.content"
CUT_NOTE = "Its race cut it at step {:,}. Nothing failed, and launching with no search continues it."
_END = "*The text above is kept up to date by viac-ray. Your own notes go below.*"
_TRACEBACK_LETTERS, _TRACEBACK_LINES = 5000, 100  # A run's description holds 8,000.
_RACES_LETTERS = 3000  # An experiment's holds 5,000.


def with_own_notes(ours: str, description: str) -> str:
    """A description with our part replaced, and whatever the user wrote kept."""
    theirs = description.rpartition(_END)[2].strip()
    return "\n\n".join(filter(None, [ours, ours and _END, theirs]))


def describe_failure(folder: RunFolder, error: str) -> str:
    """The end of the run's tracebacks and its error, indented so that Markdown shows them as they are."""
    log = LogReader(folder.folder).read_new().strip()
    text = redact(log if error in log else f"{log}\n{error}").strip()[-_TRACEBACK_LETTERS:]
    return textwrap.indent("\n".join(text.splitlines()[-_TRACEBACK_LINES:]), "    ")


def describe_sweep(
    experiment: Experiment, standings: Iterable[Standing], verdict: str = "", report: str | None = None
) -> None:
    """Says what the sweep is and how far it has got, and when that was so. `report` is an MLflow run's id."""
    everyone, name = list(standings), shlex.quote(experiment.sweep.name)
    tasks = sorted({each.run.settings["env"] for each in everyone})
    algorithms = sorted({algorithm_name(each.run.settings) for each in everyone})
    budget = sum(each.run.steps or 0 for each in everyone)
    done = sum(min(each.commit.step, each.run.steps or 0) for each in everyone)
    launch = experiment.sweep.last_launch()
    unsettled = not launch.states({each.run.id: each.state for each in everyone}) <= SETTLED
    advice = f"It is not running: viac resume {name} trains what is missing." if unsettled else ""
    if live_holder(experiment.sweep.lease):
        advice = f"It was running then. If that is long ago, viac sync {name} brings this page up to date."
    paragraphs = [
        f"As of {time.strftime('%Y-%m-%d %H:%M UTC', time.gmtime())}: "
        f"{count_states(each.state for each in everyone)}; {done:,} of {budget:,} steps. {advice}",
        verdict and f"{'So far' if unsettled else 'Verdict'}: {verdict}",
        *_races(launch.races()),
        f"{plural(len(everyone), 'run')} of {' and '.join(algorithms)} on {', '.join(tasks)}.",
    ]
    links = {"Return curves": page(experiment.id), "Every run": page(experiment.id, EVERY_RUN)}
    if report:
        links["Report"] = f"#/experiments/{experiment.id}/runs/{report}/artifacts/report/index.html"
    ours = [_as_text(each) for each in paragraphs if each]
    ours.append(" | ".join(f"[{text}]({address})" for text, address in links.items()))
    now = experiment.client.get_experiment(experiment.id).tags.get(DESCRIPTION, "")
    experiment.client.set_experiment_tag(experiment.id, DESCRIPTION, with_own_notes("\n\n".join(ours), now))


def _races(races: list[Race]) -> list[str]:
    """Each race's own verdict, for as many as a description has room for."""
    lines = [f"{'Verdict' if race.decisions.done else 'So far'} on {standing(race)}" for race in races]
    fitting = sum(total <= _RACES_LETTERS for total in accumulate(len(_as_text(line)) for line in lines))
    more = plural(len(lines) - fitting, "more race")
    return lines[:fitting] + [f"The report and viac status show {more}."] * (fitting < len(lines))


def _as_text(text: str) -> str:
    """Markdown and HTML read no markup in a character that is given by its number."""
    return re.sub(r"[][\\`*_~<>&|$\n]", lambda found: f"&#{ord(found[0])};", redact(text).strip()[:1000])
