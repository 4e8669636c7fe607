"""Robust losses on standardised errors."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from xlsmodel.errors import ModelError


class Loss(ABC):
    """A convex, even function that stands in the cost where e² would."""

    @property
    @abstractmethod
    def normal_slope(self) -> float:
        """The mean of e·ψ, where ψ is half the derivative, for standard normal errors."""

    @abstractmethod
    def convex(self, cvxpy: Any, errors: Any, unit: float) -> Any:
        """The total loss of ``unit`` × ``errors``, with the unit kept outside cvxpy's atoms."""

    @abstractmethod
    def __call__(self, errors: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def discounts(self, errors: np.ndarray) -> np.ndarray:
        """Which errors count for much less than their squares would."""


class SmoothLoss(Loss):
    """A loss with a derivative everywhere, which Newton's method can minimise."""

    @abstractmethod
    def pull(self, errors: np.ndarray) -> np.ndarray:
        """Half the derivative, ψ."""

    @abstractmethod
    def curvature(self, errors: np.ndarray) -> np.ndarray:
        """Half the second derivative."""

    @abstractmethod
    def normal_pull(self, variance: np.ndarray) -> np.ndarray:
        """The mean of ψ² for normal errors, as a share of their variance."""


@dataclass(frozen=True)
class Huber(SmoothLoss):
    """e² up to ``k`` standard deviations, and 2k·abs(e) − k² beyond.

    The default keeps 95% of the efficiency of least squares when the errors are normal.
    """

    k: float = 1.345

    def __post_init__(self) -> None:
        if not isinstance(self.k, Real) or not 0 < self.k < math.inf:
            raise ModelError(f"Huber's k must be a positive number, not {self.k!r}.")

    def convex(self, cvxpy: Any, errors: Any, unit: float) -> Any:
        return unit**2 * cvxpy.sum(cvxpy.huber(errors, self.k / unit))

    def __call__(self, errors: np.ndarray) -> np.ndarray:
        pull = self.pull(errors)
        return pull * (2 * errors - pull)

    def discounts(self, errors: np.ndarray) -> np.ndarray:
        return np.abs(errors) > self.k

    def pull(self, errors: np.ndarray) -> np.ndarray:
        return errors.clip(-self.k, self.k)

    def curvature(self, errors: np.ndarray) -> np.ndarray:
        return np.abs(errors) <= self.k

    @property
    def normal_slope(self) -> float:
        return math.erf(self.k / math.sqrt(2))

    def normal_pull(self, variance: np.ndarray) -> np.ndarray:
        from scipy.special import erfc

        k = self.k / np.sqrt(variance + 1e-100)
        outside, density = erfc(k / math.sqrt(2)), np.exp(-(k**2) / 2) / math.sqrt(2 * math.pi)
        return 1 - 2 * k * density + (k**2 - 1) * outside


@dataclass(frozen=True)
class L1(Loss):
    """abs(e), which fits medians where e² fits means."""

    def convex(self, cvxpy: Any, errors: Any, unit: float) -> Any:
        return unit * cvxpy.norm1(errors)

    def __call__(self, errors: np.ndarray) -> np.ndarray:
        return np.abs(errors)

    def discounts(self, errors: np.ndarray) -> np.ndarray:
        # The level may be unknown, so the yardstick is the errors' own median size.
        return np.abs(errors) > 3 * robust_spread(errors)

    @property
    def normal_slope(self) -> float:
        return 1 / math.sqrt(2 * math.pi)


def robust_spread(errors: np.ndarray) -> float:
    """The standard deviation of normal errors of this median size, less those that L1 made zero."""
    size = np.abs(errors)
    moved = size[size > 1e-8 * size.max(initial=0)]
    return 1.4826 * float(np.median(moved)) if moved.size else 0.0
