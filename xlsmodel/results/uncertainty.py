"""The covariance of the estimates, for every member of a batch."""

from __future__ import annotations

from dataclasses import replace
from itertools import compress

import numpy as np

from xlsmodel.caching import cached
from xlsmodel.errors import listed
from xlsmodel.estimation import batch
from xlsmodel.estimation.deficiency import surplus_of_deficiency
from xlsmodel.estimation.objective import LocalModel
from xlsmodel.estimation.plan import Covariance
from xlsmodel.estimation.region import Region
from xlsmodel.estimation.solvers.loop import Run
from xlsmodel.estimation.solvers.step import holding, resting
from xlsmodel.estimation.task import Task
from xlsmodel.linalg import small
from xlsmodel.problem.conditional import first_states
from xlsmodel.problem.costs import robust_sigma
from xlsmodel.problem.counts import fitted_starts
from xlsmodel.results.gradient_variance import gradient_variance, with_observed_levels


class Uncertainty:
    """Covariances are over φ: the free parameters, and then any variances among the unknowns.

    They hold whatever rests on a bound or a constraint fixed there, and ``unreliable`` marks the
    entries that an inequality holds.
    """

    def __init__(self, task: Task, run: Run) -> None:
        self.task, self.run, self._objective = task, run, task.objective.smoothed
        self._local, self._details = run.local, run.details
        self._constraints = task.objective.constraints
        noise = task.objective.problem.noise
        self._kinked = [b for b in noise.losses if b not in self._objective.problem.noise.losses]

    def take(self, members: np.ndarray) -> Uncertainty:
        """That of some members, which may repeat."""
        return Uncertainty(self.task.take(members), batch.take(self.run, members))

    def within(self, region: Region) -> Uncertainty:
        """That of the same estimates, had their bounds been these."""
        objective = replace(self.task.objective, region=region)
        return Uncertainty(replace(self.task, objective=objective), self.run)

    def active_constraints(self, member: int = 0) -> list[str]:
        """The texts of the bounds and constraints that bind, with a count where they have rows."""
        texts, phi = [], self.run.phi[member]
        for name, value in zip(self._objective.problem.kernel.free, phi, strict=False):
            if name in self._constraints.bounds:
                walls = zip(
                    self._constraints.bounds[name], self._constraints.texts[name], strict=True
                )
                texts += [text for wall, text in walls if value == wall]
        return [*dict.fromkeys([*texts, *self._details.active[member]])]

    def withheld(self, member: int = 0) -> str | None:
        """Why some error bars are missing, or None if none is."""
        if self._constraints.penalties:
            return "No standard errors are given: a penalty biases the estimates."
        if self._kinked:
            return "No standard errors are given: the L1 loss has no curvature to take them from."
        if self.is_distorted[member]:
            return "No standard errors are given: constraints on the true values are active."
        names = list(compress(self._objective.problem.kernel.free, self.unreliable[member]))
        if not names:
            return None
        return (
            f"No standard error is given for {listed(names)}, which an active constraint holds; "
            "the others take that constraint as exact."
        )

    @cached
    def is_distorted(self) -> np.ndarray:
        """Whether something outside the local model shapes the estimate, and no error stands."""
        return (self._details.ties > 0) | bool(self._constraints.penalties or self._kinked)

    @cached
    def on_bound(self) -> np.ndarray:
        return resting(self._objective.region, self.run.phi)

    @cached
    def unreliable(self) -> np.ndarray:
        """The entries of φ whose error no normal approximation describes."""
        bounds = self._objective.region.bounds
        marks = self.on_bound | self.is_distorted[:, None]
        marks[:, : self._objective.plan.count] |= self._details.pressed
        return marks if bounds is None else marks & (bounds[:, 0] < bounds[:, 1])

    @cached
    def steps(self) -> tuple[np.ndarray, np.ndarray]:
        """The local model's basis and tangent, confined to the bounds and constraints that bind."""
        local, phi, region = self._local, self.run.phi, self._objective.region
        tangent = holding(local, self.on_bound) if small.some(self.on_bound) else local.tangent
        if not np.count_nonzero(self._details.normals):
            return local.basis, tangent
        basis, tangent = local.basis.copy(), tangent.copy()
        normals = np.pad(self._details.normals, [(0, 0), (0, 0), (0, self._objective.plan.levels)])
        normals = np.concatenate([normals, small.embed(self.on_bound), region.normals(phi)], 1)
        for k in np.flatnonzero(self._details.normals.any((1, 2)))[:, None]:
            basis[k], tangent[k] = _constrained(batch.take(local, k[0]), normals[k[0]])
        return basis, tangent

    @cached
    def observations(self) -> np.ndarray:
        """The independent rows, less the missing entries that they determine."""
        surplus = self._objective.problem.surplus
        if np.count_nonzero(self._local.deficient):
            with np.errstate(all="ignore"):
                return surplus + surplus_of_deficiency(self._objective, self.run.phi)
        return surplus

    @cached
    def unknowns(self) -> np.ndarray:
        """How many numbers the parameters were free to fit."""
        tangent, count = self.steps[1], self._objective.plan.count
        if tangent is small.identities(*self.run.phi.shape):
            return count - self._details.ties
        moving = tangent.trace(axis1=1, axis2=2) - (~self.on_bound[:, count:]).sum(-1)
        return np.nan_to_num(moving).round().astype(int) - self._details.ties

    @cached
    def estimated(self) -> int:
        """How many numbers the likelihood of the first member was maximised over."""
        problem = self._objective.problem
        are_fitted = problem.noise.counted and not self._objective.criterion.is_likelihood
        others = int(fitted_starts(problem)[0]) if are_fitted else self.own_unknowns
        return int(self.unknowns[0]) + len(self.task.problem.noise.levels) + others

    @cached
    def own_unknowns(self) -> int:
        """The first states and inner entries that were fitted, and that ``observations`` lacks."""
        spec, gaps = self._objective.problem.spec, self._objective.problem.gaps
        inner = spec.by_label.keys() & gaps.keys() - spec.noise
        return self.first_states + sum(int(gaps[name][0].sum()) for name in inner)

    @cached
    def first_states(self) -> int:
        """Those of differential equations, unless a likelihood has integrated them out."""
        objective = self._objective
        masks = (
            () if objective.criterion.is_likelihood else first_states(objective.problem).values()
        )
        return sum(int(mask[0].sum()) for mask in masks)

    @cached
    def dof(self) -> np.ndarray:
        evidence = sum(each.rows for each in self._objective.evidence)
        return self.observations + evidence - self.unknowns

    @cached
    def scale(self) -> np.ndarray:
        """The one variance that scales all errors, where it follows from the cost; or else one."""
        if not self._objective.plan.has_scale:
            return np.ones(len(self.run.phi))
        if self._kinked:
            errors = np.hstack([self._details.standardised[block] for block in self._kinked])
            return np.square([robust_sigma(member) for member in errors])
        squares = self._local.cost - self._details.penalty
        return np.where(self.dof > 0, squares / self.dof, np.nan)

    @cached
    def variances(self) -> np.ndarray:
        """The estimate of each unknown variance."""
        objective = self._objective
        if objective.plan.levels:
            return self.run.phi[:, objective.plan.count :]
        return self.scale[:, None][:, : int(objective.plan.has_scale)]

    @cached
    def variance_errors(self) -> np.ndarray:
        """The standard error of each unknown variance."""
        plan = self._objective.plan
        if not plan.levels:
            shares = np.where(self.is_distorted, np.nan, np.sqrt(2 / self.dof))
            return self.variances * shares[:, None]
        curvature, middle = self._slope_and_variance
        if middle is None or plan.is_robust or plan.covariance is Covariance.SCORES:
            return self.errors[:, plan.count :]
        if self._objective.problem.kernel.coupled:
            middle = with_observed_levels(middle, curvature, self.steps[1], plan.count)
        else:  # all the equations are the score of the restricted likelihood
            middle = None
        return self._errors(self._covariance(curvature, middle))[:, plan.count :]

    @cached
    def correlations(self) -> tuple[np.ndarray, np.ndarray]:
        """Each estimated correlation, and its standard error."""
        noise, count = self._objective.problem.noise, self._objective.plan.count
        values, first = noise.correlations(self.variances), len(noise.levels) - len(noise.links)
        slopes = np.zeros((*values.shape, len(noise.levels)))
        for place, pair in enumerate(noise.links):
            slopes[:, place, first + place] = values[:, place] / self.variances[:, first + place]
            for level in (noise.level_of[block] for block in pair if block in noise.level_of):
                slopes[:, place, level] -= values[:, place] / self.variances[:, level] / 2
        return values, np.sqrt(np.vecdot(slopes @ self.sandwich[:, count:, count:], slopes))

    @cached
    def errors(self) -> np.ndarray:
        """The standard error of each entry of φ."""
        return self._errors(self._sandwich)

    def _errors(self, covariance: np.ndarray) -> np.ndarray:
        # In units of its own, since the variance of a tiny parameter would underflow.
        norms = self._local.norms
        basis = self.steps[0] * norms[:, :, None]
        errors = np.sqrt(np.maximum(np.vecdot(basis @ covariance, basis), 0.0)) / norms
        errors[self.on_bound], errors[self.unreliable] = 0.0, np.nan
        return errors

    @cached
    def sandwich(self) -> np.ndarray:
        """H⁻¹ M H⁻ᵀ, where M is the variance of the gradient. For a likelihood, M is H."""
        return self._in_units(self._sandwich)

    def given(self, middle: np.ndarray) -> np.ndarray:
        """The sandwich for another M, which is in the local model's basis and at unit scale."""
        return self._in_units(self._covariance(self._slope_and_variance[0], middle))

    @cached
    def root(self) -> np.ndarray:
        """R, for the first member, such that R R' is the covariance of the free parameters.

        It keeps the digits that ``sandwich`` loses when they are strongly correlated.
        """
        basis = self.steps[0][0, : self._objective.plan.count]
        if self.is_distorted[0] or not np.isfinite(self._sandwich[0]).all():
            return np.nan * basis
        return basis @ small.covariance_root(self._sandwich[0])

    @cached
    def _sandwich(self) -> np.ndarray:
        return self._covariance(*self._slope_and_variance)

    @cached
    def _slope_and_variance(self) -> tuple[np.ndarray, np.ndarray | None]:
        """H and M, or None for an M that is H."""
        objective, local = self._objective, self._local
        if objective.plan.covariance is Covariance.FISHER:
            return local.metric, None
        is_information = objective.plan.covariance is Covariance.INFORMATION
        curvature = local.curvature
        if local.second_order is not None and objective.plan.terms and not is_information:
            curvature = curvature + local.second_order  # whose mean the terms' own slopes cancel
        elif local.second_order is not None and (
            is_information or objective.problem.kernel.cornered
        ):
            # A sample on a rounded corner has a vast curvature, which says nothing of the scatter.
            whole, plain = (
                curvature + local.second_order,
                curvature if is_information else local.metric,
            )
            excess = np.abs(whole - plain).max((1, 2), keepdims=True)
            curvature = np.where(excess > (100 if is_information else 1), plain, whole)
        if is_information:
            return curvature, None
        if objective.plan.is_plain and objective.plan.covariance is Covariance.EXPECTED:
            return curvature, local.metric
        return curvature, gradient_variance(objective, self.run, self.dof)

    @cached
    def linearized(self) -> np.ndarray:
        """(J'PJ)⁻¹, with the levels taken as known."""
        metric, count = self._local.metric.copy(), self._objective.plan.count
        metric[:, :count, count:] = metric[:, count:, :count] = 0.0
        return self._in_units(self._covariance(metric))

    def _covariance(self, curvature: np.ndarray, middle: np.ndarray | None = None) -> np.ndarray:
        """In the coordinates of the basis."""
        if (tangent := self.steps[1]) is small.identities(*self.run.phi.shape):
            reach = curvature if curvature is tangent else small.inverse(curvature)
        else:
            reach = tangent @ small.inverse(small.confined(curvature, tangent)) @ tangent
        return self.scale[:, None, None] * (reach if middle is None else reach @ middle @ reach.mT)

    def _in_units(self, covariance: np.ndarray) -> np.ndarray:
        covariance = small.congruent(covariance, self.steps[0].mT)
        return (covariance + covariance.mT) / 2


def _constrained(local: LocalModel, normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The basis and tangent of one member's steps, when they must be normal to these rows.

    A constraint that a direction unseen by the data can meet takes no freedom from the others:
    each step only gains a part along that direction.
    """
    from scipy.linalg import null_space, orth

    lengths = local.norms[:, None]
    rows = normals / lengths.T
    rows = rows[rows.any(1)]
    rows = orth((rows / np.linalg.norm(rows, axis=1, keepdims=True)).T, 1e-7).T
    is_seen, directions = np.linalg.eigh(small.tamed(local.tangent))
    basis = np.nan_to_num(lengths * local.basis)
    unseen = np.linalg.qr(basis @ directions[:, is_seen < 0.5]).Q
    basis = basis @ local.tangent
    left, strengths, right = np.linalg.svd(rows @ unseen)
    met = (strengths > 1e-7).sum()
    binding = left[:, met:].T @ rows @ basis
    basis -= unseen @ (right[:met].T / strengths[:met]) @ left[:, :met].T @ rows @ basis
    free = null_space(np.nan_to_num(binding), 1e-13)
    return basis / lengths, local.tangent @ free @ free.T
