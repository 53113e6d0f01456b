"""The commands for a sweep's results: `export`, `report`, `eval` and `prune`."""

import sys
from pathlib import Path
from statistics import fmean, stdev
from typing import Annotated

import typer

from viac_ray.cli.commands.options import AllRuns, Name, Storage, opened
from viac_ray.report.options import Band, XAxis
from viac_ray.words import count_states, plural


def report(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="One or more sweeps.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Folder for the report; created if missing.")],
    at_step: Annotated[
        str | None,
        typer.Option(
            metavar="STEP", help="Compare here, as 500k.", show_default="each task's last common step"
        ),
    ] = None,
    baseline: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE",
            help="Compare with this setting. May be repeated.",
            show_default="operator=none, else expectile=0.5",
        ),
    ] = None,
    band: Annotated[Band, typer.Option(help="One or two standard errors, or a 95% bootstrap.")] = "se",
    x: Annotated[XAxis, typer.Option("--x", help="The curves' horizontal axis.")] = "steps",
    smooth: Annotated[
        int | None,
        typer.Option(min=1, help="Evaluations in the curves' running mean.", show_default="1 in 60 of them"),
    ] = None,
    metric: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="Draw this metric too. May be repeated.")
    ] = None,
    storage: Storage = None,
) -> None:
    """Write index.html with a verdict, and the paper's figures and tables. The sweeps may be unfinished."""
    first, *others = (opened(name, storage) for name in names)
    built = first.report(
        out,
        *others,
        at_step=at_step,
        baseline=baseline or (),
        band=band,
        x=x,
        smooth=smooth,
        metrics=metric or (),
    )
    print(
        built.headline, *(f"Note: {each}" for each in built.cautions), f"Wrote {out / 'index.html'}", sep="\n"
    )


def export(
    name: Name,
    out: Annotated[Path, typer.Option(help="The .csv or .parquet file to write.", show_default=False)],
    all_runs: AllRuns = False,
    storage: Storage = None,
) -> None:
    """Write every metric as a long table: run, the settings, seed, step, metric, value."""
    done = opened(name, storage).export(out, all_runs=all_runs)
    print(f"Wrote {plural(done.points, 'point')} to {out}. Runs: {count_states(done.states.elements())}.")
    if done.left_out:
        print("Earlier launches left more runs or steps, which --all includes.", file=sys.stderr)


def eval(
    name: Annotated[str, typer.Argument(help="The sweep's name, or the path of a policy.safetensors.")],
    run: Annotated[str | None, typer.Argument(help="A run's name, its id, or the start of its id.")] = None,
    episodes: Annotated[int, typer.Option(min=1, help="Deterministic episodes to play.")] = 10,
    video: Annotated[Path | None, typer.Option(metavar="FILE.mp4", help="Film the first episode.")] = None,
    storage: Storage = None,
) -> None:
    """Play a run's policy from its last checkpoint. Needs no display, and starts no Ray."""
    from viac_ray.playback.evaluating import evaluate_policy
    from viac_ray.playback.policy import load_policy

    policy = load_policy(name, run, storage)
    print(f"{policy.run.name}, at step {policy.step:,}", flush=True)
    played = evaluate_policy(policy, episodes, video)
    if video:
        print(f"Wrote {video}")
    for number, episode in enumerate(played):
        cut = ", cut short by a physics error" * episode.physics_error
        print(f"  episode {number}: return {episode.reward:.2f} in {episode.steps:,} steps{cut}")
    returns = [episode.reward for episode in played]
    spread = f", standard deviation {stdev(returns):.2f}" if episodes > 1 else ""
    print(f"Mean return {fmean(returns):.2f}{spread}")


def prune(
    name: Name,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    storage: Storage = None,
) -> None:
    """Free disk by dropping finished runs' replay. They can then not be trained for longer."""

    def confirm(runs: list) -> None:
        print(
            f"This drops the replay of {plural(len(runs), 'finished run')}. Their metrics and policies stay,"
        )
        print("but they can then never be extended with a larger `steps`.")
        if not yes:
            typer.confirm("Prune?", abort=True)

    runs = opened(name, storage).prune(confirm=confirm)
    print(f"Pruned {plural(len(runs), 'run')}." if runs else "No finished run has replay to drop.")
