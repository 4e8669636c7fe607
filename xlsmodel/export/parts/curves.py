"""The true values of independent rows that are not linear in their noisy variables."""

import numpy as np

from xlsmodel.export.parts.band import Record, expand, solve, without_multipliers
from xlsmodel.export.parts.given import CORNERED, CURVED


def true_values(record: Record, p: np.ndarray) -> np.ndarray:
    """The best z. Where a curve turns within reach of a sample, both sides of it are tried."""
    best, least = descend(record, p, np.zeros_like(record.readings))
    K, reach = expand(record, p, best)[1], np.sqrt(np.where(least < np.inf, least, 16.0))
    bends = abs(K[len(K) // 2].reshape(best.shape) - record.weights) / (reach[:, None] + 1e-100)
    for k in CURVED:
        is_known = least.max() < np.inf and k not in CORNERED
        turn = reach.max() * bends[:, k].max() if is_known else np.inf
        for share in (-0.8, 0.8, -0.35, 0.35)[: 2 * (turn > 0.5) + 2 * (turn > 4)]:
            start = np.zeros_like(best)
            start[:, k] = share * reach
            z, costs = descend(record, p, start)
            is_nearer = costs < least * (1 - 1e-9)
            best[is_nearer], least[is_nearer] = z[is_nearer], costs[is_nearer]
    return np.where(least[:, None] < np.inf, best, np.nan)


def descend(record: Record, p: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nearest true values downhill from z, and each sample's cost; infinite if it has none."""
    last, radius = np.zeros_like(z), np.full((len(z), 1), np.inf)
    damping, is_cornered = np.zeros_like(z), np.isin(range(z.shape[1]), CORNERED)

    def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.sum(without_multipliers(a * b), 1, keepdims=True)

    for _ in range(100):
        # Newton's step is the quicker, but may lead uphill. Gauss and Helmert's never does.
        safe, quick = (newton(record, p, each, damping) - z for each in (without_multipliers(z), z))
        step = np.where(dot(safe, quick) > 0, quick, safe)
        length = np.sqrt(dot(step, step))
        # A step was too long if the next one turns back, or if it left the equations' domain.
        radius = np.where(dot(step, last) >= 0, 1.2 * radius, np.sqrt(dot(last, last)) / 2)
        # To and fro across a corner, only the variable that crosses it must slow down.
        damping = np.where(is_cornered & (step * last < 0), 3 * damping + 2, damping / 1.5)
        step -= without_multipliers(step) * (1 - np.fmin(1, radius / length))
        z = z + np.where(np.isnan(length), -last / 2, step)
        last = np.where(np.isnan(length), last / 2, step)
        if np.fmin(length, radius).max() < 1e-7:
            break
    # A sample that has not come to rest must pay for the way that is left.
    costs = np.sum(abs(record.weights) * (abs(z) + (length > 1e-5) * abs(safe)) ** 2, 1)
    return z, np.where(np.isnan(costs), np.inf, costs)


def newton(record: Record, p: np.ndarray, z: np.ndarray, damping: np.ndarray) -> np.ndarray:
    """z after one step. It is NaN in a sample at which an equation has no value."""
    gradient, K, _ = expand(record, p, z)
    K[len(K) // 2] += damping.ravel()
    void = ~np.isfinite(gradient + K.sum(0)).reshape(z.shape).all(1).repeat(z.shape[1])
    K[:, void], K[len(K) // 2, void], gradient[void] = 0.0, 1.0, 0.0
    return z - np.where(void, np.nan, solve(K, gradient)).reshape(z.shape)
