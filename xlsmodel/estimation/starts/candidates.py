"""Which starts to try for an objective. Each function gives (starts, members, len(φ))."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xlsmodel.estimation.criteria import CRITERIA
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.inner.relaxation import relaxation, relaxed
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.solvers.loop import estimate
from xlsmodel.estimation.solvers.newton import Newton
from xlsmodel.estimation.starts import regression
from xlsmodel.estimation.starts.latent import latent_starts, latent_variances
from xlsmodel.estimation.starts.survey import survey

# Scattered starts are tried while starts × rows × parameters² stays below this.
_EFFORT = 1e5


def first_starts(objective: Objective, given: np.ndarray | None = None) -> np.ndarray:
    """The starts that are always tried. ``given`` is the user's θ, with NaN where there is none."""
    problem, count = objective.problem, objective.count
    given = np.full(count, np.nan) if given is None else given
    if not problem.kernel.linear_in_parameters:
        region = objective.region.resized(count, 0)
        plain = replace(objective, criterion=CRITERIA["xls"], has_levels=False, region=region)
        hints = (np.where(np.isnan(given), each.suggestion, given) for each in objective.evidence)
        return with_levels(
            objective, np.concatenate([survey(plain, theta) for theta in (given, *hints)])
        )
    if objective.region.sphere:
        return with_levels(
            objective, regression.on_sphere(problem, objective.region, objective.levels)
        )
    if problem.spec.latent and count:
        return with_levels(objective, np.where(np.isnan(given), latent_starts(objective, 1), given))
    theta = np.where(np.isnan(given), regression.least_squares(problem, objective.levels), given)
    found = with_levels(objective, theta[None])
    is_noisy_recursion = problem.spec.is_lagged and problem.kernel.coupled & problem.noise.noisy
    if is_noisy_recursion and np.isnan(given).all():
        # Least squares takes the noise of a recursion for a lack of memory.
        for phi in found:
            phi[:, :count] = regression.total_least_squares(problem, phi)
        if problem.exact_equations:
            return np.concatenate([found, _by_continuation(objective, found[0])[None]])
    return found


def further_starts(objective: Objective) -> np.ndarray:
    """More starts for a model that is linear in θ, the most promising first."""
    problem, count = objective.problem, objective.count
    affordable = int(np.clip(_EFFORT / (problem.rows * (1 + count) ** 2), 2, 8 * count))
    if problem.spec.latent:
        return with_levels(objective, latent_starts(objective, min(3 + affordable, 9))[1:])
    theta = regression.least_squares(problem, objective.levels)
    phi = with_levels(objective, theta[None])[0]
    found = [
        regression.total_least_squares(problem, phi),
        theta,
        *regression.scattered(problem, phi, affordable),
    ]
    return with_levels(objective, np.stack(found))


def with_levels(objective: Objective, thetas: np.ndarray) -> np.ndarray:
    """Each θ with variances: in equal shares, and in a recursion with each in turn dominant."""
    problem, levels = objective.problem, objective.levels
    if not levels:
        return thetas
    shares = [np.ones(levels)]
    is_noisy_recursion = problem.spec.is_lagged and problem.kernel.roles.uncertain
    if levels > 1 and is_noisy_recursion and len(thetas) == 1:
        shares += list(1 + 15 * np.eye(levels)[:4])
    found = []
    for theta in thetas:
        if problem.spec.latent:
            even = latent_variances(problem, theta)
            variances = [even * own / own.mean() for own in shares]
        else:
            variances = [regression.initial_variances(problem, theta, own) for own in shares]
        found += [np.concatenate([theta, own], axis=1) for own in variances]
    return np.stack(found)


def _by_continuation(objective: Objective, phi: np.ndarray) -> np.ndarray:
    """Let exact equations err, which smooths away local minima, and then less and less."""
    theta, variances = np.split(phi, [objective.count], axis=1)
    objective = objective.frozen(phi)
    objective = replace(objective, criterion=CRITERIA["xls"])
    spreads, before = relaxation(Linearisation(objective.problem, theta)), np.zeros(len(theta))
    for share in 0.3 * 0.15 ** np.arange(10):
        soft = relaxed(objective.problem, {row: share * own for row, own in spreads.items()})
        solution = estimate(objective.on(soft), Newton(15, 1e-2), theta)
        theta, before, rise = solution.phi, solution.local.cost, solution.local.cost - before
        if not (rise > 0.02 * before).any():  # the equations' errors no longer take up much
            break
    return np.concatenate([theta, variances], axis=1)
