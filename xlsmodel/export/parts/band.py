"""Any equations along the rows of a table, through one banded system."""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_banded
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import structural_rank

from xlsmodel.export.parts.given import EQUATIONS, LEAD, VARIABLES, columns


class Record(NamedTuple):
    """Arrays have a row for each sample, and a column for each variable and then each equation.

    So do the unknowns z: the adjustments u, and then the multipliers m.
    """

    readings: np.ndarray
    sigmas: np.ndarray
    weights: np.ndarray  # the diagonal of K
    equations: list[Any]  # each function, its values of t, and the places of its rows and of x
    surplus: int  # the rows, less the gaps that they determine


def read(data: Any) -> Record:
    values, sigmas = (np.pad(each, [(0, 0), (LEAD, 0)], "edge") for each in columns(data))
    sigmas = sigmas.T.copy()
    readings, weights, lost = np.zeros_like(sigmas), np.ones_like(sigmas), np.zeros_like(sigmas)
    for k, (x, (source, _, gaps)) in enumerate(zip(values, VARIABLES, strict=True)):
        if (missing := np.isnan(x)).any() and gaps == "refused":
            raise ValueError(f"{source!r} has gaps, which this estimator cannot fill")
        readings[:, k] = np.where(missing, 1 if missing.all() else np.nanmean(x), x)
        # A gap may take any value. Its weight only settles one that no equation determines.
        sigmas[missing, k], weights[missing, k], lost[missing, k] = 1, 1e-100, gaps == "dropped"
        lost[:LEAD, k] = source != 0
    equations, width = [], sigmas.shape[1]
    for k, (function, reads, _) in enumerate(EQUATIONS, len(VARIABLES)):
        variables, shifts = np.array(reads).T[..., None]
        t = np.arange(-shifts.min(), len(sigmas) - shifts.max())
        t = t[~lost[t + shifts, variables].any(0)]
        own, at = (t + shifts.max()) * width + k, (t + shifts) * width + variables
        if not ((used := sigmas.flat[np.vstack([at, own])]) >= 0).all() or not used.any(0).all():
            raise ValueError("each row needs some error, and no sigma may be negative or missing")
        weights.flat[own] = -(sigmas.flat[own] ** 2) - 1e-100
        equations.append((function, 1.0 * t - LEAD, own, at))
    pairs = np.hstack([np.reshape(np.broadcast_arrays(*each[2:]), (2, -1)) for each in equations])
    pairs = pairs[:, weights.flat[pairs[1]] < 1]
    determined = structural_rank(csr_matrix((np.ones(pairs.shape[1]), pairs), (weights.size,) * 2))
    surplus = np.sum(weights < 0) - determined
    return Record(readings, np.nan_to_num(sigmas), weights, equations, surplus)


def expand(record: Record, p: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, ...]:
    """The gradient of L in z; K, stored as a band; and B."""
    band = max(np.ptp(np.r_[0, (at - own)[:, :1].flat]) for *_, own, at in record.equations)
    z, sigmas, weights = z.ravel(), record.sigmas.ravel(), record.weights.ravel()
    x, gradient = record.readings.ravel() + sigmas * z, weights * z
    K, B = np.zeros((2 * band + 1, z.size)), np.zeros((z.size, len(p)))
    K[band] = weights

    def add(i: np.ndarray, j: np.ndarray, values: np.ndarray) -> None:
        K[band + i - j, j] += values
        K[band + j - i, i] += np.where(i == j, 0.0, values)

    for function, t, own, at in record.equations:
        g, in_x, in_p, in_xp, in_xx = function(x[at], p, t)
        m, sigma = z[own], sigmas[at]
        gradient[own] += g
        for i, d in in_x.items():
            gradient[at[i]] += m * d * sigma[i]
            add(own, at[i], d * sigma[i])
        for k, d in in_p.items():
            B[own, k] = d
        for (i, k), d in in_xp.items():
            B[at[i], k] += m * d * sigma[i]
        for (i, j), d in in_xx.items():
            add(at[i], at[j], m * d * sigma[i] * sigma[j])
    return gradient, K, B


def solve(K: np.ndarray, right: np.ndarray) -> np.ndarray:
    return solve_banded((len(K) // 2,) * 2, K, right, check_finite=False)


def true_values(record: Record, p: np.ndarray) -> np.ndarray:
    """The best z. The equations are linear in the data, so one step finds it."""
    gradient, K, _ = expand(record, p, np.zeros_like(record.readings))
    return -solve(K, gradient).reshape(record.readings.shape)


def without_multipliers(z: np.ndarray) -> np.ndarray:
    return z * (np.arange(z.shape[1]) < len(VARIABLES))


def errors(record: Record, p: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each error in its sigmas, and the Jacobian of these in p."""
    z, roots = true_values(record, p), np.sqrt(abs(record.weights)).reshape(-1, 1)
    _, K, B = expand(record, p, z)
    return roots[:, 0] * z.ravel(), -roots * solve(K, B)


def curvature(record: Record, p: np.ndarray) -> tuple[np.ndarray, ...]:
    """Matrices A, B and C, for which M = A'A and H = B'C."""
    z, roots = true_values(record, p), np.sqrt(abs(record.weights)).reshape(-1, 1)
    _, K, B = expand(record, p, z)
    return roots * solve(*expand(record, p, without_multipliers(z))[1:]), B, -solve(K, B)


def misfits(record: Record, p: np.ndarray) -> list[tuple[np.ndarray, dict[int, Any]]]:
    """g and its derivatives in p, at the readings of some of the rows."""
    rows, x = slice(None, None, 1 + len(record.readings) // 2000), record.readings.ravel()
    found = [function(x[at[:, rows]], p, t[rows]) for function, t, _, at in record.equations]
    return [(g, in_p) for g, _, in_p, *_ in found]
