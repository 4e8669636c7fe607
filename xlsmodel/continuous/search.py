"""The best course that the starts lead to: smooth the readings, match slopes, and tighten."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from xlsmodel.continuous.collocation import Course
from xlsmodel.continuous.options import has_process_noise
from xlsmodel.continuous.refinement import TOLERANCE, needed_pieces, split
from xlsmodel.continuous.relaxation import TIGHT, Freedom, Stage, descended
from xlsmodel.continuous.schedule import Schedule
from xlsmodel.continuous.starts import Starts
from xlsmodel.continuous.target import Target
from xlsmodel.problem.constraints import Constraints

# The tightness of each stage. Equations with noise of their own stop after the first few.
_STAGES, _NOISY_STAGES = (1.0, 30.0, 1e3, 3e4, 1e6, TIGHT), 2
# The stages that the starts begin at, in turn; and those after which the mesh is looked at.
_FIRST_STAGES, _CHECKED = (0, 2, 1), (1e3, TIGHT)
# A stage goes on while a step gains this share of the cost, for at most so many steps.
_ROUGH, _FEW_STEPS = 0.02, 15
_CLOSE, _MANY_STEPS = 1e-4, 40
# The search ends with a course that leaves only noise, or that so many starts have come to.
_MOST_STARTS, _AGREEING = 30, 3
# While a start is on trial, its mesh grows by at most this factor, in so many rounds.
_TRIAL_GROWTH, _TRIAL_ROUNDS = 12, 3
# Costs are alike within this share, or this amount. Refining that raises one so much has lost it.
_ALIKE, _ROUNDING, _LOST = 2e-3, 1e-10, 100
# With noise in the dynamics the cost lacks the likelihood's determinant, and ranks only roughly.
_ALIKE_IF_NOISY = 1.0
_MOST_ROUNDS, _MOST_EXCHANGES = 30, 10


class Found(NamedTuple):
    """A course, the readings with the levels that it gives them, and how its constants moved.

    ``hidden_sizes`` are the likely ones of the hidden unknowns, where noise drives any state.
    """

    course: Course
    target: Target
    freedom: Freedom
    hidden_sizes: np.ndarray


class _Trial(NamedTuple):
    cost: float
    course: Course
    freedom: Freedom


class Search:
    """If all the constants are ``known``, only the path is searched for."""

    def __init__(
        self,
        schedule: Schedule,
        constraints: Constraints = Constraints(),  # noqa: B008
        known: np.ndarray | None = None,
    ) -> None:
        self.target, self._is_noisy = Target.of(schedule), has_process_noise(schedule.problem)
        self._starts = Starts(schedule, self.target, constraints, known)
        # A hidden disturbance may shrink to nothing, and its own size is then no measure of it.
        self._floors = self._starts.hidden_sizes if self._is_noisy else np.zeros(1)
        self._stages = _STAGES[: _NOISY_STAGES if self._is_noisy else None]

    def __iter__(self) -> Iterator[Found]:
        """The best course; and then, should that not serve, the best of the others."""
        trials, spent = list[_Trial](), list[_Trial]()
        is_hidden = bool(self._starts.is_hidden.any())
        # Under loose equations, hidden states would carry a complete start to another minimum.
        is_led = is_hidden and self._starts.is_complete

        def taken() -> Iterator[Found]:
            trials.remove(leader := self._leaders(trials)[0])
            if found := self._polished(leader.course, leader.freedom):
                yield found
                spent.append(leader)
                trials[:] = filter(is_new, trials)

        def is_new(trial: _Trial) -> bool:
            return all(len(self._leaders([trial, old])) == 1 for old in spent)

        for turn, (start, freedom) in enumerate(islice(self._starts, _MOST_STARTS)):
            first = _FIRST_STAGES[(turn + is_led) % len(_FIRST_STAGES)] * (not self._is_noisy)
            course = self._tried(start, freedom, first)
            if course and is_new(trial := _Trial(self._cost(course), course, freedom)):
                trials.append(trial)
                leaders = self._leaders(trials)
                # A hidden state can mimic much, so it takes one more start to vouch for it.
                needed = is_hidden + (1 if self._leaves_noise(*leaders[0][:2]) else _AGREEING)
                if len(leaders) >= needed:
                    yield from taken()
        for _ in range(_AGREEING):
            yield from taken() if trials else ()

    def exchanges(self, course: Course) -> list[Course]:
        """Courses that fit as well, from two constants in each other's place.

        Only a hidden state can make up for that, as the gut's does when two rates change places.
        """
        freedom, least, found = self._starts.freedom(np.abs(course.values)), self._cost(course), []
        free = np.flatnonzero(freedom.ties >= 0) if self._starts.is_hidden.any() else ()
        for pair in map(list, islice(combinations(free, 2), _MOST_EXCHANGES)):
            values, ties = course.values.copy(), freedom.ties.copy()
            values[pair], ties[pair] = values[pair[::-1]], -1
            # The others adapt first, or the two would slide back.
            rest = replace(freedom, ties=np.unique(ties, return_inverse=True)[1] - 1)
            other = self._tried(replace(course, values=values), rest, max(_FIRST_STAGES))
            if other and self._cost(other) < (1 + _ROUGH) * least + _ROUNDING:
                found.append(other)
        return found

    def _tried(self, start: Course, freedom: Freedom, first: int) -> Course | None:
        stages, most = self._stages[first:], _TRIAL_GROWTH * len(start.mesh)
        # A hidden state gets its own start: the path that the first constants give it.
        settling = [(stages[0], freedom.frozen)] * 2 * bool(self._starts.is_hidden.any())
        course: Course | None = start
        for tightness, free in (*settling, *((each, freedom) for each in stages)):
            course = course and self._stage(course, tightness, free)
            if course and free is freedom and tightness in _CHECKED:
                course = self._refined(course, tightness, freedom, most)
        return course

    def _stage(self, course: Course, tightness: float, freedom: Freedom) -> Course | None:
        limits = (_CLOSE, _MANY_STEPS) if tightness == TIGHT else (_ROUGH, _FEW_STEPS)
        course = course.within_domain()
        return descended(course, Stage.at(course, self.target, tightness), freedom, *limits)

    def _refined(self, course: Course, tightness: float, freedom: Freedom, most: int) -> Course:
        """Until the mesh no longer matters much to the cost."""
        for _ in range(_TRIAL_ROUNDS):
            target = self.target.fitted_to(self.target.misses(course))
            counts = needed_pieces(course, target, np.sqrt(target.cost(course)) / 4 + TOLERANCE)
            if counts is None or counts.sum() > most:
                break
            course = self._stage(split(course, counts), tightness, freedom) or course
        return course

    def _cost(self, course: Course) -> float:
        """With what the equations still miss by, which is most of it if the search has stalled."""
        cost = Stage.at(course, self.target, self._stages[-1], self._floors).cost(course)
        return float(np.nan_to_num(cost, nan=np.inf))

    def _misfit(self, course: Course) -> float:
        """The readings' part of the cost."""
        target = self.target
        return float(
            np.square(target.unit * target.misses(course) / target.sigmas)[target.is_read].sum()
        )

    def _leaves_noise(self, cost: float, course: Course) -> bool:
        """Whether the equations hold, and the misses are too small or too rough to be bettered."""
        target = self.target
        series = (target.misses(course) / target.sigmas).T[target.is_read.T]
        whole, squares = np.square(target.ranges / target.sigmas).sum(), series @ series
        if self._is_noisy or cost > 1.1 * self._misfit(course) + 1e-12 * len(series):
            return False
        has_sigmas = (target.levels < 0)[target.counts > 0].all()
        if has_sigmas and squares > len(series) + 3 * len(series) ** 0.5:
            return False
        is_rough = series[1:] @ series[:-1] < min(2 / np.sqrt(len(series)), 0.3) * squares
        return bool(squares < 1e-8 * whole or (is_rough and squares < 0.03 * whole))

    def _polished(self, course: Course, freedom: Freedom) -> Found | None:
        """With each level estimated, on a mesh that is fine enough for those.

        None if a finer mesh cannot follow it: a long step may rest on a branch that is unstable,
        or cross a pole.
        """
        target, field, is_read = self.target, course.field, self.target.is_read
        fitted = freedom.count + len(course.mesh.firsts) * (field.states - len(field.given))
        floor, cost = target.unit**2 * target.counts.sum(), self._cost(course)
        most = _LOST * cost + floor
        for _ in range(_MOST_ROUNDS * (not self._is_noisy)):
            before, target = target, target.fitted_to(target.misses(course), fitted)
            counts = needed_pieces(course, target)
            shifts = np.log(target.sigmas[is_read] / before.sigmas[is_read])
            if counts is None and np.ptp(shifts) < 0.1:
                break
            course = course if counts is None else split(course, counts)
            stage = Stage.at(course, target, TIGHT)
            course = descended(course, stage, freedom, _CLOSE, _MANY_STEPS) or course
            old, cost = cost, self._cost(course)
            is_stuck = cost > max(old / 2, _LOST * self._misfit(course) + floor)
            if counts is not None and (cost > most or is_stuck):
                return None
        return Found(course, target, freedom, self._floors)

    def _leaders(self, trials: list[_Trial]) -> list[_Trial]:
        """Those that are about as good as the best, in the order of their starts."""
        least, share = min(t.cost for t in trials), _ALIKE_IF_NOISY if self._is_noisy else _ALIKE
        return [trial for trial in trials if trial.cost <= (1 + share) * least + _ROUNDING]
