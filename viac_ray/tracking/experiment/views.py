"""Saved views, which make MLflow's UI open on the right charts. Each is a tag of the experiment."""

import json
from typing import TYPE_CHECKING
from urllib.parse import urlencode

from viac_ray.metrics import RETURN_MEAN

if TYPE_CHECKING:
    from viac_ray.tracking.experiment.experiment import Experiment

OPENING, EVERY_RUN = "viac-curves", "viac-runs"
_TAG = "mlflow.sharedViewState."


def page(experiment_id: str, view: str = OPENING) -> str:
    """The part of a view's address that follows the server's."""
    query = {"workflowType": "machine_learning", "compareRunsMode": "CHART", "viewStateShareKey": view}
    return f"#/experiments/{experiment_id}/runs?{urlencode(query)}"


def save_views(experiment: "Experiment", *, has_means: bool | None = None) -> None:
    """The opening view shows the mean curves, or the runs until there are any. None leaves it as it is."""
    runs = "tags.`viac.launch` = 'last'", ["eval"], RETURN_MEAN
    means = "tags.`viac.summary` = 'setting'", ["return", "bias"], ""
    tags = {_TAG + EVERY_RUN: _view("Every run", *runs)}
    if has_means is not None or _TAG + OPENING not in experiment.tags:
        tags[_TAG + OPENING] = _view("Return curves", *(means if has_means else runs))
    experiment.set_tags(tags)


def _view(name: str, runs: str, sections: list[str], charts: str) -> str:
    """MLflow fills each section with a chart for each metric whose name starts with the section's."""
    layout = {"display": True, "isReordered": False, "columns": 1}
    state = {
        "searchFilter": runs,
        "orderByKey": "tags.`mlflow.runName`",
        "orderByAsc": True,
        "runsHiddenMode": "SHOW_ALL",  # MLflow would draw only the first ten.
        "chartsSearchFilter": charts,
        "compareRunCharts": [],
        "compareRunSections": [{"uuid": each, "name": each, **layout} for each in sections],
        "isAccordionReordered": True,  # MLflow would put the sections in alphabetical order.
    }
    return json.dumps({"name": name, "createdAt": 0, "state": json.dumps(state)})
