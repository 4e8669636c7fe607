"""The one loop that every solver runs in. It owns the limits, the history and the verdict."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from numbers import Integral, Real
from typing import ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from xlsmodel.errors import ModelError
from xlsmodel.estimation import batch
from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.objective import LocalModel, Objective
from xlsmodel.estimation.stability import stabilised
from xlsmodel.linalg import small
from xlsmodel.linalg.vectors import Vector


class Status(IntEnum):
    CONVERGED = 0
    OUT_OF_STEPS = 1
    STALLED = 2
    NO_VALUE = 3

    def __str__(self) -> str:
        return (
            "converged",
            "used up its iterations",
            "could make no more progress",
            "found no point at which the equations have a finite value",
        )[self]


Memory = TypeVar("Memory")


class State(NamedTuple, Generic[Memory]):
    """An iterate.

    ``gap`` is the squared distance to a stationary point, as a share of the squared size of the
    residuals: it has no units, and is infinite where untested. ``memory`` is the solver's own.
    """

    phi: np.ndarray
    value: np.ndarray
    gap: np.ndarray
    stalled: np.ndarray
    memory: Memory


class Details(NamedTuple):
    """What holds an estimate in place beyond the cost and simple bounds, and what follows from it.

    ``active`` has the texts of the constraints that bind, and ``ties`` counts their rows on true
    values. The rows of ``normals`` are directions of θ that they bar, and ``pressed`` marks the
    parameters of the inequalities among them, and of the ``penalty``. ``standardised`` is u, and is
    empty where the true values follow from φ alone. ``determined`` marks, by variable, gaps that
    constraints help to fill. ``fault`` is the error that ended the run, or None.
    """

    standardised: Vector
    determined: Vector
    penalty: np.ndarray
    active: np.ndarray
    ties: np.ndarray
    normals: np.ndarray
    pressed: np.ndarray
    fault: np.ndarray


@lru_cache(maxsize=32)
def unconstrained(members: int, count: int) -> Details:
    """The Details of estimates that nothing holds."""
    active, fault = (np.broadcast_to(boxed(item), members) for item in ((), None))
    normals, pressed = small.zeros((members, count, count)), small.zeros((members, count), bool)
    ties = small.zeros(members, int)
    return Details({}, {}, small.zeros(members), active, ties, normals, pressed, fault)


def boxed(item: object) -> np.ndarray:
    """An array for one member that holds any object."""
    return np.fromiter([item], object, 1)


class Outcome(NamedTuple):
    """The estimate, and the local model within the tolerance of it."""

    phi: np.ndarray
    local: LocalModel
    details: Details


class Run(NamedTuple):
    """``history`` holds, for each member, the array of its objective at each iteration."""

    phi: np.ndarray
    local: LocalModel
    details: Details
    status: np.ndarray
    start: np.ndarray
    history: np.ndarray


@dataclass(frozen=True)
class Solver(ABC):
    """A method's options, and how it starts, steps and ends."""

    max_iter: int
    tol: float

    name: ClassVar[str]

    def __post_init__(self) -> None:
        if not isinstance(self.max_iter, Integral) or self.max_iter < 0:
            raise ModelError(f"max_iter must be a whole number, not {self.max_iter!r}.")
        if not isinstance(self.tol, Real) or not 0 <= self.tol < 1:
            raise ModelError(f"tol must be a number from 0 to 1, not {self.tol!r}.")

    def moves_levels(self, objective: Objective) -> bool:
        """Whether it estimates noise levels along with θ. If not, they are updated between runs."""
        return False

    def own_start(self, objective: Objective) -> np.ndarray | None:
        """The start that the method itself prescribes, if any."""
        return None

    def value(self, objective: Objective, phi: np.ndarray) -> float:
        """The objective of a single member, at any φ."""
        inner = eliminate(objective.problem, phi)
        evidence = objective.evidence_sums(phi).cost
        return float((inner.cost + objective.added(inner)[:, 0] + evidence)[0])

    @abstractmethod
    def begin(self, objective: Objective, phi: np.ndarray) -> State: ...

    @abstractmethod
    def advance(self, objective: Objective, state: State) -> State: ...

    @abstractmethod
    def finish(self, objective: Objective, state: State) -> Outcome: ...


def estimate(objective: Objective, solver: Solver, start: np.ndarray) -> Run:
    """Iterate from one start for each member. A member that ends leaves the batch."""
    state = solver.begin(objective, stabilised(objective, objective.nearest(start)))
    members, goal = np.arange(len(start)), solver.tol**2
    values: list[np.ndarray] = []
    ended: list[tuple[np.ndarray, np.ndarray, np.ndarray, Outcome]] = []
    for iteration in range(solver.max_iter + 1):
        values.append(_in_place(state.value, members, len(start)))
        has_value, is_short = np.isfinite(state.value), state.gap <= goal
        is_last = iteration == solver.max_iter
        if (
            is_last
            or small.some(is_short)
            or small.some(state.stalled)
            or not small.every(has_value)
        ):
            status = _status(has_value, is_short, state.stalled)
            record = (members, np.array([iteration + 1]).repeat(len(members)), status)
            if is_last or small.every(done := status != int(Status.OUT_OF_STEPS)):
                ended.append((*record, solver.finish(objective, state)))
                break
            leaving, staying = np.flatnonzero(done), np.flatnonzero(~done)
            outcome = solver.finish(objective.take(leaving), batch.take(state, leaving))
            ended.append((*batch.take(record, leaving), outcome))
            objective, state = objective.take(staying), batch.take(state, staying)
            members = members[staying]
        state = solver.advance(objective, state)
    members, lengths, status, outcome = batch.joined(ended)
    if len(ended) > 1:
        lengths, status, outcome = batch.take((lengths, status, outcome), np.argsort(members))
    rows = zip(np.array(values).T, lengths.tolist(), strict=True)
    history = np.fromiter((row[:length] for row, length in rows), object, len(start))
    return Run(outcome.phi, outcome.local, outcome.details, status, start, history)


def _in_place(values: np.ndarray, members: np.ndarray, count: int) -> np.ndarray:
    """The values of those that are left, in their places among all members."""
    if len(members) == count:
        return values
    whole = np.empty(count)
    whole[members] = values
    return whole


def _status(has_value: np.ndarray, is_short: np.ndarray, stalled: np.ndarray) -> np.ndarray:
    """Each member's, were it to end now."""
    if small.every(has_value & is_short):
        return np.zeros(len(is_short), int)
    ends = [int(status) for status in (Status.NO_VALUE, Status.CONVERGED, Status.STALLED)]
    return np.select([~has_value, is_short, stalled], ends, int(Status.OUT_OF_STEPS))


def preceded(run: Run, earlier: Iterable[np.ndarray]) -> Run:
    """The run, with each member's history after the values that led up to its start."""
    history = run.history.copy()
    for member, values in enumerate(earlier):
        history[member] = np.concatenate([values, history[member]])
    return run._replace(history=history)
