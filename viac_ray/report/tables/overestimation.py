"""The paper's Table 1, gain against overestimation over a grid of expectiles, and its figures beside ours."""

import math

from viac_ray.report.compare.groups import Group
from viac_ray.report.compare.study import Study, Task, name_of
from viac_ray.report.tables.final_values import final_record
from viac_ray.report.tables.table import Record, Table, formatted, text, with_error
from viac_ray.runs import resolve

PAPER_STEP = 3_000_000
# Oren et al., arXiv:2406.01423, Table 1: VI-TD3, 10 seeds. Each entry is (gain, its ±, expectile): first
# without more overestimation, if any expectile was, and then the largest.
PAPER_TABLE = {
    "hopper-stand": (None, (353.80, 60.77, 0.75)),
    "hopper-hop": ((88.01, 24.31, 0.59), (217.25, 26.38, 0.8)),
    "humanoid-stand": ((206.79, 64.93, 0.55), (503.93, 14.72, 0.75)),
    "humanoid-walk": ((320.64, 43.42, 0.6), (415.28, 29.29, 0.7)),
    "humanoid-run": ((107.50, 5.38, 0.6), (125.25, 3.78, 0.75)),
    "quadruped-run": (None, (166.18, 47.69, 0.6)),
    "quadruped-walk": (None, (276.55, 59.85, 0.59)),
    "fish-swim": (None, (308.07, 19.02, 0.9)),
    "walker-walk": (None, (27.04, 9.63, 0.7)),
    "walker-run": ((17.65, 29.07, 0.53), (98.23, 25.79, 0.75)),
    "cheetah-run": ((10.37, 11.18, 0.53), (10.37, 11.18, 0.53)),
    "acrobot-swingup": ((22.74, 3.94, 0.6), (257.24, 6.13, 0.8)),
}


def overestimation_table(study: Study) -> Table:
    return Table(
        "table1",
        "Gain and overestimation (the paper's Table 1)",
        "The paper does not define its columns; these are ours. Gain at no more bias: the best gain among "
        "the expectiles with no diverged seed, whose final bias is at most the baseline's plus the "
        "baseline's standard error. "
        "Best gain: the best of all expectiles. The bias columns give that best expectile's bias as a share "
        "of the largest bias in the grid, baseline included, and of its own return. ± is one standard error "
        "of the difference, and does not allow for having picked the best.",
        [_grid_record(task, grid) for task in study.by_settings.tasks for grid in _grids(task)],
        {
            "Task": text("task"),
            "Grid": text("grid"),
            "Step": formatted("step", ","),
            "Gain at no more bias": with_error("low_bias_gain", "+"),
            "Its expectile": formatted("low_bias_expectile", "g"),
            "Best gain": with_error("best_gain", "+"),
            "Best expectile": formatted("best_expectile", "g"),
            "Bias / largest": formatted("bias_over_largest", ".0%"),
            "Bias / return": formatted("bias_over_return", ".0%"),
            "Diverged runs": formatted("diverged", "d"),
        },
    )


def paper_table(study: Study) -> Table:
    records = []
    for task in study.by_settings.tasks:
        if task.name not in PAPER_TABLE or task.step != PAPER_STEP:
            continue
        published = {
            f"paper_{kind}_{column}": value
            for kind, entry in zip(("low_bias", "best"), PAPER_TABLE[task.name], strict=True)
            for column, value in zip(("gain", "gain_se", "expectile"), entry or [math.nan] * 3, strict=True)
        }
        for grid in _grids(task):
            settings = grid[0].variant.settings
            if (settings["algorithm"], settings["operator"]) == ("td3", "expectile"):
                records.append(_grid_record(task, grid) | published | {"departures": _departures(task, grid)})
    return Table(
        "paper",
        "Beside the paper, at 3M steps",
        "The paper's gains are from Table 1 of Oren et al. (arXiv:2406.01423): VI-TD3 over TD3, 10 seeds. "
        "It measures bias differently and may have tried other expectiles, so the best gains compare more "
        "closely than the gains at no more bias.",
        records,
        {
            "Task": text("task"),
            "Best gain": with_error("best_gain", "+"),
            "Expectile": formatted("best_expectile", "g"),
            "Paper's best gain": with_error("paper_best_gain", "+"),
            "Paper's expectile": formatted("paper_best_expectile", "g"),
            "At no more bias": with_error("low_bias_gain", "+"),
            "Paper's at no more bias": with_error("paper_low_bias_gain", "+"),
            "Our departures": text("departures"),
        },
    )


def _grids(task: Task) -> list[list[Group]]:
    """Compared groups that differ in the expectile alone. 0.5 improves nothing, so it is no candidate."""
    grids: dict[tuple, list[Group]] = {}
    for variant in task.gains:
        if variant.expectile not in (None, 0.5):
            key = variant.key_without("expectile"), task.baselines[variant]
            grids.setdefault(key, []).append(task.groups[variant])
    return list(grids.values())


def _grid_record(task: Task, grid: list[Group]) -> Record:
    against = task.groups[task.baselines[grid[0].variant]]
    baseline = final_record(task, against)
    # A label may cover the whole grid, with its baseline of 0.5.
    whole = [*grid, against] if against.label == grid[0].label else grid
    rows: list[Record] = [
        final_record(task, group) | {"expectile": group.variant.expectile} for group in grid
    ]
    limit = baseline["bias"] + (baseline["bias_se"] if baseline["seeds"] > 1 else 0)

    def winner(kind: str, among: list[Record]) -> Record:
        row = max(among, key=lambda row: row["gain"], default={})
        return {f"{kind}_{key}": row.get(key, math.nan) for key in ("gain", "gain_se", "expectile")}

    best = max(rows, key=lambda row: row["gain"])
    largest = max((row["bias"] for row in (baseline, *rows) if row["bias"] > 0), default=math.nan)
    return {
        "task": task.name,
        "grid": name_of(whole, [task], grid[0].variant.label_without("expectile")),
        "baseline": name_of([against], [task], baseline["setting"]),
        "step": task.step,
        # A diverged seed keeps the bias that it had earlier, which would pull the mean under the limit.
        **winner("low_bias", [row for row in rows if row["bias"] <= limit and not row["diverged"]]),
        **winner("best", [best]),
        "bias_over_largest": best["bias"] / largest,
        "bias_over_return": best["bias"] / (abs(best["return"]) or math.nan),
        "diverged": sum(row["diverged"] for row in (baseline, *rows)),
    }


def _departures(task: Task, grid: list[Group]) -> str:
    """The settings that are not the defaults, which are the paper's, and a baseline that is not TD3."""
    variant = grid[0].variant
    usual = resolve({"env": task.name, "operator": "expectile"})[0]
    changed = [f"{k}={v}" for k, v in variant.settings.items() if k != "expectile" and v != usual.get(k)]
    baseline = task.baselines[variant]
    plain = baseline.settings["operator"] == "none" or baseline.expectile == 0.5
    same = all(
        variant.settings.get(k) == v
        for k, v in baseline.settings.items()
        if k not in ("operator", "expectile", "revision")
    )
    return " ".join(changed + ([] if plain and same else [f"baseline {baseline.label}"]))
