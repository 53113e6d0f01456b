"""The commands for a sweep's results: `export`, `report`, `eval`, `prune` and `delete`."""

import sys
from pathlib import Path
from statistics import fmean, stdev
from typing import Annotated

import typer

from viac_ray.cli.commands.options import AllRuns, Name, Storage, opened
from viac_ray.report.options import Band, XAxis, read_colors
from viac_ray.words import count_states, plural

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]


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
            help="Compare with this setting, or with label=LABEL. May be repeated.",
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
    compare: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE.csv", help="Other people's curves: label, env, seed, step, return."),
    ] = None,
    style: Annotated[
        list[str] | None, typer.Option(metavar="NAME|FILE", help="A matplotlib style, for fonts and colours.")
    ] = None,
    width: Annotated[float | None, typer.Option(metavar="INCHES", help="Each figure's width.")] = None,
    height: Annotated[float | None, typer.Option(metavar="INCHES", help="Each figure's height.")] = None,
    columns: Annotated[int | None, typer.Option(help="Panels in each row of a figure.")] = None,
    order: Annotated[
        list[str] | None, typer.Option(metavar="LABEL|TASK", help="Draw this first. May be repeated.")
    ] = None,
    color: Annotated[
        list[str] | None, typer.Option(metavar="LABEL=COLOR", help="A line's colour. May be repeated.")
    ] = None,
    captions: Annotated[bool, typer.Option(help="Say inside each figure what its bands are.")] = True,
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
        compare=compare or (),
        style=style or (),
        width=width,
        height=height,
        columns=columns,
        order=order or (),
        colors=read_colors(color or ()),
        captions=captions,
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
    best: Annotated[bool, typer.Option("--best", help="Take the policy of the best evaluation.")] = False,
    onnx: Annotated[Path | None, typer.Option(metavar="FILE.onnx", help="Write the policy as ONNX.")] = None,
    storage: Storage = None,
) -> None:
    """Play a run's policy from its last checkpoint. Needs no display, and starts no Ray."""
    from viac_ray.playback.evaluating import evaluate_policy
    from viac_ray.playback.policy import load_policy

    policy = load_policy(name, run, storage, best=best)
    print(f"{policy.run.name}, at step {policy.step:,}", flush=True)
    if onnx:
        policy.to_onnx(onnx)
        print(f"Wrote {onnx}", flush=True)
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
    yes: Yes = False,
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


def delete(name: Name, yes: Yes = False, storage: Storage = None) -> None:
    """Delete a sweep's runs, checkpoints and logs from storage, for good. MLflow keeps its copy."""
    from viac_ray.redact import redact
    from viac_ray.storage.sweep_folder import SweepFolder
    from viac_ray.tracking.destination import remembered_uri

    folder = SweepFolder.existing(name, storage)
    mlflow = redact(remembered_uri(folder) or "the storage's own, which `viac ui` shows")

    def confirm() -> None:
        print(f"This deletes {plural(len(folder.run_ids()), 'stored run')} in {folder.folder}, for good.")
        print(f"MLflow ({mlflow}) keeps its experiment, with the curves, policies and report")
        print("that it was sent. Delete that in MLflow's UI.")
        if not yes:
            typer.confirm("Delete?", abort=True)

    left = opened(name, storage).delete(confirm=confirm)
    print(f"Deleted {name}." + f" Its folder also holds {', '.join(left)}, which stay." * bool(left))
