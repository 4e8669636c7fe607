"""Records like the one that was fitted, with what the model leaves unsaid taken from that one.

It leaves unsaid where the true inputs lie, and the law of any errors under a robust loss. Readings
and presumed errors show both through noise, which is taken out by matching quantiles.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xlsmodel.blocks import Key
from xlsmodel.estimation.generate import generate, with_group_noise
from xlsmodel.estimation.inner.coupled import cost_and_gradient
from xlsmodel.estimation.inner.draws import seeded_draws
from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.relative import weighted_at
from xlsmodel.estimation.reviews.tails import tails_of
from xlsmodel.estimation.starts.sensors import with_sensed_states
from xlsmodel.estimation.task import Task
from xlsmodel.estimation.terms.base import total
from xlsmodel.linalg.vectors import Vector, combine
from xlsmodel.problem.build import magnitudes
from xlsmodel.problem.gaps import filled
from xlsmodel.problem.limits import limited_alike
from xlsmodel.problem.problem import Problem

# A batch has so many rows, in up to so many pairs of records.
_ROWS, _MOST_PAIRS = 20_000, 16
_SHARPENINGS = 8
# The last few true values to settle are too few to show in a mean.
_TOLERANCE = 3e-3


class Replica:
    """That of one member, near φ.

    Its statistics are the part of the equations that depends on the data, and then the sizes of
    each of the ``tails``. ``observed`` are those of the data, at φ.
    """

    def __init__(self, task: Task, phi: np.ndarray) -> None:
        self._task, problem = task, task.objective.problem
        self.pairs = min(-(-_ROWS // (2 * problem.rows)), _MOST_PAIRS)
        inner = eliminate(problem, phi, tolerance=_TOLERANCE)
        self.tails, self._presumed = tails_of(inner), inner.entries(problem.kernel.roles.uncertain)
        self.observed = self._statistics(inner)

    def expected(
        self, phi: np.ndarray, stretches: np.ndarray, taken_at: np.ndarray, seed: int = 0
    ) -> np.ndarray:
        """Their mean over a batch drawn at φ, with a stretch for each class of the tails.

        Each draw comes with its negative, which cancels the noise of odd order.
        """
        problem = self._task.objective.problem
        draws = seeded_draws(problem, self.pairs, 1, seed)
        for tails, own in zip(self.tails, self.by_tails(stretches), strict=True):
            draws |= tails.stretched(draws, own)
        root = replace(problem.noise, magnitudes={}).at(phi[:, len(problem.kernel.free) :])
        shifts = root({b: np.r_[draws[b], -draws[b]] for b in problem.noise.error_blocks})
        drawn = self._measured(self._true(phi, shifts), shifts)
        task = replace(self._task, problem=drawn, objective=self._task.objective.on(drawn))
        taken_at = taken_at.repeat(drawn.members, 0)
        drawn = weighted_at(task, taken_at).objective.problem
        return self._statistics(eliminate(drawn, taken_at, tolerance=_TOLERANCE))

    def by_tails(self, values: np.ndarray) -> list[np.ndarray]:
        """Split along the last axis, which has an entry for each class."""
        return np.split(values, np.cumsum([len(t.counts) for t in self.tails], dtype=int), -1)[:-1]

    def _statistics(self, inner: InnerSolution) -> np.ndarray:
        terms = (term for term in self._task.objective.plan.terms if term.reads_solution)
        gradients = (cost_and_gradient(inner) + total(terms, inner))[:, 1:]
        is_found = np.isfinite(gradients.sum(-1) + inner.cost)
        errors = {b: u[is_found] for b, u in inner.standardised(inner.problem.noise.losses).items()}
        sizes = (tails.sizes(errors) for tails in self.tails)
        return np.concatenate([gradients[is_found].sum(0) / is_found.sum(), *sizes])

    def _true(self, phi: np.ndarray, shifts: Vector) -> Vector:
        problem, true = self._task.objective.problem, dict(self._presumed)
        inputs = problem.spec.inputs.intersection(shifts, problem.layout.series)
        errors: Vector = {n: shifts[k] for k, n in problem.layout.errors.items() if k in shifts}
        if problem.spec.doubt or not (inputs or errors):  # the nearest that meet the equations
            return eliminate(problem, phi).entries(problem.kernel.roles.uncertain)
        true.update((name, self._sharpened(name, shifts)) for name in inputs)
        problem, errors = with_group_noise(problem, true, errors)
        true |= {name: problem.values[name] for name in problem.spec.by_label}
        return generate(problem, phi[:, : len(problem.kernel.free)], true, errors)

    def _sharpened(self, name: Key, shifts: Vector) -> np.ndarray:
        """True values that, with these errors, spread as the readings do (after van Cittert)."""
        problem, true = self._task.objective.problem, self._presumed[name].copy()
        read = np.flatnonzero(shifts[name].any(0) & ~problem.gaps.get(name, np.False_))
        order = read[true[0, read].argsort()]
        wanted, errors = np.sort(problem.values[name][0, read]), shifts[name][:, order]
        values = true[0, order]
        for _ in range(_SHARPENINGS):
            sizes = np.abs(values) if name in problem.noise.magnitudes else 1.0
            values = np.sort(values + wanted - np.sort(values - sizes * errors).mean(0))
        true[0, order] = values
        return true

    def _measured(self, true: Vector, shifts: Vector) -> Problem:
        """With the same gaps, and the same kind of first guess at each."""
        problem, pairing = self._task.objective.problem, self._task.pairing
        sizes = magnitudes(true, problem.noise.magnitudes, pairing)
        errors = {name: sizes.get(name, 1.0) * shifts[name] for name in true if name in shifts}
        values, limits = limited_alike(problem, combine(true, errors, -1))
        for name in problem.gaps.keys() & problem.spec.measured:
            values[name] = filled(values[name], problem.gaps[name])
        noise = replace(problem.noise, magnitudes=magnitudes(values, sizes, pairing))
        drawn = replace(problem, values=values, noise=noise, limits=limits)
        drawn = replace(drawn, guesses={}, members=2 * self.pairs)
        return with_sensed_states(drawn) if problem.spec.latent else drawn
