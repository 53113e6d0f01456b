"""What the other sweeps in a storage have trained already, so that no run is trained twice."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from viac_ray.envs.processes.accesses import hash_of
from viac_ray.errors import StorageError, UserError
from viac_ray.provenance.user_code import Fingerprint, Found, env_keys, lists_modules, references
from viac_ray.provenance.versions import version_problem
from viac_ray.runs import Run
from viac_ray.storage.run_folder import SETTLED, Commit
from viac_ray.storage.sweep_folder import Standing, SweepFolder, state_of
from viac_ray.sweep.plan.packing import Waiting
from viac_ray.words import plural

_UNREADABLE = (StorageError, UserError)  # Another sweep may be private, or be stored by a newer release.


class Offer(NamedTuple):
    """Another sweep's copy of a run. `commit` names its files there, and is otherwise as it would be here."""

    source: SweepFolder
    commit: Commit


class Neighbours:
    """A run is offered only if the same code of the user's, and the same libraries, trained all of it."""

    def __init__(self, sweep: SweepFolder, code: Mapping[str, Found]) -> None:
        self._sweep, self._code = sweep, code
        self._recorded: dict[str, dict[str, Fingerprint]] = {}

    def offers(self, standings: Sequence[Standing]) -> dict[str, Offer]:
        """By run id, the furthest copy of each run that is further elsewhere than it is here."""
        todo = [each for each in standings if each.state not in SETTLED and self._stored_elsewhere]
        found = zip(todo, self._sweep.map(self._best_offer, todo), strict=True)
        return {each.run.id: offer for each, offer in found if offer}

    def left_to_train(self, standings: Sequence[Standing]) -> list[Waiting]:
        """What would remain to do, once every offer had been taken."""
        offers = self.offers(standings)
        commits = [(e.run, offers[e.run.id].commit if e.run.id in offers else e.commit) for e in standings]
        return [Waiting(run, at.position) for run, at in commits if state_of(run, at, None) not in SETTLED]

    @cached_property
    def _stored_elsewhere(self) -> list[tuple[SweepFolder, set[str]]]:
        others, storage = [], self._sweep.storage
        for name in storage.folders():
            with suppress(*_UNREADABLE):
                if name != self._sweep.name and (ids := (other := SweepFolder(storage, name)).run_ids()):
                    others.append((other, set(ids)))
        return others

    def _best_offer(self, own: Standing) -> Offer | None:
        run, offers = own.run, []
        for other in (other for other, ids in self._stored_elsewhere if run.id in ids):
            with suppress(*_UNREADABLE):
                theirs = other.run(run).latest()
                taken = _within_budget(run, theirs)
                if taken and _is_further(taken, own.commit) and self._has_same_code(other, run, theirs):
                    offers.append(Offer(other, replace(taken, taken_from=other.name)))
        return max(offers, key=lambda each: _worth(each.commit), default=None)

    def _has_same_code(self, other: SweepFolder, run: Run, theirs: Commit) -> bool:
        if not theirs.versions or any(map(version_problem, theirs.versions)):
            return False
        for key in references(run):
            if other.name not in self._recorded:
                self._recorded[other.name] = next((each.code for each in other.launches()), {})
            found, recorded = self._code[key], self._recorded[other.name].get(key)
            if recorded is None:
                return False
            # Its environment may have gone on to read files that ours has not yet.
            read = theirs.files if key in env_keys(run) and not lists_modules(key) else {}
            used, now = recorded | read, found.fingerprint
            later = {name: used[name] and hash_of(found.base / name) for name in used.keys() - now}
            if used != now | later:
                return False
        return True


def _within_budget(run: Run, theirs: Commit) -> Commit | None:
    """Their run as far as ours asks, or None if nothing of it would spare us work."""
    budget, every = run.steps or 0, run.settings["eval_every"]
    finished = replace(theirs, state="finished", finished_at=budget, error=None)
    if max(theirs.step, theirs.last_row_step) > budget:
        # Their policy is that of a later step, and must never pass for the policy at ours.
        return replace(finished, checkpoints=[], last_row_step=budget - budget % every)
    if theirs.has_finished(budget):
        return finished
    if theirs.state == "diverged" and theirs.last_row_step + every <= budget:
        return theirs
    return replace(theirs, state="stopped", error=None) if theirs.has_replay else None


def _is_further(taken: Commit, own: Commit) -> bool:
    # What we could go on training is never given up for less.
    if (own.has_replay and not taken.has_replay) or taken.last_row_step < own.last_row_step:
        return False
    return taken.state in SETTLED or taken.position > own.position


def _worth(commit: Commit) -> tuple[object, ...]:
    return commit.state in SETTLED, commit.has_replay, bool(commit.checkpoints), commit.position


def describe_offers(offers: Iterable[Offer]) -> Iterator[str]:
    kinds = Counter((each.source.name, bool(each.commit.checkpoints)) for each in offers)
    for (name, whole), count in kinds.items():
        curves = " It trained them further, so they come as curves, with no policy."
        yield f"Taking over {plural(count, 'run')} from the sweep {name}.{'' if whole else curves}"
