"""Output-error minima that run away when run forwards, and starts that lead to their rivals.

The cost knows no direction of time. A pole outside the unit circle is to it a mode that dies out
backwards, with which it can explain the last few samples, or a response that precedes its cause.
"""

from __future__ import annotations

from dataclasses import fields, replace

import numpy as np

from xlsmodel.estimation.criteria import CRITERIA
from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.inner.sums import Warm
from xlsmodel.estimation.objective import LocalModel, Objective
from xlsmodel.estimation.solvers.loop import estimate
from xlsmodel.estimation.solvers.newton import Newton
from xlsmodel.estimation.starts import lags
from xlsmodel.estimation.starts.field import is_white
from xlsmodel.problem.problem import Problem

# A pole that runs away is believed if without it the misfit is so many times larger; or, where it
# leaves only noise, larger by this χ².
_TIMES, _CHI_SQUARE = 10.0, 25.0
# A pole just inside the circle decays by so many factors of e along a record.
_SLOW = 3.0
_ROUGH, _CAUTIOUS = Newton(3, 1e-2), Newton(25, 1e-3)


def misfit(problem: Problem, phi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether φ runs away, and its mean squared misfit with the handicap that this earns.

    It runs away if an error of the usual size, at the start of a record, outgrows the data.
    """
    names = sorted(problem.spec.sensors & problem.noise.noisy)
    if not names or problem.spec.inputs & problem.noise.noisy:  # those could take up any misfit
        return np.zeros(len(phi), bool), np.zeros(len(phi))
    shifts, parts = eliminate(problem, phi).shifts(names), []
    for name in names:
        is_read = ~problem.gaps.get(name, np.zeros(1, bool))
        parts.append(is_read * shifts[name] / problem.values[name].std(-1, keepdims=True))
    errors = np.hstack(parts)
    squares, pole = np.square(errors).mean(-1), _largest_pole(problem, phi)
    runs_away = (pole > 1) & (squares * pole ** (2 * _record_length(problem)) > 1)
    handicap = np.where(is_white(errors, 0 * squares), 1 + _CHI_SQUARE / errors.shape[1], _TIMES)
    return runs_away, squares * np.where(runs_away, handicap, 1.0)


def is_unstable(problem: Problem, phi: np.ndarray) -> bool:
    """Whether any member has a pole outside the circle, which costs far less than its misfit."""
    return bool((_largest_pole(problem, phi) > 1).any())


def _largest_pole(problem: Problem, phi: np.ndarray) -> np.ndarray:
    """Its size, or one if all lie inside the circle."""
    return lags.radii(problem, lags.recursions(problem), phi).max(-1)


def stable_starts(objective: Objective, phi: np.ndarray) -> np.ndarray:
    """θ with its outer poles moved to several places inside the circle, and improved there."""
    problem, count = objective.problem, objective.plan.count
    polynomials, slow = lags.recursions(problem), np.exp(-_SLOW / _record_length(problem))
    moves = (
        lags.mirror_image,
        lambda roots: slow * np.sign(roots),
        lambda roots: 0.5 * np.sign(roots),
        lambda roots: -0.5 * np.sign(roots),
    )
    theta = np.vstack([lags.moved_inside(problem, polynomials, phi[:, :count], m) for m in moves])
    members = np.tile(np.arange(len(phi)), len(moves))
    plain = replace(objective, criterion=CRITERIA["xls"]).take(members).frozen(phi[members])
    is_pole = np.isin(np.arange(count), [k for each in polynomials for k in each.parameters])
    held = replace(plain, region=plain.region.holding(is_pole, plain.region.nearest(theta)))
    stable = _Stable(**{field.name: getattr(plain, field.name) for field in fields(plain)})
    theta = estimate(stable, _CAUTIOUS, estimate(held, _ROUGH, theta).phi).phi
    return theta.reshape(len(moves), len(phi), count)


class _Stable(Objective):
    """It has no value beyond the circle, so that no long step leaps over a minimum inside."""

    def __call__(
        self, phi: np.ndarray, warm: Warm = (), basis: np.ndarray | None = None
    ) -> LocalModel:
        local = super().__call__(phi, warm, basis)
        is_outside = _largest_pole(self.problem, phi) > 1
        return local._replace(value=np.where(is_outside, np.nan, local.value))


def _record_length(problem: Problem) -> float:
    return problem.length / problem.layout.records
