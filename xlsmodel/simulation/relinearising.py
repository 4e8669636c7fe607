"""The update of the iterated Kalman filter: a step's equations, taken about what its readings say.

About the prediction, a reading far from it would be carried along the tangent. Behind an
exponential that can leave the state hundreds of times too large.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xlsmodel.problem.transition import TOLERANCE, present_inverse

# A tangent serves if it misses each output by less than this share of its standard deviation.
_NEGLIGIBLE = 1e-3
# A pass gains about a factor of e on an exponential, and a halving a factor of two on a step.
_MOST_PASSES, _MOST_HALVINGS = 60, 60


class Tangent(NamedTuple):
    """The equations and their Jacobian at ``recent``, in the shapes that ``Transition`` has."""

    recent: np.ndarray
    residual: np.ndarray
    jacobian: np.ndarray

    def at(self, recent: np.ndarray) -> np.ndarray:
        return self.residual + _along(self.jacobian, recent - self.recent)


class Update(NamedTuple):
    """The state after one step, and the mean and variances of its entries before the readings."""

    mean: np.ndarray
    covariance: np.ndarray
    predicted: np.ndarray


def iterated(
    tangent: Tangent,
    first: Update,
    tangent_at: Callable[[np.ndarray], Tangent],
    update_by: Callable[[Tangent], Update],
) -> Update:
    """The update that agrees with its own tangent, or the ``first`` if there is none.

    All members take the same passes, so that their differences stay smooth.
    """
    update, outputs = first, tangent.residual.shape[-1]
    for _ in range(_MOST_PASSES):
        step = update.mean.reshape(tangent.recent.shape) - tangent.recent
        for halvings in range(_MOST_HALVINGS):
            moved = tangent_at(tangent.recent + step)
            bend = moved.residual - tangent.at(moved.recent)
            miss = np.abs(np.vecdot(present_inverse(tangent.jacobian), bend[:, :, None]))
            allowed = _NEGLIGIBLE * np.sqrt(np.abs(update.predicted[1, ..., :outputs]))
            is_slight = miss <= allowed + TOLERANCE * np.abs(moved.recent[:, :, 0, :outputs])
            if is_slight.all() and not halvings:
                return update
            if (is_slight | (np.abs(bend) <= _along(np.abs(tangent.jacobian), np.abs(step)))).all():
                break
            step = step / 2
        else:
            break
        tangent, update = moved, update_by(moved)
    return first


def _along(jacobian: np.ndarray, step: np.ndarray) -> np.ndarray:
    return (jacobian * step[:, :, None]).sum((3, 4))
