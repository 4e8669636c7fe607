"""Which starts to try for an objective. Each function gives (starts, members, len(φ))."""

from __future__ import annotations

from dataclasses import replace
from itertools import compress

import numpy as np

from xlsmodel.estimation.criteria import CRITERIA
from xlsmodel.estimation.filtered import Filtered, is_filtered
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.inner.recursion import with_outputs
from xlsmodel.estimation.inner.relaxation import relaxation, relaxed
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.plan import Guess
from xlsmodel.estimation.solvers.loop import estimate
from xlsmodel.estimation.solvers.newton import Newton
from xlsmodel.estimation.starts import lags, regression
from xlsmodel.estimation.starts.latent import latent_starts, latent_variances
from xlsmodel.estimation.starts.logarithms import from_logarithms
from xlsmodel.estimation.starts.survey import survey
from xlsmodel.linalg import small
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.problem.noise import Noise
from xlsmodel.problem.problem import Problem

# Scattered starts are tried while starts × rows × parameters² stays below this.
_EFFORT = 1e5
# So many are tried in any case, and at most so many more for each parameter.
_FEWEST, _MOST_EACH = 4, 8
# Each start for a latent model needs a fit of its own.
_MOST_LATENT = 8
# A dominant level has this many shares where the others have one; and so many levels get a turn.
_DOMINANT, _MOST_TURNS = 16, 4
# The sigmas of relaxed equations, beside those that weigh as much as their measurements.
_RELAXATIONS = 0.3 * 0.15 ** np.arange(10)
# A stage of the continuation need only be rough. The last raises the cost by less than this share.
_STAGE, _LEAST_RISE = Newton(15, 1e-2), 0.02
# Steiglitz and McBride's iteration need not settle, so it gives a start after each of these stints.
_STINTS, _FURTHER_STINTS = (3, 3), (1, 1, 10)
# It has settled once a step changes no parameter by more than this share.
_SETTLED = 0.05
# Scoring takes up to so many steps, each of which leaves a level at least this share of itself.
_MOST_SCORINGS, _LEAST_KEPT = 6, 0.1
# It ends with a step whose square is below this much a row.
_SCORED = 0.01


def first_starts(objective: Objective, given: np.ndarray | None = None) -> np.ndarray:
    """The starts that are always tried. ``given`` is the user's θ, with NaN where there is none."""
    problem, count, levels = objective.problem, objective.plan.count, objective.plan.levels
    given = np.full(count, np.nan) if given is None else given
    if objective.suggested is not None:
        offers = np.where(np.isnan(given), objective.suggested, given)
        return with_levels(
            objective, offers[np.arange(problem.members) % len(offers)].swapaxes(0, 1)
        )
    if objective.evidence and problem.kernel.scalable and not objective.region.sphere:
        return with_levels(objective, _at_evidence(objective, given))
    if objective.plan.guess is Guess.SURVEY:
        if np.isnan(given).all() and (regressed := from_logarithms(problem)) is not None:
            return with_levels(objective, regressed[None])
        return surveyed(objective, given)
    if objective.region.sphere:
        return with_levels(objective, regression.on_sphere(problem, objective.region, levels))
    # A filter's moving average starts at zero, from the regression without it.
    is_guessed = problem.spec.latent <= problem.guesses.keys() or is_filtered(objective)
    if objective.plan.guess is Guess.LATENT and count and not is_guessed:
        found = with_levels(
            objective, np.where(np.isnan(given), latent_starts(objective, 1), given)
        )
        if problem.exact_equations and not problem.kernel.linear_in_data:
            # A guess can send the hidden states anywhere. At zero, loose equations only smooth.
            found[0, :, :count] = np.nan_to_num(given)
            found[0] = _by_continuation(objective, found[0])
        return found
    theta = np.where(np.isnan(given), _least_squares(objective), given)
    found = with_levels(objective, theta[None])
    if objective.plan.guess is Guess.TOTAL and np.isnan(given).all():
        # Least squares takes the noise of a recursion for a lack of memory.
        for phi in found:
            phi[:, :count] = regression.total_least_squares(problem, phi)
        if problem.exact_equations:
            if lags.recursions(problem):
                thetas = _by_prefiltering(problem, found[0], theta, _STINTS)
            else:
                thetas = [regression.spectral(problem, found[0])]
            others = [np.hstack([each, found[0, :, count:]]) for each in thetas]
            return np.stack([_by_continuation(objective, found[0]), *others, *found[1:]])
    return found


def surveyed(objective: Objective, given: np.ndarray, view: Problem | None = None) -> np.ndarray:
    """The best of a survey from the user's θ, and of one from what each piece of evidence says.

    They look at the ``view``, if there is one, in place of the problem.
    """
    region = objective.region.resized(objective.plan.count, 0)
    plain = replace(objective, criterion=CRITERIA["xls"], has_levels=False, region=region)
    plain = plain.on(view) if view else plain
    if scales_outputs(objective):
        plain = plain.on(_with_errors_in_outputs(plain.problem))
    hints = (np.where(np.isnan(given), each.suggestion, given) for each in objective.evidence)
    return with_levels(
        objective, np.concatenate([survey(plain, theta) for theta in (given, *hints)])
    )


def scales_outputs(objective: Objective) -> bool:
    """Whether the criterion allows for θ acting on the outputs, which the cost would shrink."""
    if not objective.criterion.terms or objective.problem.spec.doubt:
        return False
    kernel = with_outputs(objective.problem).kernel
    pairs = zip(kernel.spec.equations, kernel.bindings, strict=True)
    return any(e.slots[slot] == e.output for e, b in pairs for slot, _ in b.template.mixed)


def _with_errors_in_outputs(problem: Problem) -> Problem:
    """Misfits are then in the outputs' own units, whatever θ does to those of the equations."""
    sigmas = {n: problem.values[n].std(-1, keepdims=True) for n in problem.spec.sensors}
    noise = Noise(Stencil.diagonal(sigmas, problem.sizes)).with_gaps(problem.noise.gaps)
    return problem.with_noise(noise)


def _at_evidence(objective: Objective, given: np.ndarray) -> np.ndarray:
    """θ with what the evidence says held fixed, since a homogeneous model alone gives zeros."""
    problem, said = objective.problem, np.fmin.reduce([e.suggestion for e in objective.evidence])
    is_open = np.isnan(said)
    fixed = dict(compress(zip(problem.kernel.free, said, strict=True), ~is_open))
    held = Objective(replace(problem, fixed={**problem.fixed, **fixed}), CRITERIA["xls"])
    others = first_starts(held, given[is_open])
    thetas = np.tile(said, (*others.shape[:2], 1))
    thetas[..., is_open] = others
    return thetas


def _least_squares(objective: Objective) -> np.ndarray:
    """θ as if the measurements were exact, which is a Gauss-Newton step from zero."""
    problem, plan = objective.problem, objective.plan
    if plan.rows is None or any(equation.is_correlated for equation in plan.rows):
        return regression.least_squares(problem, plan.levels)
    local = objective(np.zeros((problem.members, plan.count)))
    return -small.apply(local.basis, local.gradient)


def further_starts(objective: Objective) -> np.ndarray:
    """Scattered starts for a model that is linear in θ."""
    problem, count, levels = objective.problem, objective.plan.count, objective.plan.levels
    affordable = _EFFORT / (problem.rows * (1 + count) ** 2)
    draws = _FEWEST + int(min(affordable, _MOST_EACH * count))
    if objective.plan.guess is Guess.LATENT:
        thetas = latent_starts(objective, 1 + min(draws, _MOST_LATENT))[1:]
    elif objective.region.sphere:
        thetas = regression.on_sphere(problem, objective.region, levels, draws)
    else:
        phi = with_levels(objective, _least_squares(objective)[None])[0]
        thetas = regression.scattered(problem, phi, draws)
        if lags.recursions(problem):
            more = _by_prefiltering(problem, phi, phi[:, :count], _FURTHER_STINTS)
            thetas = np.stack([*thetas, *more, regression.spectral(problem, phi)])
    return with_levels(objective, thetas)


def with_levels(objective: Objective, thetas: np.ndarray) -> np.ndarray:
    """Each θ with variances: in equal shares, and in a recursion with each in turn dominant."""
    problem, levels = objective.problem, objective.plan.levels
    if not levels:
        return thetas
    if isinstance(objective, Filtered):
        best = [
            variances for variances in map(objective.variances, thetas) if variances is not None
        ]
        if len(best) == len(thetas):
            return np.concatenate([thetas, best], -1)
    # Near a unit root the stationary mean of a rough θ is far off, and would pass for noise.
    problem = replace(problem, is_stationary=False) if problem.is_stationary else problem
    divisions = [np.ones(levels)]
    is_noisy_recursion = problem.spec.rows_overlap and problem.kernel.roles.uncertain
    if levels > 1 and is_noisy_recursion and len(thetas) == 1:
        divisions += list(1 + (_DOMINANT - 1) * np.eye(levels)[:_MOST_TURNS])
    found = []
    for theta in thetas:
        if problem.spec.latent:
            even = latent_variances(problem, theta)
            variances = [even * shares / shares.mean() for shares in divisions]
        else:
            variances = [
                regression.initial_variances(problem, theta, shares) for shares in divisions
            ]
        found += [np.concatenate([theta, each], axis=1) for each in variances]
    return np.stack(found)


def scored(objective: Objective, variances: np.ndarray) -> np.ndarray:
    """Fisher's scoring of levels alone, which is as sure far from the answer as Newton's is near.

    The curvature is the metric less the information, which is therefore their difference.
    """
    for _ in range(_MOST_SCORINGS):
        local = objective(variances)
        step = -small.solve_definite(local.metric - local.curvature, local.gradient)
        step[~np.isfinite(step)] = 0.0
        moved = variances + small.apply(local.basis, step)
        variances = np.where(variances > 0, np.maximum(moved, _LEAST_KEPT * variances), moved)
        if (np.vecdot(step, step) < _SCORED * objective.rows).all():
            break
    return variances


def _by_prefiltering(
    problem: Problem, phi: np.ndarray, theta: np.ndarray, stints: tuple[int, ...]
) -> list[np.ndarray]:
    """Steiglitz and McBride's iterates from θ, with the variances in φ."""
    starts, variances = [], phi[:, theta.shape[1] :]
    for steps in stints:
        for _ in range(steps):
            before, theta = theta, regression.prefiltered(problem, np.hstack([theta, variances]))
        starts.append(theta)
        if np.allclose(before, theta, rtol=_SETTLED, atol=0):
            break
    return starts


def _by_continuation(objective: Objective, phi: np.ndarray) -> np.ndarray:
    """Let exact equations err, which smooths away local minima, and then less and less."""
    theta, variances = np.split(phi, [objective.plan.count], axis=1)
    objective = replace(objective.frozen(phi), criterion=CRITERIA["xls"])
    sigmas, before = relaxation(Linearisation(objective.problem, theta)), np.zeros(len(theta))
    for share in _RELAXATIONS:
        problem = relaxed(objective.problem, {row: share * sigma for row, sigma in sigmas.items()})
        run = estimate(objective.on(problem), _STAGE, theta)
        theta, before, rise = run.phi, run.local.cost, run.local.cost - before
        if not (rise > _LEAST_RISE * before).any():  # the equations' errors no longer take up much
            break
    return np.concatenate([theta, variances], axis=1)
