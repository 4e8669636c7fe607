"""The minimum of the cost, from each of some starts, and its covariance."""

from functools import lru_cache
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from xlsmodel.export.parts.band import Record, curvature, errors, misfits
from xlsmodel.export.parts.given import LINEAR, SCALE_IS_UNKNOWN


def minimise(record: Record, start: np.ndarray) -> tuple[float, np.ndarray]:
    """The least cost near a start, and where it is. Infinite if no minimum is found."""

    @lru_cache(1)
    def at(*p: float) -> tuple[np.ndarray, np.ndarray]:
        residuals, jacobian, *_ = errors(record, np.array(p))
        return residuals + 0 * np.linalg.norm(jacobian), jacobian  # NaN unless both are finite

    length, norms = np.linalg.norm(at(*start)[0]), np.linalg.norm(at(*start)[1], axis=0)
    if not np.isfinite(length):
        return np.inf, start
    # The search runs in the units of the residuals, from a point that sets its first step.
    units, first = 1 / np.where(norms > 0, norms, 1.0), np.full(len(start), length)
    options: dict[str, Any] = {"x_scale": "jac", "ftol": 1e-14, "xtol": 1e-14, "gtol": None}
    found = least_squares(
        lambda q: at(*start + units * (q - first))[0],
        first,
        lambda q: at(*start + units * (q - first))[1] * units,
        **options,
    )
    p, cost = start + units * (found.x - first), 2 * found.cost
    # Where the cost only fades as p runs away, a further step would still remove most of it.
    gain = np.sum((found.fun @ np.linalg.qr(found.jac)[0]) ** 2)
    is_least = gain <= cost / 2 + 1e-12 * np.sum((found.jac * p / units) ** 2)
    return cost if found.success and is_least else np.inf, p


def conclude(record: Record, p: np.ndarray, cost: float) -> tuple[Record, np.ndarray, Any]:
    """p, and inv(H) M inv(H). That keeps its digits in a basis in which M is the identity."""
    A, B, C = curvature(record, p)
    R = np.linalg.qr(A)[1]
    if not (abs(R.diagonal()) > 1e-12 * np.linalg.norm(R, axis=0)).all():
        raise ValueError("the data cannot tell the parameters apart, or the start is poor")
    basis = np.linalg.inv(R)
    root = basis @ np.linalg.inv((B @ basis).T @ (C @ basis))
    scale = cost / (record.surplus - len(p)) if SCALE_IS_UNKNOWN else 1.0
    return record, p, {"cov": scale * root @ root.T, "cost": float(cost)}


def regression(record: Record, p: np.ndarray, given: np.ndarray) -> tuple[float, np.ndarray]:
    """The mean square of g, and p, after least squares in what is linear and has no start."""
    free, p = [k for k in LINEAR if np.isnan(given[k])], np.where(np.isnan(given), p, given)
    p[free] = 0.0  # or else large terms could drown the readings
    rows = np.hstack([[g, *(d.get(k, 0) + 0 * g for k in free)] for g, d in misfits(record, p)])
    is_finite = np.isfinite(rows**2).all(0)
    g, J = rows[0, is_finite], rows[1:, is_finite].T
    norms = np.linalg.norm(J, axis=0) + 1e-100
    change = np.linalg.lstsq(J / norms, g, rcond=None)[0] / norms
    p[free] -= change
    return np.mean((g - J @ change) ** 2) if is_finite.mean() > 0.9 else np.inf, p
