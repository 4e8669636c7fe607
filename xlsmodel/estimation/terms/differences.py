"""The curvature of terms, from differences of their exact gradients; and terms of long records."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.terms.base import Term, total
from xlsmodel.problem.problem import Problem

# Up to this many rows in all, the points of a difference formula are one batch.
_BATCH_ROWS = 50_000
# How steady the terms of a short record must be for it to stand for a long one.
_VALUE_DRIFT, _CURVATURE_DRIFT = 1e-10, 1e-5
# The step of a difference, as a share of the residuals. Exact gradients allow a short one.
EXACT_STEP = 1e-6
# The first short record has so many samples, and so many more for each lag.
_SHORTEST, _PER_LAG = 120, 5
# Three short records save time only if the whole is this many times as long as one.
_WORTHWHILE = 8
# The two further calls take as long as so many rows, however short their records are.
_FIXED_COST = 20_000
# The slope of a simulated term is known well enough from so many samples.
_SIMULATED = 20_000


def differences(
    function: Callable[[Problem, np.ndarray, np.ndarray], np.ndarray],
    problem: Problem,
    phi: np.ndarray,
    basis: np.ndarray,
    share: float,
) -> tuple[np.ndarray, np.ndarray]:
    """``function(problem, φ, members)`` at φ, and its derivatives along the basis in a last axis.

    The step changes the whitened residuals by about ``share`` of their size.
    """

    def one_sided(step: float) -> tuple[np.ndarray, np.ndarray]:
        points = np.concatenate([phi[None], phi + step * basis.transpose(2, 0, 1)])
        members = np.arange(len(phi))
        if points.shape[0] * len(phi) * problem.rows <= _BATCH_ROWS:
            members = np.tile(members, len(points))
            found = function(problem.take(members), points.reshape(len(members), -1), members)
            found = found.reshape(len(points), len(phi), *found.shape[1:])
        else:
            found = np.stack([function(problem, point, members) for point in points])
        return found[0], np.moveaxis(found[1:] - found[0], 0, -1) / step

    values, forward = one_sided(step := share * np.sqrt(problem.rows))
    if (is_outside := np.isnan(forward) & np.isfinite(values)[..., None]).any():
        return values, np.where(is_outside, one_sided(-step)[1], forward)  # φ is on an edge
    return values, forward


def evaluated(terms: Sequence[Term], problem: Problem, phi: np.ndarray) -> np.ndarray:
    """The total of terms that need no more than the linearisation at the measurements."""

    def on(short: Problem) -> np.ndarray:
        return total(terms, InnerSolution(Linearisation(short, phi)))[..., None]

    if any(term.is_simulated for term in terms):
        return on(problem)[..., 0]
    return _extrapolated(on, problem, phi, 1, _VALUE_DRIFT)[0][..., 0]


def with_curvature(
    terms: Sequence[Term], problem: Problem, phi: np.ndarray, basis: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The same, and the derivatives of its gradient along the basis."""

    def at(part: Problem, moved: np.ndarray, _: np.ndarray) -> np.ndarray:
        return total(terms, InnerSolution(Linearisation(part, moved)))

    def on(short: Problem) -> np.ndarray:
        share = EXACT_STEP * np.sqrt(problem.rows / short.rows)
        base, derivatives = differences(at, short, phi, basis, share)
        return np.concatenate([base[..., None], derivatives], axis=-1)

    if not any(term.is_simulated for term in terms):
        found, drift = _extrapolated(on, problem, phi, 1 + basis.shape[2], _CURVATURE_DRIFT)
    elif problem.length > 2 * _SIMULATED and _is_stationary(problem, phi):
        short = problem.window(0, _SIMULATED)
        found, drift = on(short) * problem.rows / short.rows, np.inf
    else:
        found, drift = on(problem), 0.0
    base = evaluated(terms, problem, phi) if drift > _VALUE_DRIFT else found[..., 0]
    return base, found[:, 1:, 1:]


def _extrapolated(
    terms: Callable[[Problem], np.ndarray],
    problem: Problem,
    phi: np.ndarray,
    points: int,
    allowed: float,
) -> tuple[np.ndarray, float]:
    """The terms of a long record in which nothing changes, from three short ones; and their drift.

    Once the ends of the record no longer feel each other, every further sample adds the same
    amount. The drift is how much that amount still changes, in the first entry of the last axis.
    The terms are worked out at so many ``points`` for each member.
    """
    length = _SHORTEST + _PER_LAG * max(problem.spec.depths.values(), default=0)
    is_costly = problem.rows * points * len(phi) > _FIXED_COST
    while is_costly and problem.length > _WORTHWHILE * length and _is_stationary(problem, phi):
        step = length // 4
        first, second, third = (terms(problem.window(0, length + k * step)) for k in range(3))
        growth = third - second
        change, size = (np.abs(each[..., 0]).max(-1) for each in (growth - second + first, growth))
        drift = float(np.fmax.reduce(change / size, initial=0.0))
        if drift <= allowed:
            return third + growth * ((problem.length - length) / step - 2), drift
        length *= 3
    return terms(problem), 0.0


def _is_stationary(problem: Problem, phi: np.ndarray) -> bool:
    if not problem.is_sequential or problem.masked or problem.noise.free or problem.times:
        return False
    short = replace(
        problem.window(0, problem.layout.padding + 2 + 2 * max(problem.spec.depths.values())),
        tracked=problem.spec.outputs,
    )
    linearisation = Linearisation(short, phi)
    pieces = linearisation.data_jacobian.pieces + linearisation.root.pieces
    return all(piece.is_constant for piece in pieces)
