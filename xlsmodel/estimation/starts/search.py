"""Newton's method from automatic starts, with more of them wherever the answer is in doubt.

The driver goes once through the strategies that the Plan names. Each says which members it wants,
and runs for those; a member that one of them has answered is wanted only for what its residuals
hold, for its branches, or for roots outside the unit circle.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xlsmodel.estimation import batch
from xlsmodel.estimation.criteria import CRITERIA
from xlsmodel.estimation.filtered import is_filtered
from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.plan import Guess, Start
from xlsmodel.estimation.solvers.loop import Run, Status
from xlsmodel.estimation.solvers.newton import Newton
from xlsmodel.estimation.solvers.step import resting
from xlsmodel.estimation.starts import forwards, lags
from xlsmodel.estimation.starts.candidates import (
    first_starts,
    further_starts,
    scales_outputs,
    scored,
    surveyed,
    with_levels,
)
from xlsmodel.estimation.starts.collapse import has_collapsed
from xlsmodel.estimation.starts.glance import glance
from xlsmodel.estimation.starts.latent import loadings
from xlsmodel.estimation.starts.leftovers import from_leftovers, has_spare_term, has_weak_term
from xlsmodel.estimation.starts.logarithms import amplitudes, from_logarithms
from xlsmodel.estimation.starts.race import (
    HEAT,
    ROUNDINGS,
    SMALLER,
    is_sound,
    misfits,
    race,
    size_of_average,
)
from xlsmodel.estimation.starts.sampling import from_sample, is_typical, may_mislead, sample_of
from xlsmodel.estimation.starts.survey import improved
from xlsmodel.linalg import small
from xlsmodel.problem.conditional import given_groups
from xlsmodel.problem.costs import GAUSSIAN, Huber

# Tolerances for a run that only serves as a start: on a sample, and of a guide.
_COARSE, _ROUGH = 1e-2, 1e-3
# Beyond so many rows, a cost is smooth enough for its minima to be few and far apart.
_LONG, _MOST_BRANCHED = 300, 1000
# How far the errors may take the curvature from that of least squares, on short and long data.
_MOST_EXCESS = {False: 0.08, True: 0.25}
# A loading has a clear sign at so many standard errors from zero.
_CLEAR_SIGN = 4
# The standard error of a moving average's coefficient, below which it has no rival.
_CLEAR_AVERAGE = 0.15


class Attempt(NamedTuple):
    """``given`` is the user's θ, with NaN where there is none; ``best`` is what has been found."""

    objective: Objective
    solver: Newton
    given: np.ndarray
    best: Run | None

    @property
    def partial(self) -> np.ndarray:
        """The user's θ to build on. One that is complete has been tried, and has failed."""
        return self.given if small.some(np.isnan(self.given)) else self.given * np.nan

    @property
    def has_followed_start(self) -> bool:
        """Whether a complete start has led to a minimum, which is then the one that was meant."""
        is_complete = not np.isnan(self.given).any()
        return is_complete and self.best is not None and bool(is_sound(self.best).all())

    def race(self, starts: np.ndarray, is_own: bool = False) -> Run:
        return race(self.objective, self.solver, starts, self.best, is_own)

    def loosely(self, objective: Objective, tol: float) -> Run:
        """A search of its own, for a smaller or simpler problem."""
        return search(objective, replace(self.solver, tol=max(self.solver.tol, tol)), self.given)


class Found(NamedTuple):
    """The best run so far, and the members for which no other start need be tried."""

    run: Run
    is_answered: np.ndarray


def search(objective: Objective, solver: Newton, given: np.ndarray) -> Run:
    """The best run found. ``given`` is the user's θ, with NaN where there is none."""
    best, is_open = None, np.ones(objective.problem.members, bool)
    for name in objective.plan.starts:
        # Someone who allows only a few steps wants to see those steps.
        if best is not None and solver.max_iter < HEAT:
            break
        wanted = is_open if best is None else _WANTED.get(name, _open)(objective, best, is_open)
        if small.every(wanted):
            if found := STRATEGIES[name](Attempt(objective, solver, given, best)):
                best, is_open = found.run, ~found.is_answered
        elif small.some(wanted):
            assert best is not None
            members = np.flatnonzero(wanted)
            attempt = Attempt(objective.take(members), solver, given, batch.take(best, members))
            if found := STRATEGIES[name](attempt):
                best = batch.updated(best, members, wanted[members], found.run)
                is_open[members] = ~found.is_answered
    assert best is not None
    return _without_collapses(objective, best)


def _without_collapses(objective: Objective, run: Run) -> Run:
    """A run that has converged only because some parameters lost their effect has failed."""
    if not small.some(is_blind := run.local.is_blind(objective.plan.count)):
        return run
    status = run.status.copy()
    for member in np.flatnonzero(is_blind & is_sound(run))[:, None]:
        if has_collapsed(objective.take(member), batch.take(run, member)):
            status[member] = Status.STALLED
    return run._replace(status=status)


def _sample(attempt: Attempt) -> Found | None:
    """A long problem is solved on a part of its rows first."""
    objective = attempt.objective
    if is_filtered(objective) or (sample := sample_of(objective)) is None:
        return None
    coarse = attempt.loosely(objective.on(sample), _COARSE)
    if not is_sound(coarse).any() or may_mislead(objective, coarse):
        return None
    run = from_sample(objective, attempt.solver, sample, coarse)
    is_same = is_typical(objective, run, sample, coarse)
    return Found(run, is_sound(run) & is_sound(coarse) & is_same)


def _given(attempt: Attempt) -> Found | None:
    """A complete start leads to the minimum beside it."""
    if small.some(np.isnan(attempt.given)):
        return None
    theta = attempt.given[None, None].repeat(attempt.objective.problem.members, 1)
    run = attempt.race(with_levels(attempt.objective, theta), is_own=True)
    # On a plateau, where a parameter has lost its effect, it has found none.
    is_blind = run.local.is_blind(len(attempt.given))
    return Found(run, is_sound(run) & ~is_blind)


def _nearby(attempt: Attempt) -> Found | None:
    """A complete start that led nowhere may do better once it has been fitted to the readings."""
    if small.some(np.isnan(attempt.given)):
        return None
    objective = attempt.objective
    run = attempt.race(with_levels(objective, improved(objective, attempt.given)[None]))
    return Found(run, np.zeros(len(run.phi), bool))


def _convex(attempt: Attempt) -> Found:
    """A loss that discounts far outliers wholly has many minima; a convex one leads near the best.

    Noisy inputs would let a steep curve pass through an outlier, so a survey holds them exact.
    """
    objective = attempt.objective
    guide = objective.with_losses(lambda loss: loss if loss.is_convex else Huber())
    if objective.problem.spec.is_static and objective.plan.guess is not Guess.LATENT:
        run = attempt.race(surveyed(objective, attempt.partial))
    else:
        run = attempt.race(
            attempt._replace(given=attempt.partial).loosely(guide, _COARSE).phi[None]
        )
    return Found(
        run, is_sound(run) & (objective.plan.guess is Guess.SURVEY or not guide.plan.has_value)
    )


def _guide(attempt: Attempt) -> Found | None:
    """A set of equations has false roots, so it starts from the minimum of the cost."""
    objective = attempt.objective
    if scales_outputs(objective):
        return None
    squares = objective.with_losses(lambda _: GAUSSIAN)
    if not (objective.plan.count or objective.plan.reads_solution):  # the cost has nothing to fit
        starts = first_starts(objective)
        run = attempt.race(np.r_[scored(objective, starts[0])[None], starts])
        return Found(run, is_sound(run))
    if squares is not objective and objective.problem.spec.latent and objective.criterion.terms:
        # With latent variables the cost may have no minimum, and a loss adds false roots.
        near = attempt._replace(given=attempt.partial).loosely(squares, _ROUGH)
        run = attempt.race(near.phi[None])
        return Found(run, is_sound(run))
    plain = replace(objective, criterion=CRITERIA["xls"])
    guide = plain.frozen(first_starts(objective, attempt.partial)[0])
    theta = attempt._replace(given=attempt.partial).loosely(guide, _ROUGH).phi
    run = attempt.race(with_levels(objective, theta[None]))
    return Found(run, is_sound(run))


def _glance(attempt: Attempt) -> Found | None:
    """A curve of one feature is often found among a few draws, and then leaves only noise."""
    if (seen := glance(attempt.objective, attempt.partial)) is None:
        return None
    run = attempt.race(seen.theta[None])
    if (theta := seen.tidied(run.phi)) is not None:
        run = attempt.race(theta[None])
    return Found(run, is_sound(run) & seen.leaves_noise(run.phi))


def _first(attempt: Attempt) -> Found:
    """Regressions for a model that is linear in θ, and otherwise a survey of random draws."""
    objective = attempt.objective
    run = attempt.race(first_starts(objective, attempt.partial))
    if objective.suggested is not None and not is_sound(run).all():
        starts = first_starts(replace(objective, suggested=None), attempt.partial)
        run = attempt._replace(best=run).race(starts)
    return Found(run, ~is_doubtful(attempt.objective, run))


def _further(attempt: Attempt) -> Found:
    """Starts scattered in all directions."""
    run = attempt.race(further_starts(attempt.objective))
    return Found(run, is_sound(run))


def _beside_groups(attempt: Attempt) -> Found | None:
    """The pooled rows took the differences between labels for noise, which may hide a feature."""
    objective, problem = attempt.objective, attempt.objective.problem
    if attempt.has_followed_start or not amplitudes(problem.kernel):
        return None
    assert attempt.best is not None
    found = eliminate(problem, attempt.best.phi).entries(problem.spec.by_label.keys())
    known = given_groups(problem, {name: np.nan_to_num(each) for name, each in found.items()})
    run = attempt.race(surveyed(objective, attempt.partial, known))
    return Found(run, is_sound(run))


def _leftovers(attempt: Attempt) -> Found | None:
    """All the rows may hold a feature that the few on which the search ran did not show."""
    if attempt.has_followed_start or from_logarithms(attempt.objective.problem) is not None:
        return None
    assert attempt.best is not None
    objective, best = attempt.objective, attempt.best
    members = np.arange(len(best.phi))
    theta = np.vstack(
        [
            from_leftovers(objective.take(member), batch.take(best, member), attempt.partial)
            for member in members[:, None]
        ]
    )
    if not len(members := members[np.isfinite(theta).all(-1)]):
        return None
    part, before = objective.take(members), batch.take(best, members)
    rival = before if objective.plan.has_value else None  # roots have no values to compare
    run = race(part, attempt.solver, with_levels(part, theta[None, members]), rival)
    run = batch.updated(best, members, is_sound(run), run)
    return Found(run, is_sound(run))


def _branches(attempt: Attempt) -> Found:
    """Samples between two branches of a curve make further minima, a standard error or so away."""
    assert attempt.best is not None
    phi, local = attempt.best.phi, attempt.best.local
    steps = (
        local.basis.transpose(2, 0, 1) * 2 * np.sqrt(local.cost / attempt.objective.rows)[:, None]
    )
    run = attempt.race(phi + np.r_[steps, -steps])
    return Found(run, is_sound(run))


def _invertible(attempt: Attempt) -> Found | None:
    """A moving average with roots outside the unit circle has a twin with them inside."""
    if attempt.has_followed_start and not attempt.objective.problem.spec.noise:
        return None
    assert attempt.best is not None
    objective, problem = attempt.objective, attempt.objective.problem
    theta = attempt.best.phi[:, : objective.plan.count]
    twin = lags.moved_inside(problem, lags.averages(problem), theta, lags.mirror_image)
    run = attempt.race(with_levels(objective, twin[None]))
    return Found(run, is_sound(run))


def _forwards(attempt: Attempt) -> Found | None:
    """A recursion that runs away may have a rival that does not."""
    if attempt.has_followed_start:
        return None
    assert attempt.best is not None
    objective = attempt.objective
    run = attempt.race(with_levels(objective, forwards.stable_starts(objective, attempt.best.phi)))
    return Found(run, is_sound(run))


STRATEGIES: dict[Start, Callable[[Attempt], Found | None]] = {
    Start.SAMPLE: _sample,
    Start.GIVEN: _given,
    Start.NEARBY: _nearby,
    Start.CONVEX: _convex,
    Start.GUIDE: _guide,
    Start.GLANCE: _glance,
    Start.FIRST: _first,
    Start.FURTHER: _further,
    Start.GROUPS: _beside_groups,
    Start.LEFTOVERS: _leftovers,
    Start.BRANCHES: _branches,
    Start.INVERTIBLE: _invertible,
    Start.FORWARDS: _forwards,
}


def _open(objective: Objective, best: Run, is_open: np.ndarray) -> np.ndarray:
    return is_open


def _forked(objective: Objective, best: Run, is_open: np.ndarray) -> np.ndarray:
    if objective.rows >= _MOST_BRANCHED:
        return np.zeros_like(is_open)
    return is_sound(best) & objective.evaluator.is_forked(best.phi)


def _not_invertible(objective: Objective, best: Run, is_open: np.ndarray) -> np.ndarray:
    if not lags.averages(objective.problem):
        return np.zeros_like(is_open)
    return SMALLER * size_of_average(objective, best.phi) > 1


def _running_away(objective: Objective, best: Run, is_open: np.ndarray) -> np.ndarray:
    problem = objective.problem
    if not (lags.recursions(problem) and forwards.is_unstable(problem, best.phi)):
        return np.zeros_like(is_open)
    return forwards.misfit(problem, best.phi)[0]


_WANTED = {
    Start.GROUPS: lambda objective, best, _: has_weak_term(objective, best),
    Start.LEFTOVERS: lambda objective, best, _: has_spare_term(objective, best),
    Start.BRANCHES: _forked,
    Start.INVERTIBLE: _not_invertible,
    Start.FORWARDS: _running_away,
}


def is_doubtful(objective: Objective, run: Run) -> np.ndarray:
    """Whether a lower minimum may lie at a start that has not been tried."""
    problem, plan, local = objective.problem, objective.plan, run.local
    if Start.FURTHER not in plan.starts:
        return small.zeros(len(run.phi), bool)
    doubts, is_long = ~is_sound(run), problem.rows > _LONG
    if objective.suggested is not None and problem.spec.is_static and not problem.spec.states:
        return doubts  # the fit without the noise terms was consistent already
    states = problem.spec.states
    is_seen = states & problem.kernel.curved_in and states <= problem.guesses.keys()
    if plan.guess is Guess.LATENT and not is_seen:
        is_inexact = local.cost > ROUNDINGS * local.rounding_floor
        doubts |= is_inexact & ~(
            _is_clear_factor(objective, run) | _is_clear_average(objective, run)
        )
    elif problem.spec.is_static or not is_long or lags.recursions(problem):
        excess = np.abs(local.curvature - local.metric)[:, : plan.count, : plan.count]
        doubts |= np.maximum.reduce(excess, (1, 2)) > _MOST_EXCESS[is_long]
    if plan.is_chi_square:
        doubts |= misfits(objective, run)
    return doubts


def _is_clear_average(objective: Objective, run: Run) -> np.ndarray:
    """Whether a moving average of one lag is well determined, and far from the unit circle.

    Its rivals arise where it all but cancels a pole, or has a root on that circle.
    """
    problem, local = objective.problem, run.local
    polynomials = lags.averages(problem)
    if (
        problem.spec.states
        or objective.plan.levels > 1
        or [p.lags for p in polynomials] != [(1, 0)]
    ):
        return np.zeros(len(run.phi), bool)
    variances = small.diagonal(local.basis @ small.inverse(local.curvature) @ local.basis.mT)
    errors = np.sqrt(variances[:, polynomials[0].parameters]).max(-1)
    roots = lags.sizes_of_roots(problem, polynomials, run.phi)[:, 0]
    return np.asarray((errors < _CLEAR_AVERAGE) & (roots + _CLEAR_SIGN * errors < 1))


def _is_clear_factor(objective: Objective, run: Run) -> np.ndarray:
    """Whether several sensors see the latent variables, and so well that no sign is in doubt."""
    local, places = run.local, loadings(objective.problem.kernel)
    if not places or not objective.criterion.is_likelihood or lags.averages(objective.problem):
        return np.zeros(len(run.phi), bool)
    variances = small.diagonal(local.basis @ small.inverse(local.curvature) @ local.basis.mT)
    is_clear = np.abs(run.phi[:, places]) > _CLEAR_SIGN * np.sqrt(variances[:, places])
    return np.asarray(is_clear.all(-1) & ~resting(objective.region, run.phi).any(-1))
