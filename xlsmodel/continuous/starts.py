"""Where a search may start: lines through the readings, and constants of a likely size."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from xlsmodel.caching import cached
from xlsmodel.continuous.collocation import Course
from xlsmodel.continuous.mesh import Cuts
from xlsmodel.continuous.relaxation import Freedom
from xlsmodel.continuous.schedule import Schedule
from xlsmodel.continuous.sensors import behind_sensors
from xlsmodel.continuous.sizes import balance_of, time_scale
from xlsmodel.continuous.system import STEP, value_of
from xlsmodel.continuous.target import Target
from xlsmodel.continuous.waves import drives, peaks
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.constraints import Constraints
from xlsmodel.symbolic.names import primed, unprimed
from xlsmodel.symbolic.spec import CLOCK

# A record has at least so many steps.
_FEWEST_STEPS = 12
# Equal rates can be a point of symmetry, so the first constant starts so much larger than its size,
# and the last so much smaller.
_UNEQUAL = 2.0
# The spread of the logarithms of the draws grows by the first with each start, up to the second.
_WIDER, _WIDEST = 1 / 3, 1.5
# After so many starts, a constant has this chance of being negative.
_POSITIVE_STARTS, _NEGATIVE = 5, 0.2


class Starts:
    """If all the constants are ``known``, only the path is open."""

    def __init__(
        self, schedule: Schedule, target: Target, constraints: Constraints, known: np.ndarray | None
    ) -> None:
        problem, constants = schedule.problem, schedule.constants
        self._schedule, self._target, self._field = schedule, target, constants.field
        self._constants, self._balance = constants, balance_of(constants.field)
        held: Vector = {
            name: np.where(problem.gaps.get(name, False), np.nan, problem.values[name])
            for name in problem.spec.groups.inner
        }
        self._fixed = constants.joined(problem.fixed, held) if known is None else known
        given = constants.joined(schedule.start, problem.guesses)
        self._given = np.where(np.isnan(self._fixed), given, self._fixed)
        ends = ({name: pair[side] for name, pair in constraints.bounds.items()} for side in (0, 1))
        bounds = np.array([constants.joined(each, {}) for each in ends])
        self._bounds = np.where(np.isnan(bounds), [[-np.inf], [np.inf]], bounds)

    def __iter__(self) -> Iterator[tuple[Course, Freedom]]:
        """The user's comes first, completed by the likeliest sizes. Draws follow without end."""
        rng, seen = np.random.default_rng(0), self._lines
        if self.is_hidden.any():
            first = self._drawn(seen, 0, np.random.default_rng(0))[0]
            seen = replace(seen, path=seen.path + behind_sensors(first, self.is_hidden))
        for turn in count():
            yield self._drawn(self._lines if turn % 2 else seen, turn, rng)

    def _drawn(self, lines: Course, turn: int, rng: np.random.Generator) -> tuple[Course, Freedom]:
        owners, number = self._constants.owners, len(self._field.constants)
        spread, is_open = min(turn * _WIDER, _WIDEST), np.isnan(self._fixed)
        sizes, hidden = np.split(self._sizes(lines, np.exp(spread * rng.normal())), [number])
        factors = np.exp(spread * rng.normal(size=number))
        hidden = hidden * np.exp(spread / 2 * rng.normal(size=len(hidden)))
        drawn = sizes * (factors if turn else np.geomspace(_UNEQUAL, 1 / _UNEQUAL, number))
        is_negative = rng.random(number) < _NEGATIVE * (turn > _POSITIVE_STARTS)
        drawn = np.where(is_negative & ~self._balance.keep_sign, -drawn, drawn)
        for k, (place, (factor, power)) in enumerate(drives(self._field).items()):
            if len(self._peaks):
                drawn[place] = (self._peaks[(turn + k) % len(self._peaks)] / factor) ** (1 / power)
        values = self._given * np.where(is_open & (turn > 1), factors[owners], 1.0)
        values = np.where(np.isnan(values), drawn[owners] * ~self._constants.is_draw, values)
        path = lines.path + ~lines.path.any((0, 1)) * hidden
        course = replace(lines, path=path, values=values.clip(*self._bounds))
        return course, self.freedom(sizes[owners])

    def freedom(self, sizes: np.ndarray) -> Freedom:
        """A constant whose label changes within a record has one value for them all."""
        constants, mesh = self._constants, self._schedule.mesh
        owners, is_draw = constants.owners, constants.is_draw
        is_mixed = (mesh.entries != mesh.entries[mesh.firsts][mesh.records]).any(0)[owners]
        ties = np.where(is_mixed, constants.starts[owners], np.arange(len(owners)))
        ties[~np.isnan(self._fixed) | (is_mixed & is_draw)] = -1
        ties = np.unique(np.r_[-1, ties], return_inverse=True)[1][1:] - 1
        keep_sign = self._balance.keep_sign[owners] & ~is_draw & (self._given != 0)
        is_prefactor = self._balance.is_prefactor[owners] & ~is_draw
        return Freedom(ties, sizes, keep_sign, is_prefactor, is_draw, self._bounds)

    @cached
    def is_hidden(self) -> np.ndarray:
        """The unknowns of which the tables and the user say nothing."""
        return np.asarray(~self._lines.path.any((0, 1)))

    @property
    def is_complete(self) -> bool:
        """Whether the user has given a value for each constant."""
        return not np.isnan(self._given).any()

    @property
    def hidden_sizes(self) -> np.ndarray:
        """The likely size of each hidden unknown, and zero for the others."""
        return self.is_hidden * self._sizes(self._lines, 1.0)[len(self._field.constants) :]

    @cached
    def _lines(self) -> Course:
        """Through the user's guesses or the readings; for a derivative, their slopes."""
        target, mesh, guesses = self._target, self._schedule.mesh, self._schedule.problem.guesses
        durations = np.add.reduceat(mesh.lengths, mesh.firsts)[mesh.records]
        shares = mesh.lengths / np.where(durations > 0, durations, 1)
        mesh = mesh.cut(Cuts.even(np.ceil(0.99 * _FEWEST_STEPS * shares).clip(1).astype(int)))
        # With the records one after another in time, one interpolation serves them all.
        clock = (mesh.lengths + mesh.is_first * durations.max()).cumsum()
        stages, names = (
            (clock - mesh.times)[:, None] + mesh.stage_times,
            self._field.system.unknowns,
        )
        path = np.zeros((*stages.shape, len(names)))
        for k, name in enumerate(names):
            (state, order), rows = unprimed(name), target.is_read[:, k]
            if name in guesses:
                path[..., k] = np.interp(stages, clock[mesh.read], guesses[name][0])
            elif rows.any():
                path[..., k] = np.interp(stages, clock[mesh.read[rows]], target.readings[rows, k])
            elif order:
                ends, reach = path[:, -1, names.index(primed(state, order - 1))], self._pace / 2
                later, earlier = (np.interp(stages + side * reach, clock, ends) for side in (1, -1))
                path[..., k] = (later - earlier) / (2 * reach)
        return Course(self._field, mesh, path, self._given)

    @cached
    def _series(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The times and readings of each variable in the longest record."""
        schedule, target = self._schedule, self._target
        is_longest = schedule.records == np.bincount(schedule.records).argmax()
        series = zip(target.is_read.T & is_longest, target.readings.T, strict=True)
        return [(schedule.times[at], y[at]) for at, y in series if at.sum() > 2]

    @cached
    def _peaks(self) -> np.ndarray:
        return peaks(self._series, len(drives(self._field)))

    @cached
    def _pace(self) -> float:
        """The time in which the readings change."""
        schedule, scales = self._schedule, [time_scale(*each) for each in self._series]
        otherwise = schedule.mesh.lengths.sum() / len(schedule.mesh.firsts) / 5 or 1.0
        return float(np.exp(np.log([each for each in scales if each > 0] or otherwise).mean()))

    def _sizes(self, lines: Course, slowness: float) -> np.ndarray:
        """Of the Field's constants and then its unknowns, if the states change so much slower."""
        system = self._field.system
        squares = np.square(np.concatenate([lines.path, lines.mesh.inputs], -1)).mean((0, 1))
        known = dict(
            zip(map(value_of, (*system.unknowns, *system.inputs)), squares**0.5, strict=True)
        )
        given = np.fmax.reduceat(np.r_[abs(self._given), 0], self._constants.starts)[:-1]
        known |= zip(self._field.symbols, given, strict=True)
        known |= dict.fromkeys(map(value_of, (STEP, CLOCK)), slowness * self._pace)
        return self._balance.sizes(known)[: len(given) + len(system.unknowns)]
