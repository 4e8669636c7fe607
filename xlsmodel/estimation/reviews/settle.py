"""Solve a task, and refit those members in which one of its reviews finds a bias."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xlsmodel.estimation import batch
from xlsmodel.estimation.solve import solve
from xlsmodel.estimation.solvers.loop import Run, estimate
from xlsmodel.estimation.starts.race import is_sound
from xlsmodel.estimation.task import Refit, Task


class Settled(NamedTuple):
    """Some members of a batch, by their places in it, with the task that they came to."""

    members: np.ndarray
    task: Task
    run: Run

    def where(self, mask: np.ndarray) -> list[Settled]:
        """These of its members, if there are any."""
        places = np.flatnonzero(mask)
        if len(places) in (0, len(mask)):
            return [self] * bool(len(places))
        return [Settled(self.members[places], self.task.take(places), batch.take(self.run, places))]

    @property
    def is_sound(self) -> np.ndarray:
        return is_sound(self.run) & ~self.run.local.is_blind(self.task.objective.plan.count)


def settle(task: Task, start: np.ndarray | None = None) -> list[Settled]:
    """As ``solve``, but members that need different estimators come back apart."""
    task, run = solve(task, start)
    return reviewed(Settled(np.arange(len(run.phi)), task, run))


def reviewed(whole: Settled) -> list[Settled]:
    if not whole.task.reviews:
        return [whole]
    review, *others = whole.task.reviews
    whole = whole._replace(task=replace(whole.task, reviews=tuple(others)))
    is_biased, signs = review.finds(whole.task, whole.run)
    done, left = whole.where(~is_biased), whole.where(is_biased)
    for remedy in review.remedies:
        if left:
            (part,) = left
            own = batch.take(signs, np.searchsorted(whole.members, part.members))
            mended, left = _remedied(part, remedy(part.task, part.run, own), review.is_demanded)
            done += mended
    for part in left:
        unmended = (*part.task.unmended, review)
        done.append(part._replace(task=replace(part.task, unmended=unmended)))
    return [each for part in done for each in reviewed(part)]


def _remedied(
    part: Settled, refit: Refit | None, is_final: bool
) -> tuple[list[Settled], list[Settled]]:
    """The members that it mends, and the others as they were."""
    if refit is None:
        return [], [part]
    is_done = np.isfinite(refit.start).all(-1)
    is_needless = is_done & refit.is_needless
    done, places = part.where(is_needless), np.flatnonzero(is_done & ~is_needless)
    if len(places):
        task, start = refit.task.take(places), refit.start[places]
        is_root = refit.is_root
        found = (
            (task, estimate(task.objective, task.solver, start)) if is_root else solve(task, start)
        )
        again = Settled(part.members[places], *found)
        is_done[places] = again.is_sound | is_final
        done += again.where(is_done[places])
    return done, part.where(~is_done)
