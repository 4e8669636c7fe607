"""Corners on which a true value may come to rest. They are rounded, so that it can."""

import numpy as np

from xlsmodel.export.parts.band import (
    Record,
    errors,
    expand,
    solve,
    true_values,
    without_multipliers,
)


def nearness(u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From one on a corner, where u is zero, to zero at the end of its rounding; and that width."""
    width = 1e-6 * (np.nanmax(u) - np.nanmin(u)) + 1e-300
    return np.fmax(1 - abs(u) / width, 0.0), width


def rounded_maximum(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    near, width = nearness(u - v)
    return np.maximum(u, v) + width * near**3 / 6


def rounded_step(u: np.ndarray) -> np.ndarray:
    return (1 + np.sign(u) * (1 - nearness(u)[0] ** 2)) / 2


def rounded_impulse(u: np.ndarray) -> np.ndarray:
    return np.divide(*nearness(u))


def curvature(record: Record, p: np.ndarray) -> tuple[np.ndarray, ...]:
    """Matrices A, B and C, for which M = A'A and H = B'C. H is the change of the gradient."""
    z, roots = true_values(record, p), np.sqrt(abs(record.weights)).reshape(-1, 1)
    A = roots * solve(*expand(record, p, without_multipliers(z))[1:])
    R = np.linalg.qr(A)[1]
    basis, step = np.linalg.inv(R), 1e-3 * np.sqrt(np.mean((roots[:, 0] * z.ravel()) ** 2))
    up, down = (
        np.array([np.dot(*errors(record, q)) for q in p + h * basis.T]) for h in (step, -step)
    )
    H = (up - down) @ basis / (2 * step)
    # A minimum that is itself on a corner has a vast curvature, which says nothing of the scatter.
    return A, R, H @ R if abs(H - np.eye(len(p))).max() <= 1 else R
