"""Errors in proportion to the true values."""

from typing import Any

import numpy as np

from xlsmodel.export.parts.band import Record, true_values
from xlsmodel.export.parts.given import OUTPUTS, RELATIVE, SCALE_IS_UNKNOWN, following


def magnitudes(record: Record, x: np.ndarray) -> np.ndarray:
    """What each sigma is to be multiplied by."""
    sizes = np.ones_like(x)
    for places in RELATIVE:
        size = np.linalg.norm(x[:, places], axis=1, keepdims=True)
        sizes[:, places] = np.maximum(size, 1e-8 * size.mean())
    return np.where(record.weights == 1, sizes, 1.0)


def expected(record: Record, p: np.ndarray, cost: float) -> np.ndarray:
    """The root mean square of each true value, given all but the error of its own equation."""
    x = (record.readings + record.sigmas * true_values(record, p)).ravel()
    sizes, scale = x.copy(), np.sqrt(cost / record.surplus) if SCALE_IS_UNKNOWN else 1.0
    for number, output in OUTPUTS.items():
        function, t, own, at = record.equations[number]
        g, in_x, *_ = function(x[at], p, t)
        spread = scale * np.sqrt(-record.weights.flat[own])
        sizes[at[output]] = np.hypot(x[at[output]] - g / in_x[output], spread / in_x[output])
    return sizes.reshape(record.readings.shape)


def reweighted(record: Record, p: np.ndarray) -> tuple[Record, np.ndarray, Any]:
    """Fit again and again, with relative errors in proportion to the last true values."""
    sizes, last, share = magnitudes(record, record.readings), np.zeros_like(record.sigmas), 1.0
    for _ in range(200):
        fitted, p, result = following(record._replace(sigmas=record.sigmas * sizes), p)
        move = np.log(magnitudes(record, expected(fitted, p, result["cost"])) / sizes)
        if share * abs(move).max() < 1e-6:
            return fitted, p, result
        if np.vdot(move, last) < -np.vdot(last, last) / 2:  # the weights swing
            share /= 2
        sizes, last = sizes * np.exp(share * move), move
    raise RuntimeError("the relative errors did not settle: give a start nearer the answer")
