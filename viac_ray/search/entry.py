"""What a sweep must be like for its settings to race fairly."""

from collections.abc import Mapping, Sequence
from typing import Any

from viac_ray.errors import UserError
from viac_ray.runs import Run, digest
from viac_ray.search.confirmation import SMALLEST_BATCH
from viac_ray.search.races import FRESH_SEEDS, races_of, task_of


def check_entrants(runs: Sequence[Run], search: Mapping[str, Any]) -> None:
    """Raises a UserError for a search that could not be decided."""
    if 0 < search["confirm_seeds"] < SMALLEST_BATCH:
        raise UserError(
            f"`confirm_seeds` is {search['confirm_seeds']}, and so few seeds give false gains. "
            f"Use {SMALLEST_BATCH} or more, or 0 to skip the confirmation."
        )
    if len({run.steps for run in runs}) > 1:
        raise UserError("A search needs one value of `steps`. Move it out of `variants`.")
    for run in runs:
        if run.seed in FRESH_SEEDS:
            kept = f"{FRESH_SEEDS[0]:,} to {FRESH_SEEDS[-1]:,}"
            raise UserError(f"`seeds` has {run.seed}, but a search keeps {kept} to confirm its winner.")
        if not run.settings["eval_episodes"] or run.settings["eval_every"] > search["steps"]:
            raise UserError(
                "A search ranks by evaluations, so it needs `eval_episodes` above 0, "
                "and `eval_every` no larger than `steps`."
            )
    for race in races_of(runs, search):
        entered = [run for own in race.candidates.values() for run in own]
        for name in ("eval_every", "eval_episodes"):
            if len({run.settings[name] for run in entered}) > 1:
                raise UserError(f"Candidates must be evaluated alike. Give `{name}` one value for a task.")
        tasks = len({digest(task_of(run.settings)) for run in entered})
        for own in race.candidates.values():
            if len(own) != tasks * len({run.seed for run in own}):
                raise UserError(
                    f"{own[0].group} would not race once on each seed of each task. With `per_task: false`, "
                    "give every setting the same tasks; and give `revision` one value."
                )
