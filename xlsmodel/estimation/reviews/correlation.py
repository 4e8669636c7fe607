"""Errors whose correlations are unknown."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import chain, combinations, compress
from typing import NamedTuple

import numpy as np

from xlsmodel.blocks import Key, error_key
from xlsmodel.errors import ModelError
from xlsmodel.estimation.consistency import (
    consistent_criterion,
    is_left_to_us,
    multiplies_present_output,
)
from xlsmodel.estimation.identifiability import confused_correlation
from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.reviews.sizes import with_levels
from xlsmodel.estimation.solve import solve
from xlsmodel.estimation.solvers.loop import Run
from xlsmodel.estimation.solvers.newton import Newton
from xlsmodel.estimation.solvers.step import holding, resting
from xlsmodel.estimation.starts.race import is_sound
from xlsmodel.estimation.task import Finding, Refit, Remedy, Review, Task
from xlsmodel.estimation.terms.levels import ExpectedSquares
from xlsmodel.linalg import small
from xlsmodel.problem.constraints import Constraints
from xlsmodel.problem.correlations import cholesky
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.uncertainties import describe
from xlsmodel.symbolic.spec import Spec

Links = tuple[tuple[Key, Key], ...]

# Unless asked for, correlations that bias nothing need a score test with this chance. They are
# looked for among up to so many equations.
_CHANCE, _MOST_EQUATIONS = 0.01, 10
# Each must also keep the information of so many rows, or this share of it, once the other unknowns
# have had theirs. For an instrument, that is the usual F of its first stage.
_FEWEST_ROWS, _AMPLE = 10, 0.5
# A smaller share than the first is rounding error. On a ridge, it is under the second of the least.
_NONE, _RIDGE = 1e-5, 0.5
# A variance of zero can have no covariance, so it starts this share of its error above that.
_LIFT = 0.5


def asked_review(task: Task) -> Correlation | None:
    """For the correlations that the user asked for."""
    spec, options, problem = task.spec, task.options, task.problem
    if options.correlation is None or not (links := describe(spec, options).unknown_links):
        return None
    if task.pairing.parts or problem.noise.losses or problem.origins:
        raise ModelError(
            'a correlation cannot be estimated for complex data, under a loss or by "tls". '
            "Give it as a number."
        )
    for key in dict.fromkeys(chain(*links)):
        if not _stands_alone(problem, key):
            raise ModelError(
                f"the correlation of {spec.called(key)} is to be estimated, so it needs a series "
                "of errors with a sigma or an unknown level, and no given correlation or "
                "covariance."
            )
    return Correlation(links, is_asked=True)


def default_review(task: Task) -> Correlation | None:
    """For all the equations of a system, if nothing at all was said of its errors."""
    options, problem, pairing = task.options, task.problem, task.pairing
    if not 1 < len(problem.equations) <= _MOST_EQUATIONS or pairing.parts or problem.spec.doubt:
        return None
    described = options.sigma, options.equation_sigma, options.correlation, options.covariance
    if any(each is not None for each in described):
        return None
    if problem.noise.losses and not multiplies_present_output(problem):  # it could only warn
        return None
    numbers = [k for k in problem.spec.written if _stands_alone(problem, error_key(k))]
    # What a latent variable and its sensors have in common is that variable.
    links = tuple(
        (error_key(one), error_key(other))
        for one, other in combinations(numbers, 2)
        if not _sensed(problem.spec, one) & _sensed(problem.spec, other)
        and not _sensed(problem.spec, one) & _undriven(problem.spec, other)
        and not _sensed(problem.spec, other) & _undriven(problem.spec, one)
    )
    return Correlation(links) if links else None


def _sensed(spec: Spec, number: int) -> set[str]:
    """The latent variables that an equation reads, if it generates a measured one."""
    equation = spec.equations[number]
    if not equation.output or equation.output.variable in spec.latent:
        return set()
    return {slot.variable for slot in equation.slots} & spec.latent


def _undriven(spec: Spec, number: int) -> set[str]:
    """The latent variable that an equation generates, unless it has an input as an instrument."""
    equation = spec.equations[number]
    is_hidden = {slot.variable for slot in equation.slots} <= spec.latent
    return {equation.output.variable} if equation.output and is_hidden else set()


def _stands_alone(problem: Problem, key: Key) -> bool:
    noise = problem.noise
    pieces = [p for p in noise.root.pieces if key in (p.row, p.column)]
    own = [p.row == p.column for p in pieces if p.column in noise.error_blocks]
    return own == [True] and problem.sizes[key] > 1


class _Score(NamedTuple):
    """For each member, which links the data can tell, and the χ² against their being zero."""

    is_told: np.ndarray
    statistic: np.ndarray


@dataclass(frozen=True)
class Correlation(Review[np.ndarray]):
    """``links`` are pairs of equations' errors, or of variables."""

    links: Links
    is_asked: bool = False

    cause = "the errors of the equations are correlated"

    @property
    def is_demanded(self) -> bool:
        return self.is_asked

    def finds(self, task: Task, run: Run) -> Finding[np.ndarray]:
        from scipy.special import chdtrc

        is_told, statistic = self._score(task, run)
        if not self.is_asked:
            is_clear = chdtrc(is_told.sum(-1), statistic) < _CHANCE
            # A test would miss correlations that are weak, and yet bias a slope by its error.
            is_at_stake = multiplies_present_output(task.problem) and not task.problem.noise.losses
            return Finding(is_sound(run) & is_told.any(-1) & (is_clear | is_at_stake), is_told)
        is_usable = is_sound(run) & ~run.local.is_blind(task.objective.plan.count)
        if pairs := [*compress(self.links, (~is_told & is_usable[:, None]).any(0))]:
            raise confused_correlation(task.spec, pairs[0])
        return Finding(is_usable & is_told.any(-1), is_told)

    @property
    def remedies(self) -> tuple[Remedy[np.ndarray], ...]:
        return (self._estimated,)

    def _score(self, task: Task, run: Run) -> _Score:
        linked, phi = _with_links(*_at_plain_minimum(task, run), self.links)
        objective, first = linked.objective, phi.shape[1] - len(self.links)
        local, count = objective(phi), objective.plan.count
        # At zero the observed information of the levels may be indefinite; the expected is not.
        expected = ExpectedSquares().score_variance(eliminate(objective.problem, phi), local.norms)
        information = local.curvature.copy()
        information[:, count:, count:] = small.congruent(expected, local.basis)[:, count:, count:]
        own = small.diagonal(information).copy()
        tangent = holding(local, resting(objective.region, phi))
        information, gradient = small.confined(information, tangent), local.gradient
        observed = small.confined(local.whole_curvature, tangent)
        is_told, statistic = np.ones(phi.shape, bool), np.zeros(len(phi))
        least = _NONE if self.is_asked else min(_FEWEST_ROWS / objective.problem.length, _AMPLE)
        for k in range(phi.shape[1]):
            pivot = information[:, k, k].copy()
            is_told[:, k] = pivot > (least if k >= first else _NONE) * own[:, k]
            if k >= first and not self.is_asked:
                # Along a ridge the slope and the observed curvature vanish, but the pivot scatters.
                is_flat = np.abs(observed[:, k, k]) < _RIDGE * least * own[:, k]
                is_told[:, k] &= ~(is_flat & (gradient[:, k] ** 2 < pivot))
            weights = _eliminated(information, k, is_told[:, k])
            _eliminated(observed, k, is_told[:, k])
            if k >= first:
                statistic += np.where(is_told[:, k], gradient[:, k] ** 2 / pivot, 0.0)
                gradient = gradient - weights * gradient[:, k, None]
        return _Score(is_told[:, first:], statistic)

    def _estimated(self, task: Task, run: Run, is_told: np.ndarray) -> Refit | None:
        if task.problem.noise.losses:
            return None
        is_used = np.asarray(is_told.any(0))
        links, is_told = tuple(compress(self.links, is_used)), is_told[:, is_used]
        linked, phi = _with_links(task, run, links)
        objective, first = linked.objective, phi.shape[1] - len(links)
        if not is_told.all():  # members of a batch may differ
            held = np.pad(~is_told, [(0, 0), (first, 0)])
            objective = replace(objective, region=objective.region.holding(held, phi))
        phi[:, first:] = _covariances(objective.problem, phi, is_told)
        return Refit(replace(linked, objective=objective), phi)


def _eliminated(matrices: np.ndarray, k: int, is_chosen: np.ndarray) -> np.ndarray:
    """Take unknown k out of the chosen members' matrices, in place, and return its weights."""
    weights = np.where(is_chosen[:, None], matrices[:, :, k] / matrices[:, k, k, None], 0.0)
    matrices -= weights[:, :, None] * matrices[:, None, k]
    return weights


def _at_plain_minimum(task: Task, run: Run) -> tuple[Task, Run]:
    """The fit without losses or constraints beyond bounds, since a score test needs its minimum."""
    objective, problem = task.objective, task.problem
    if not (objective.constraints.need_cvxpy or problem.noise.losses):
        return task, run
    plain = replace(task, objective=replace(objective, constraints=Constraints()), solver=Newton())
    return solve(plain.on(problem.with_noise(replace(problem.noise, losses={}))), run.phi)


def _with_links(task: Task, run: Run, links: Links) -> tuple[Task, np.ndarray]:
    """The fit with these covariances among its unknowns, and its φ while they are zero."""
    objective, noise = task.objective, task.problem.noise.with_links(links)
    problem = objective.problem.with_noise(objective.problem.noise.with_links(links))
    region = objective.region.resized(objective.plan.count, len(noise.levels), len(links))
    is_free = is_left_to_us(task.options, task.solver)
    criterion = (
        consistent_criterion(problem, objective.constraints) if is_free else objective.criterion
    )
    objective = replace(objective, problem=problem, region=region, has_levels=True)
    linked = replace(task, objective=objective, problem=task.problem.with_noise(noise)).by(
        criterion
    )
    phi = with_levels(task, run)
    for block in {*chain(*links)} & noise.level_of.keys():
        if (place := objective.plan.count + noise.level_of[block]) < run.phi.shape[1]:
            lifted = _LIFT * run.local.basis[:, place, place]
            phi[:, place] = np.where(phi[:, place] > 0, phi[:, place], lifted)
    return linked, np.pad(phi, [(0, 0), (0, len(links))])


def _covariances(problem: Problem, phi: np.ndarray, is_told: np.ndarray) -> np.ndarray:
    """Those of the presumed errors, or zeros where these would not be a covariance."""
    noise, keys = problem.noise, [*dict.fromkeys(chain(*problem.noise.links))]
    errors, shortest = (
        eliminate(problem, phi).standardised(keys),
        min(problem.sizes[k] for k in keys),
    )
    unit = {k: u[:, -shortest:] / small.norm(u[:, -shortest:])[:, None] for k, u in errors.items()}
    found = is_told * np.transpose([np.vecdot(unit[a], unit[b]) for a, b in noise.links])
    factor = cholesky(keys, dict(zip(noise.links, found.T, strict=True)))
    is_definite = np.reshape(factor[keys[-1], keys[-1]], (-1, 1)) > 0
    levels = phi[:, len(problem.kernel.free) :].copy()
    levels[:, -len(noise.links) :] = 1.0
    return np.where(is_definite, found / noise.correlations(levels), 0.0)
