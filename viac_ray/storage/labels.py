"""The labels that a sweep file gives to its variants. A launch keeps them in its options."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from viac_ray.redact import redact, without_secrets
from viac_ray.runs import FREE_FORM, Run, Settings, digest, secrets_mark, short_groups, spelled, value_of
from viac_ray.settings import TASK_SETTINGS
from viac_ray.storage.sweep_folder import Launch

LABELS = "labels"  # This option maps the digest of a run's settings to its label.


def labels_of(launch: Launch, runs: Iterable[Run] | None = None) -> dict[str, str]:
    """By run id, the label of each run that has one, as it was written. `runs` default to the launch's."""
    if not (labels := launch.options.get(LABELS)):
        return {}
    keys = {run.id: digest(run.settings) for run in (launch.runs if runs is None else runs)}
    return {id: redact(labels[key]) for id, key in keys.items() if key in labels}


def task_id(settings: Settings) -> str:
    """Runs that differ in this are never compared, since their returns mean different things."""
    return digest([settings.get(name) for name in TASK_SETTINGS])


def group_names(launch: Launch, runs: Sequence[Run] | None = None) -> dict[str, str]:
    """As `short_groups`, but a run that has a label is named by its task and its method."""
    runs = launch.runs if runs is None else runs
    return labelled_groups(runs, labels_of(launch, runs))


def labelled_groups(runs: Sequence[Run], labels: Mapping[str, str]) -> dict[str, str]:
    """As `group_names`, for runs of any launches, with their labels by run id."""
    names = short_groups(runs)
    settings = {run.id: run.settings for run in runs if run.id in labels}
    tasks_vary_in = _differences([run.settings for run in runs if labels]) & set(TASK_SETTINGS[1:])
    varied = varied_under(settings, labels)
    for id, label in labels.items():
        mark = secrets_mark(settings[id]) if tasks_vary_in & set(FREE_FORM) else ""
        task, method = _words(settings[id], tasks_vary_in), _words(settings[id], varied[label])
        names[id] = " ".join(filter(None, [settings[id]["env"], *task, mark, label, *method]))
    return names


def varied_under(settings: Mapping[str, Settings], labels: Mapping[str, str]) -> dict[str, set[str]]:
    """For each label, the settings in which its runs differ on any one task. Both arguments go by run id.

    These stay in a method's name, so that a label joins settings across tasks but never pools two on one.
    """
    alike = defaultdict(list)
    for id, label in labels.items():
        alike[label, task_id(settings[id])].append(settings[id])
    varied: dict[str, set[str]] = defaultdict(set)
    for (label, _), each in alike.items():
        varied[label].update(_differences(each))
    return varied


def _differences(settings: Sequence[Settings]) -> set[str]:
    names = {name for each in settings for name in each}
    return {name for name in names if any(each.get(name) != settings[0].get(name) for each in settings)}


def _words(settings: Settings, names: Iterable[str]) -> list[str]:
    shown = without_secrets(settings)
    values = {name: value_of(shown, name) for name in names}
    return [f"{name}={spelled(name, value)}" for name, value in sorted(values.items()) if value is not ...]
