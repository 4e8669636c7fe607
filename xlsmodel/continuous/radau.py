"""Radau IIA of three stages: collocation of order 5, which damps modes however stiff they are.

Within a step, a state is the cubic through its last value and its three stages, of which the third
is the end of the step. The equations hold at the stages.
"""

from __future__ import annotations

import numpy as np

STAGES, ORDER = 3, 5
# Where the stages lie in a step, and their weights in a sum for an integral over it.
NODES = np.array([(4 - 6**0.5) / 10, (4 + 6**0.5) / 10, 1.0])
WEIGHTS = np.array([(16 - 6**0.5) / 36, (16 + 6**0.5) / 36, 1 / 9])

_CUBICS = np.linalg.inv(np.vander(np.r_[0, NODES]))
_PARABOLAS = np.linalg.inv(np.vander(NODES))
# From the last value and the stages to the slope at each stage, times the length of the step.
SLOPES = (np.vander(NODES, 3) * [3, 2, 1]) @ _CUBICS[:3]


def cubic(fractions: np.ndarray) -> np.ndarray:
    """Along a new last axis, the weights of the last value and the stages at these places."""
    return fractions[..., None] ** np.arange(3, -1, -1) @ _CUBICS


def parabola(fractions: np.ndarray) -> np.ndarray:
    """The same for what may jump between steps, and so has only its stages."""
    return fractions[..., None] ** np.arange(2, -1, -1) @ _PARABOLAS
