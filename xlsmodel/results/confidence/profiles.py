"""How a criterion rises as one parameter is moved, and the others follow it."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xlsmodel.errors import ModelError
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.solvers.domain import descend
from xlsmodel.estimation.solvers.loop import Run, Status
from xlsmodel.estimation.solvers.newton import Newton
from xlsmodel.estimation.solvers.step import holding
from xlsmodel.linalg import small
from xlsmodel.results.uncertainty import Uncertainty

_MOST_ROUNDS = 60
# A profile that is still low this many standard errors out is taken never to rise.
_FARTHEST = 1e6
# A crossing is found to this share of its height or distance, or next to the estimate, to the
# second share of a standard error.
_TOLERANCE, _LEAST_BRACKET = 1e-6, 1e-9
# Until a crossing is bracketed, each trial is at most so many times as far out as the last.
_GROWTH = 3
REFIT = Newton(100)
# With the levels refitted, a score statistic levels off near a third of the spare rows. With fewer
# than these, that would stretch an interval by over a fifth, or leave it without an end.
_FEWEST_SPARE_ROWS = 40


class _Released(NamedTuple):
    """For a held entry, were it let go: its part of Newton's step, of H⁻¹ and of the sandwich."""

    step: np.ndarray
    reach: np.ndarray
    variance: np.ndarray


def why_no_profile(objective: Objective) -> str | None:
    """What stands in the way of a profile, or None if nothing does."""
    if objective.needs_cvxpy:
        return (
            "a profile takes simple bounds and the Huber loss, but no other constraint, "
            'penalty or loss. Use method="bootstrap".'
        )
    if objective.region.sphere:
        return (
            "a normalised parameter cannot move alone, so there is no profile. Set the scale "
            'with fixed= instead, or use method="bootstrap".'
        )
    return None


def levels_follow(objective: Objective) -> bool:
    """Whether a profile refits the noise levels, or else holds them as estimated.

    Outside a likelihood that takes a score test. It is not needed where θ multiplies nothing
    uncertain, since the levels then only weigh the rows.
    """
    is_long = objective.rows - objective.plan.count >= _FEWEST_SPARE_ROWS
    return _is_calibrated(objective) or (is_long and bool(objective.problem.kernel.coupled))


def _is_calibrated(objective: Objective) -> bool:
    """Whether the objective has a value, which rises as χ²."""
    return objective.plan.has_value and not objective.plan.is_robust


class Profiles:
    """Profiles side by side. Member i moves entry ``moved[i]`` of φ in member i of the fits."""

    # The solver of each refit, and the steps after which the search for a crossing is given up.
    solver, most_steps = REFIT, np.inf

    def __init__(self, fits: Uncertainty, moved: np.ndarray) -> None:
        objective, run, everyone = fits.task.objective, fits.run, np.arange(len(moved))
        if reason := why_no_profile(objective):
            raise ModelError(reason)
        profiled = objective if levels_follow(objective) else objective.frozen(run.phi)
        self._task, self._objective, self.moved = fits.task, profiled, moved
        size = profiled.plan.size
        self._centre = run.phi[:, :size]
        # Unlike the covariance, this also gives a scale to a parameter that rests on its bound.
        basis = run.local.basis[:, :size, : profiled.plan.count]
        effects = small.apply(basis.mT, self._normals(everyone, self._centre))
        sizes = small.norm(effects)[:, None]
        self._errors = np.sqrt(fits.scale) * sizes[:, 0]
        self._directions = small.apply(basis, effects / sizes) / sizes

        # Levels, and what an edge of the domain holds, start each step where they are.
        self._is_kept = np.pad(
            run.details.pressed, [(0, 0), (0, profiled.plan.levels)], constant_values=True
        )
        least = self._refit(everyone, self._centre)
        self._least, self._unit = self._statistic(everyone, least), fits.scale
        if not _is_calibrated(objective):
            # Scale the rise so that, near the estimate, it agrees with the standard error.
            whole = self._released(objective, everyone, run)
            held = self._released(profiled, everyone, least)
            self._unit = whole.variance / (held.reach if profiled.plan.has_value else held.variance)

    def rise(self, members: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, Run]:
        """The rise in units of χ², with each member's own entry held where it starts."""
        run = self._refit(members, start)
        rise = (self._statistic(members, run) - self._least[members]) / self._unit[members]
        return np.maximum(rise, 0.0), run

    def walk(self, values: np.ndarray) -> np.ndarray:
        """The rise at values (members, steps) that lead away from the estimate; NaN on failure."""
        everyone, rises = np.arange(len(values)), np.empty(values.shape)
        phi = self._centre.copy()
        for step, targets in enumerate(values.T):
            rise, run = self.rise(everyone, self._start(everyone, phi, targets))
            sound = run.status == Status.CONVERGED
            rises[:, step] = np.where(sound, rise, np.nan)
            phi[sound] = run.phi[sound]
        return rises

    def crossings(self, sides: np.ndarray, height: np.ndarray) -> np.ndarray:
        """Where each profile, going down (-1) or up (1), has risen by its ``height`` squared.

        That is a bound or the edge of the equations' domain if either comes first, infinite if it
        never happens, and NaN if the fits on the way fail. The root of the rise is nearly linear
        in the distance, so a secant finds it in a few steps; bisection guards that.
        """
        count = len(sides)
        centre, walls = self._values(np.arange(count), self._centre), self._walls(sides)
        room, found = np.abs(walls - centre), np.full(count, np.nan)
        phi, trusted = self._centre.copy(), np.ones(count, bool)
        inner, outer = np.zeros(count), np.full(count, np.inf)
        last, last_root, steps = np.zeros((3, count))
        distance, active = np.minimum(height * self._errors, room), np.isfinite(self._errors)
        for _ in range(_MOST_ROUNDS):
            members, root = np.flatnonzero(active), np.full(count, np.nan)
            if not len(members):
                break
            values = np.where(distance < room, centre + sides * distance, walls)
            rise, run = self.rise(members, self._start(members, phi[members], values[members]))
            sound = run.status == Status.CONVERGED
            # A fit that stopped early bounds the rise from above, if there is a value to lower.
            in_use = sound | (self._objective.plan.has_value & (rise < height[members] ** 2))
            root[members] = np.where(in_use, np.sqrt(rise), np.nan)
            steps[members] += [len(values) - 1 for values in run.history]
            below = root[members] < height[members]
            phi[members[below]] = run.phi[below]
            trusted[members[~below]] = (sound | (run.status == Status.NO_VALUE))[~below]

            inside = root < height
            inner, outer = np.where(inside, distance, inner), np.where(inside, outer, distance)
            met = (np.abs(root - height) < _TOLERANCE * height) | (inside & (distance >= room))
            closed = inner >= (1 - _TOLERANCE) * outer - _LEAST_BRACKET * self._errors
            endless = inside & (distance > _FARTHEST * self._errors) & np.isinf(outer)
            ended = active & (met | closed | endless)
            ends = np.select(
                [met, endless, trusted], [values, walls, centre + sides * inner], np.nan
            )
            found[ended] = ends[ended]
            is_spent = active & ~ended & (steps > self.most_steps)
            # The end lies beyond the last point inside, which may be beyond Wald's.
            found = np.where(
                is_spent & (inner > height * self._errors), centre + sides * inner, found
            )
            active = active & ~ended & ~is_spent

            secant = distance + (height - root) * (distance - last) / (root - last_root)
            ceiling = np.minimum(outer, np.where(inner > 0, _GROWTH * inner, np.inf))
            guarded = np.where(np.isinf(outer), ceiling, (inner + outer) / 2)
            last, last_root = np.where(np.isnan(root), [last, last_root], [distance, root])
            distance = np.where((inner < secant) & (secant < ceiling), secant, guarded)
            distance = np.minimum(distance, room)
        return self._ends(found, phi, centre + sides * inner)

    # What is moved, and how it is held. A derived quantity has its own version of these seven.

    def _start(self, members: np.ndarray, phi: np.ndarray, values: np.ndarray) -> np.ndarray:
        """φ moved to these values, with the rest going on as they have come from the estimate."""
        held, moves = self._held(members, phi), phi - self._centre[members]
        gone = moves[held][:, None]
        directions = np.where(gone != 0, moves / gone, self._directions[members])
        directions[self._is_kept[members]] = 0.0
        return np.where(held, values[:, None], phi + directions * (values - phi[held])[:, None])

    def _values(self, members: np.ndarray, phi: np.ndarray) -> np.ndarray:
        return phi[np.arange(len(members)), self.moved[members]]

    def _normals(self, members: np.ndarray, phi: np.ndarray) -> np.ndarray:
        """The gradient of those values in φ."""
        return 1.0 * self._held(members, phi)

    def _walls(self, sides: np.ndarray) -> np.ndarray:
        size = self._objective.plan.size
        bounds = np.broadcast_to(self._objective.region.box(size), (len(sides), 2, size))
        return bounds[np.arange(len(sides)), (sides + 1) // 2, self.moved]

    def _ends(self, found: np.ndarray, phi: np.ndarray, sought: np.ndarray) -> np.ndarray:
        """What to report, given the last φ inside each interval and the value that it was for."""
        return found

    def _refit(self, members: np.ndarray, start: np.ndarray) -> Run:
        objective = self._objective.take(members)
        region = objective.region.holding(self._held(members, start), start)
        return descend(replace(objective, region=region), self.solver, start)

    def _held(self, members: np.ndarray, phi: np.ndarray) -> np.ndarray:
        """The entries of φ that a refit holds by bounds, which a test is to release."""
        return np.arange(phi.shape[1]) == self.moved[members, None]

    def _statistic(self, members: np.ndarray, run: Run) -> np.ndarray:
        """The objective; or for a set of equations, the score statistic of the held entry."""
        if self._objective.plan.has_value:
            return run.local.value
        released = self._released(self._objective, members, run)
        return released.step**2 / released.variance

    def _released(self, objective: Objective, members: np.ndarray, run: Run) -> _Released:
        local, held = run.local, self._held(members, run.phi)
        task = replace(self._task, objective=objective.take(members))
        uncertainty = Uncertainty(task, run).within(task.objective.region.releasing(held))
        tangent = holding(local, uncertainty.on_bound)
        inverse = small.inverse(small.confined(local.curvature, tangent))
        reach = local.basis @ tangent @ inverse @ tangent
        normals = self._normals(members, run.phi)
        return _Released(
            np.vecdot(normals, small.apply(reach, local.gradient)),
            np.vecdot(normals, small.apply(reach @ local.basis.mT, normals)),
            np.vecdot(normals, small.apply(uncertainty.sandwich, normals)),
        )


class BriefProfiles(Profiles):
    """For an interval that nobody asked to wait for. Weak data may leave a valley without end."""

    solver, most_steps = Newton(15), 60
