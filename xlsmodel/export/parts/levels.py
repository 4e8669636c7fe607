"""Unknown variances that do not scale all the errors alike, by restricted likelihood."""

from typing import Any

import numpy as np
from scipy.linalg import block_diag, cholesky
from scipy.linalg.lapack import zgbtrf

from xlsmodel.export.parts.band import (
    Record,
    curvature,
    expand,
    solve,
    true_values,
    without_multipliers,
)
from xlsmodel.export.parts.given import CURVED, LEVELS
from xlsmodel.export.parts.solver import minimise


def at_levels(record: Record, variances: np.ndarray) -> Record:
    sigmas, weights = record.sigmas.copy(), record.weights.copy()
    for places, variance in zip(LEVELS.values(), variances, strict=True):
        sigmas[:, places] *= np.where(weights[:, places] == 1, np.sqrt(variance), 1.0)
        weights[:, places] *= np.where(weights[:, places] < 0, variance, 1.0)
    return record._replace(sigmas=sigmas, weights=weights)


def balance(record: Record, p: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Over each variance: the squares of its errors, their mean, and p's part in that mean."""
    record = at_levels(record, variances)
    z, weights = true_values(record, p), record.weights
    _, K, J = expand(record, p, without_multipliers(z))
    absorbed = np.linalg.qr(np.sqrt(abs(weights)).reshape(-1, 1) * solve(K, J))[0] ** 2
    found, band = [], len(K) // 2
    for places in LEVELS.values():
        own = np.isin(range(z.shape[1]), places) & ((weights == 1) | (weights < 0))
        # The mean is the slope of log det K in this variance, which a complex step gives exactly.
        moved = np.vstack([0j * K[:band], K])
        moved[2 * band] -= 1e-20j * abs(own * weights).ravel()
        pivots = zgbtrf(moved, band, band)[0][2 * band]
        mean = np.sum(own & (weights == 1)) + 1e20 * np.sum(pivots.imag / pivots.real)
        found.append([np.sum(abs(weights) * z**2, where=own), mean, absorbed[own.ravel()].sum()])
    return np.transpose(found) / variances


def conclude(record: Record, p: np.ndarray, cost: float) -> tuple[Record, np.ndarray, Any]:
    """Fisher's scoring, in turn with the minimum in p, until the squares equal their means."""
    variances = np.ones(len(LEVELS))
    for _ in range(300):
        squares, means, absorbed = balance(record, p, variances)
        nudges = np.diag(1e-4 * variances + 1e-5 / means)
        changes = [balance(record, p, variances + nudge)[1] - means for nudge in nudges]
        information, excess = -np.array(changes).T / nudges.diagonal(), squares - means + absorbed
        is_free = (excess > 0) | (variances * means > 1e-5)  # the others have come to zero
        if np.linalg.cond(information / np.outer(means, means)) > 1e8:
            raise ValueError("the data cannot tell the noise levels apart")
        step = np.zeros_like(variances)
        step[is_free] = np.linalg.solve(information[is_free][:, is_free], excess[is_free])
        if abs(step @ excess) < 1e-11:
            break
        variances = np.maximum(variances + step, variances / 100)
        cost, p = minimise(at_levels(record, variances), p)
    else:
        raise RuntimeError("the noise levels did not settle: give a start nearer the answer")
    levels = dict(zip(LEVELS, np.sqrt(variances * is_free).tolist(), strict=True))
    cov = sandwich(record, p, variances, information[is_free][:, is_free] / 2, is_free)
    return at_levels(record, variances), p, {"cov": cov, "cost": float(cost), "levels": levels}


def sandwich(
    record: Record, p: np.ndarray, variances: np.ndarray, information: np.ndarray, free: np.ndarray
) -> np.ndarray:
    """The covariance of p, from the equations for p and for the free variances together."""
    count, (A, B, C) = len(p), curvature(at_levels(record, variances), p)
    basis = np.linalg.inv(np.linalg.qr(A)[1])
    # Each column is a move of one standard error.
    moves = block_diag(basis, np.eye(len(free))[:, free] @ np.linalg.inv(cholesky(information)))

    def equations(move: np.ndarray) -> np.ndarray:
        moved, levels = p + move[:count], variances + move[count:]
        squares, means, _ = balance(record, moved, levels)
        z = true_values(here := at_levels(record, levels), moved)
        gradient = (z - without_multipliers(z)).ravel() @ expand(here, moved, z)[2]
        return np.r_[gradient, (means - balance(record, p, levels)[2] - squares) / 2] @ moves

    H = np.array([equations(1e-4 * move) - equations(-1e-4 * move) for move in moves.T]).T / 2e-4
    if not CURVED:  # as where the levels are given, the part from d2g/dp2 is left out
        H[:count, :count] = (B @ basis).T @ (C @ basis)
    root = basis @ np.linalg.inv(H)[:count]
    root[:, count:] *= np.sqrt(1 - count / record.surplus)
    return root @ root.T
