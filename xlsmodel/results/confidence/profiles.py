"""How a criterion rises as one parameter is moved, and the others follow it."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xlsmodel.errors import ModelError
from xlsmodel.estimation import batch
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.solvers.domain import descend
from xlsmodel.estimation.solvers.loop import Run, Status
from xlsmodel.estimation.solvers.newton import Newton
from xlsmodel.estimation.solvers.step import holding
from xlsmodel.linalg import small
from xlsmodel.results.estimates import Estimates
from xlsmodel.results.uncertainty import Uncertainty

_MOST_ROUNDS = 60
# A profile that is still low this many standard errors out is taken never to rise.
_FARTHEST = 1e6
# A crossing is found to this share of its height or distance, or next to the estimate, to the
# second share of a standard error.
_TOLERANCE, _LEAST_BRACKET = 1e-6, 1e-9
# Until a crossing is bracketed, each trial is at most so many times as far out as the last.
_GROWTH = 3
_REFIT = Newton(100)


class _Released(NamedTuple):
    """For a held entry, were it let go: its part of Newton's step, of H⁻¹ and of the sandwich."""

    step: np.ndarray
    reach: np.ndarray
    variance: np.ndarray


class Profiles:
    """Several profiles of one fit, side by side. Member i moves entry ``moved[i]`` of φ."""

    def __init__(self, fit: Estimates, moved: np.ndarray) -> None:
        objective = fit.task.objective
        if objective.needs_cvxpy:
            raise ModelError(
                "a profile takes simple bounds and the Huber loss, but no other constraint, "
                'penalty or loss. Use method="bootstrap".'
            )
        if objective.region.sphere:
            raise ModelError(
                "a normalised parameter cannot move alone, so there is no profile. Set the scale "
                'with fixed= instead, or use method="bootstrap".'
            )
        # Outside a likelihood the levels have no objective to follow, so they stay as estimated.
        is_calibrated = objective.plan.has_value and not objective.plan.is_robust
        profiled = objective if is_calibrated else objective.frozen(fit.run.phi)
        self._task, self._objective, self.moved = fit.task, profiled, moved
        self._centre = fit.run.phi[0, : profiled.plan.size]
        self._held = np.arange(len(self._centre)) == moved[:, None]
        self._bounds = profiled.region.box(profiled.plan.size)
        # Unlike the covariance, this also gives a scale to a parameter that rests on its bound.
        basis = fit.run.local.basis[0, : len(self._centre), : profiled.plan.count]
        sizes = small.norm(basis[moved])[:, None]
        self._errors = np.sqrt(fit.uncertainty.scale[0]) * sizes[:, 0]
        self._directions = basis[moved] / sizes @ basis.T / sizes

        # Levels, and what an edge of the domain holds, start each step where they are.
        self._is_kept = np.r_[fit.run.details.pressed[0], np.ones(profiled.plan.levels, bool)]
        everyone = np.arange(len(moved))
        least = self._refit(everyone, np.tile(self._centre, (len(moved), 1)))
        self._least, self._unit = self._statistic(everyone, least), fit.uncertainty.scale[0]
        if not is_calibrated:
            # Scale the rise so that, near the estimate, it agrees with the standard error.
            whole = self._released(objective, everyone, batch.take(fit.run, 0 * everyone))
            held = self._released(profiled, everyone, least)
            self._unit = whole.variance / (held.reach if profiled.plan.has_value else held.variance)
        self._unit = self._unit * np.ones(len(moved))

    def rise(self, members: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, Run]:
        """The rise in units of χ², with each member's own entry held where it starts."""
        run = self._refit(members, start)
        rise = (self._statistic(members, run) - self._least[members]) / self._unit[members]
        return np.maximum(rise, 0.0), run

    def walk(self, values: np.ndarray) -> np.ndarray:
        """The rise at values (members, steps) that lead away from the estimate; NaN on failure."""
        everyone, rises = np.arange(len(values)), np.empty(values.shape)
        phi = np.tile(self._centre, (len(values), 1))
        for step, targets in enumerate(values.T):
            rise, run = self.rise(everyone, self._start(everyone, phi, targets))
            sound = run.status == Status.CONVERGED
            rises[:, step] = np.where(sound, rise, np.nan)
            phi[sound] = run.phi[sound]
        return rises

    def crossings(self, sides: np.ndarray, height: float) -> np.ndarray:
        """Where each profile, going down (-1) or up (1), has risen by ``height`` squared.

        That is a bound or the edge of the equations' domain if either comes first, infinite if it
        never happens, and NaN if the fits on the way fail. The root of the rise is nearly linear
        in the distance, so a secant finds it in a few steps; bisection guards that.
        """
        centre, count = self._centre[self.moved], len(sides)
        walls = self._bounds[0, (sides + 1) // 2, self.moved]
        room, found = np.abs(walls - centre), np.full(count, np.nan)
        phi, trusted = np.tile(self._centre, (count, 1)), np.ones(count, bool)
        inner, outer = np.zeros(count), np.full(count, np.inf)
        last, last_root = np.zeros(count), np.zeros(count)
        distance, active = np.minimum(height * self._errors, room), np.isfinite(self._errors)
        for _ in range(_MOST_ROUNDS):
            members, root = np.flatnonzero(active), np.full(count, np.nan)
            if not len(members):
                break
            values = np.where(distance < room, centre + sides * distance, walls)
            rise, run = self.rise(members, self._start(members, phi[members], values[members]))
            sound = run.status == Status.CONVERGED
            # A fit that stopped early bounds the rise from above, if there is a value to lower.
            in_use = sound | (self._objective.plan.has_value & (rise < height**2))
            root[members] = np.where(in_use, np.sqrt(rise), np.nan)
            below = root[members] < height
            phi[members[below]] = run.phi[below]
            trusted[members[~below]] = (sound | (run.status == Status.NO_VALUE))[~below]

            inside = root < height
            inner, outer = np.where(inside, distance, inner), np.where(inside, outer, distance)
            met = (np.abs(root - height) < _TOLERANCE * height) | (inside & (distance >= room))
            closed = inner >= (1 - _TOLERANCE) * outer - _LEAST_BRACKET * self._errors
            endless = inside & (distance > _FARTHEST * self._errors) & np.isinf(outer)
            ended = active & (met | closed | endless)
            ends = np.select([met, endless, trusted], [values, walls, values], np.nan)
            found[ended] = ends[ended]
            active = active & ~ended

            secant = distance + (height - root) * (distance - last) / (root - last_root)
            ceiling = np.minimum(outer, np.where(inner > 0, _GROWTH * inner, np.inf))
            guarded = np.where(np.isinf(outer), ceiling, (inner + outer) / 2)
            last, last_root = np.where(np.isnan(root), [last, last_root], [distance, root])
            distance = np.where((inner < secant) & (secant < ceiling), secant, guarded)
            distance = np.minimum(distance, room)
        return found

    def _start(self, members: np.ndarray, phi: np.ndarray, values: np.ndarray) -> np.ndarray:
        """φ moved to these values, with the rest going on as they have come from the estimate."""
        held = self._held[members]
        gone = (phi - self._centre)[held][:, None]
        directions = np.where(gone != 0, (phi - self._centre) / gone, self._directions[members])
        directions[:, self._is_kept] = 0.0
        return np.where(held, values[:, None], phi + directions * (values - phi[held])[:, None])

    def _refit(self, members: np.ndarray, start: np.ndarray) -> Run:
        region = self._objective.region.holding(self._held[members], start)
        return descend(replace(self._objective, region=region), _REFIT, start)

    def _statistic(self, members: np.ndarray, run: Run) -> np.ndarray:
        """The objective; or for a set of equations, the score statistic of the held entry."""
        if self._objective.plan.has_value:
            return run.local.value
        released = self._released(self._objective, members, run)
        return released.step**2 / released.variance

    def _released(self, objective: Objective, members: np.ndarray, run: Run) -> _Released:
        local, held = run.local, np.arange(run.phi.shape[1]) == self.moved[members, None]
        objective = replace(objective, region=objective.region.releasing(held))
        uncertainty = Uncertainty(replace(self._task, objective=objective), run)
        tangent = holding(local, uncertainty.on_bound)
        inverse = small.inverse(small.confined(local.curvature, tangent))
        reach = local.basis @ tangent @ inverse @ tangent
        return _Released(
            small.apply(reach, local.gradient)[held],
            small.diagonal(reach @ local.basis.mT)[held],
            small.diagonal(uncertainty.sandwich)[held],
        )
