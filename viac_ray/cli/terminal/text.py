"""Plain text for terminals and pipes."""

from collections.abc import Iterable, Sequence
from typing import Any

from viac_ray.redact import redact, without_secrets
from viac_ray.storage.sweep_folder import Standing


def print_columns(rows: Iterable[Sequence[str]], limit: int | None = None) -> None:
    """Rich's tables take seconds for thousands of rows, and would cut them to the terminal's width."""
    lines = list(rows)
    shown = lines[:limit]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    for row in shown:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
    if len(lines) > len(shown):
        print(f"  and {len(lines) - len(shown):,} more")


def run_json(standing: Standing) -> dict[str, Any]:
    run, commit = standing.run, standing.commit
    return {
        "id": run.id,
        "name": run.name,
        "state": standing.state,
        "step": commit.step,
        "steps": run.steps,
        "attempts": commit.attempt,
        "error": commit.error and redact(commit.error),
        "seed": run.seed,
        "settings": without_secrets(run.settings),
        "latest_return": commit.latest_return,
        "versions": commit.versions,
        "notes": [redact(note) for note in commit.notes],
    }
