"""The rows of the tables in time: the coarsest mesh through them, and the inputs between them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xlsmodel.caching import cached
from xlsmodel.continuous import radau
from xlsmodel.continuous.constants import Constants, constants_of
from xlsmodel.continuous.initial import initial_columns
from xlsmodel.continuous.jumps import switching_times
from xlsmodel.continuous.mesh import Mesh
from xlsmodel.continuous.system import System, first_order, value_of
from xlsmodel.errors import DataError, ModelError
from xlsmodel.problem.build import build_problem
from xlsmodel.problem.input.clocks import Clock
from xlsmodel.problem.input.tables import Table
from xlsmodel.problem.options import Options
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.samples import Columns, require_names
from xlsmodel.symbolic.calculus import numeric
from xlsmodel.symbolic.spec import CLOCK, Spec

_SECOND = np.timedelta64(1, "s")


class Between(NamedTuple):
    """For each step, the rows of an input's samples around it, and the later one's ``shares``.

    Those are for the stages, and then for the end of the step once any jump there is made.
    """

    earlier: np.ndarray
    later: np.ndarray
    shares: np.ndarray

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        earlier, later = samples[self.earlier, None], samples[self.later, None]
        return np.where(self.shares == 1, later, earlier + self.shares * (later - earlier))


@dataclass(frozen=True, eq=False)
class Schedule:
    """``problem`` has the rows as those of a static model, and ``times`` their times.

    The inputs that are ``held`` keep each value until the next. ``start`` is the user's. A record
    begins at the ``origin``, or if that is None at its first row.
    """

    problem: Problem
    times: np.ndarray
    held: frozenset[str]
    start: dict[str, float]
    origin: float | None

    @cached
    def constants(self) -> Constants:
        return constants_of(self.problem.spec)

    @cached
    def system(self) -> System:
        return self.constants.field.system

    @cached
    def records(self) -> np.ndarray:
        """That of each row."""
        samples = self.problem.layout.samples
        return np.arange(len(samples)).repeat(samples)

    @cached
    def firsts(self) -> np.ndarray:
        """The first row of each record."""
        return np.flatnonzero(np.diff(self.records, prepend=-1))

    def is_read(self, name: str) -> np.ndarray:
        """The rows that have a value of this variable."""
        gaps = self.problem.gaps
        return ~gaps[name][0] if name in gaps else np.ones(len(self.times), bool)

    @cached
    def mesh(self) -> Mesh:
        times, records, system = self.times, self.records, self.system
        rows, firsts = np.arange(len(times)), self.firsts
        entries = self.constants.entries(self.problem.values, len(rows))
        starts = times[firsts] if self.origin is None else np.full(len(firsts), self.origin)
        owners, switches = self._switches(firsts)
        is_inside = (starts[owners] < switches) & (
            switches <= np.maximum.reduceat(times, firsts)[owners]
        )
        extra = [(records[firsts] + 1j * starts)[starts < times[firsts]]]
        switches = (owners + 1j * switches)[is_inside]
        places = records + 1j * times  # which sorts by record, and then by time
        if len(system.unknowns) > len(system.states):
            # An algebraic variable jumps with what it reads, in a step of no length.
            may_jump = self.held or (entries != entries[firsts][records]).any()
            extra += [np.setdiff1d(places, places[firsts])] * bool(may_jump) + [switches]
        else:
            extra.append(np.setdiff1d(switches, places))
        places = np.concatenate([added := np.unique(np.concatenate(extra)), places])
        order = np.argsort(places, kind="stable")
        places, rows = places[order], np.r_[np.full(len(added), -1), rows][order]
        is_first = np.diff(places.real, prepend=-1) > 0
        lengths = np.diff(places.imag, prepend=0) * ~is_first
        # A step has the labels of the row that it leaves from.
        latest = np.maximum.accumulate(rows)
        sources = np.where(lengths > 0, np.roll(latest, 1), latest)
        sources = np.maximum(sources, firsts[places.real.astype(int)])
        blank = np.empty((len(rows), radau.STAGES, len(system.inputs)))
        mesh = Mesh(places.imag, lengths, is_first, rows, lengths, blank, entries[sources])
        for k, name in enumerate(system.inputs):
            blank[..., k] = self._input(name, mesh)
        return mesh

    def _input(self, name: str, mesh: Mesh) -> np.ndarray:
        if name == CLOCK:  # a step ends just before any switch at its end
            ends = np.where(mesh.lengths > 0, np.nextafter(mesh.times, -np.inf), mesh.times)
            return np.column_stack([mesh.stage_times[:, :-1], ends])
        if name in self.system.spec.noise:
            return np.zeros((1, 1))
        return self.between(name, mesh)(self.problem.values[name][0])[:, :-1]

    def between(self, name: str, mesh: Mesh) -> Between:
        """Before its first sample and after its last, an input has the value of that."""
        rows = np.flatnonzero(self.is_read(name))
        first, last = (
            np.searchsorted(self.records[rows], mesh.records, s) for s in ("left", "right")
        )
        if (first == last).any():
            where = f" in record {mesh.records[(first == last).argmax()]}" * (len(mesh.firsts) > 1)
            raise DataError(f"the input {name} has no value{where}.")
        steps = np.arange(len(mesh))
        after = np.searchsorted(mesh.read[rows], steps)
        earlier, later = (rows[np.clip(each, first, last - 1)] for each in (after - 1, after))
        width = (self.times[later] - self.times[earlier])[:, None]
        times = np.column_stack([mesh.stage_times, mesh.times]) - self.times[earlier, None]
        shares = times / np.where(width > 0, width, np.inf) * (name not in self.held)
        is_own = mesh.read[later] == steps
        shares[is_own, -1] = shares[is_own & (mesh.lengths == 0)] = 1.0
        return Between(earlier, later, shares)

    def _switches(self, firsts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each record, and a time in it at which a condition such as t < 5 changes."""
        system, values = self.system, self.problem.values
        names = [name for name in system.inputs if name != CLOCK]
        times = [np.zeros(0)]
        if formulas := switching_times(system):
            columns = (self._first_values(name, firsts) for name in names if name in values)
            found = numeric([*map(value_of, names)], formulas)(*columns)
            times = [np.broadcast_to(each, firsts.shape) for each in found]
        return np.tile(np.arange(len(firsts)), len(formulas)), np.concatenate(times)

    def _first_values(self, name: str, firsts: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero(self.is_read(name))
        return np.r_[self.problem.values[name][0, rows], np.nan][np.searchsorted(rows, firsts)]


def in_numbers(clocks: Sequence[Clock], origins: Sequence[Clock] = ()) -> list[np.ndarray]:
    """Durations are seconds, and dates the seconds since their record, or its ``origin``, began."""
    found = []
    for clock, origin in zip(clocks, origins or clocks, strict=True):
        ticks = clock.ticks - origin.ticks[0] if clock.ticks.dtype.kind == "M" else clock.ticks
        found.append(ticks / _SECOND if clock.is_dated else 1.0 * ticks)
    return found


def read_schedule(
    spec: Spec,
    columns: Columns,
    tables: Sequence[Table],
    options: Options,
    times: Sequence[np.ndarray],
) -> Schedule:
    """``spec`` has its labels, and the rows of each record are in the order of its ``times``."""
    assert spec.dynamics
    system, origin = first_order(spec.groups.declared or spec), spec.dynamics.origin
    columns = columns | initial_columns(system.spec, options.initial, len(tables))
    columns = {name: _filled_out(name, arrays, times) for name, arrays in columns.items()}
    blank = [np.full(len(each), np.nan) for each in times]
    columns = dict.fromkeys(spec.series, blank) | columns | {CLOCK: [*times]}
    columns = {name: columns[name] for name in spec.variables if name in columns}
    problem, pairing, start = build_problem(
        spec, columns, tables, options._replace(initial=None), False
    )
    if pairing.parts:
        raise ModelError("differential equations must be real. Write one for each part.")
    inputs = [name for name in system.inputs if name in spec.measured]
    held = inputs if options.hold is True else options.hold or ()
    held = require_names(held, inputs, "hold", "measured input")
    schedule = Schedule(problem, np.concatenate(times), frozenset(held), start, origin)
    if origin is not None and schedule.times.min() < origin:
        row = problem.layout.row_name(problem.layout.series[0], int(schedule.times.argmin()))
        raise DataError(
            f"{spec.equations[spec.initials[0]].text} starts the model at {origin:g}, but {row} "
            f"has the earlier time {schedule.times.min():g}. Drop such rows, or start earlier."
        )
    for name in inputs:
        if any(value.has(value_of(name)) for value in system.initials.values()):
            _require_constant(schedule, name)
    return schedule


def _filled_out(
    name: str, arrays: list[np.ndarray], times: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """A single value holds throughout its record."""
    for array, ticks in zip(arrays, times, strict=True):
        if array.size > 1 and array.shape != ticks.shape:
            raise DataError(f"{name} has shape {array.shape}, but there are {len(ticks)} times.")
    return [
        a if a.shape == t.shape else np.resize(a, t.shape)
        for a, t in zip(arrays, times, strict=True)
    ]


def _require_constant(schedule: Schedule, name: str) -> None:
    problem, rows = schedule.problem, np.flatnonzero(schedule.is_read(name))
    if name in problem.noise.noisy:
        raise ModelError(
            f"{name} gives an initial value, and so must be exact. If it is uncertain, make the "
            "initial value a parameter, with a prior."
        )
    changes = (np.diff(problem.values[name][0, rows]) != 0) & (np.diff(schedule.records[rows]) == 0)
    if changes.any():
        raise DataError(
            f"{name} gives an initial value, and so must be constant within a record, but it "
            f"changes in {problem.layout.row_name(name, rows[1 + changes.argmax()])}. If the table "
            "holds several experiments, name the column of their labels in by=."
        )
