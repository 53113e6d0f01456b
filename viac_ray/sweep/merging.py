"""Bringing a sweep's runs from another storage, so that two sites can share out a grid."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from viac_ray.errors import UserError
from viac_ray.provenance.user_code import Fingerprint, env_keys, lists_modules, references
from viac_ray.runs import Run
from viac_ray.search.entry import check_entrants
from viac_ray.search.races import SEARCH, entrants
from viac_ray.storage.files import Damaged, Folder
from viac_ray.storage.labels import LABELS
from viac_ray.storage.lease import Lease, check_held, live_holder
from viac_ray.storage.run_folder import SETTLED, Commit
from viac_ray.storage.run_writer import RunWriter
from viac_ray.storage.sweep_folder import Launch, SweepFolder
from viac_ray.words import plural

PARALLEL_RUNS = 4  # Each holds one replay file in memory.
# No launch takes this number. Its record lists every merged run, even one that no last launch asks for.
MERGED_LAUNCH = 0
Code = dict[str, Fingerprint]


@dataclass(frozen=True)
class Merged:
    """The source's runs that were `copied`, and those that were `kept` as they are, being as far here."""

    copied: list[Run]
    kept: list[Run]


def merge_sweep(
    source: SweepFolder, sweep: SweepFolder, same_code: bool, say: Callable[[str], None]
) -> Merged:
    """Copies each run that is further in `source`. A merge that is cut short can be repeated."""
    if sweep.folder.is_also(source.folder):
        raise UserError(f"{source.storage} is the sweep's own storage. Name the other one as the source.")
    if holder := live_holder(source.lease):
        raise UserError(f"{source.folder} is being run on {holder.host}. Wait for it, or stop it.")
    offered = source.last_launch()
    with Lease(sweep.lease, f"The sweep {sweep.name}", say=say) as number:
        launched = next(iter(sweep.launches()), None)
        own = sweep.last_launch() if launched else replace(offered, runs=[], code={}, tracking_uri=None)
        if bool(own.search) != bool(offered.search):
            raise UserError(
                f"{sweep.name} is a search in only one of {source.storage} and {sweep.storage}. "
                "Nothing was merged. Launch both with `search`, or both without."
            )
        if own.search:
            merged_runs = {run.id: run for run in entrants([*own.runs, *offered.runs], own.search)}
            check_entrants([*merged_runs.values()], own.search)
        theirs, ours = _with_commits(source), _with_commits(sweep)
        their_code, our_code = _code_behind(theirs, offered), _code_behind(ours, own)
        if (names := _differences(their_code, our_code)) and not same_code:
            raise UserError(
                f"Your code differs between {source.storage} and {sweep.storage}: {', '.join(names)}.\n"
                "Nothing was merged. Pass --same-code if the difference changes no result."
            )
        # The code is recorded first, so that no result is ever here without it.
        _copy_files(source.folder / "code", sweep.folder / "code")
        code = offered.code | own.code | {key: offered.code[key] for key in their_code.keys() & offered.code}
        code |= {key: own.code[key] for key in our_code.keys() & own.code}
        known = {run.id for run in own.runs}
        runs = [*own.runs, *(run for run in offered.runs if run.id not in known)]
        if labels := offered.options.get(LABELS, {}) | own.options.get(LABELS, {}):
            own = replace(own, options=own.options | {LABELS: labels})
        # A search decides again at its next launch, from all the runs.
        sweep.save_launch(
            number, replace(own, runs=runs, code=code, decisions={} if launched else own.decisions)
        )
        own = replace(own, options=own.options | {SEARCH: None})
        every = sorted([*sweep.all_runs(), *source.all_runs()], key=lambda run: run.steps or 0)
        sweep.save_launch(MERGED_LAUNCH, replace(own, runs=[*{r.id: r for r in every}.values()], code=code))

        def bring(run: Run) -> bool | Damaged:
            check_held(sweep.lease, number)
            try:
                writer, offer = RunWriter(sweep.run(run)), source.run(run)
                if further := _progress(commit := offer.history()[0]) > _progress(writer.commit):
                    _copy_files(offer.folder / "logs", writer.run.folder / "logs")
                    writer.adopt(offer, commit)
            except Damaged as damage:
                return damage
            return further

        started = [run for run, commit in theirs if commit.attempt]
        outcomes = list(zip(started, sweep.folder.map(bring, started, PARALLEL_RUNS), strict=True))
    merged = Merged(*([run for run, outcome in outcomes if outcome is wanted] for wanted in (True, False)))
    if damage := [str(outcome) for _, outcome in outcomes if isinstance(outcome, Damaged)]:
        raise UserError(
            "\n".join([f"Copied {plural(len(merged.copied), 'run')}, but left {len(damage)} out:", *damage])
        )
    return merged


def _with_commits(sweep: SweepFolder) -> list[tuple[Run, Commit]]:
    runs = sweep.all_runs()
    return list(zip(runs, sweep.map(lambda run: sweep.run(run).latest(), runs), strict=True))


def _progress(commit: Commit) -> tuple[object, ...]:
    """Of two copies at one step, a settled one is further, and then one that can still be extended."""
    reached = max(commit.step, commit.last_row_step)
    return reached, commit.position, commit.state in SETTLED, commit.has_replay, commit.attempt > 0


def _code_behind(runs: Iterable[tuple[Run, Commit]], launch: Launch) -> Code:
    """By key, the modules and files that made results. A launch's record stands over a run's own."""
    code: Code = defaultdict(dict)
    for run, commit in runs:
        for key in references(run) if commit.checkpoints or commit.row_files else []:
            read = commit.files if key in env_keys(run) and not lists_modules(key) else {}
            code[key] |= read | launch.code.get(key, {})
    return code


def _differences(one: Code, other: Code) -> list[str]:
    """The modules and files that both sides used at one revision, with other contents."""
    ours, theirs = _hashes(one), _hashes(other)
    # None marks a file that the environment writes.
    changed = {k[1] for k in ours.keys() & theirs if ours[k] != theirs[k] and None not in ours[k] | theirs[k]}
    return sorted(changed)


def _hashes(code: Code) -> dict[tuple[str, str], set[str | None]]:
    hashes = defaultdict(set)
    for key, fingerprint in code.items():
        for name, each in fingerprint.items():
            hashes[key.partition("/")[0], name].add(each)
    return hashes


def _copy_files(source: Folder, folder: Folder) -> None:
    for name in set(source.files()) - set(folder.files()):
        folder.write(name, source.read(name))
