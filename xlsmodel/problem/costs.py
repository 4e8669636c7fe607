"""What a block of standardised errors costs: e², or a robust loss in its place."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from xlsmodel.arrays import Numbers
from xlsmodel.errors import ModelError

if TYPE_CHECKING:
    from types import ModuleType

    from cvxpy import Expression

_SIGMA_PER_MEDIAN = 1.4826  # of the sizes of normal errors
_ROUNDING = 1e-8  # the share of the largest error below which a convex solver means zero
_OUTLIER, _CORNER = 3, 0.05  # standard deviations


class Cost(ABC):
    """A function of each error, least at zero. Newton's method takes one that ``is_smooth``."""

    is_smooth: ClassVar[bool] = True
    # Whether it stands in for a law that nobody trusts, as opposed to being that of the readings.
    is_robust: ClassVar[bool] = True
    # Why cvxpy cannot take it, unless it overrides ``convex``.
    obstacle: ClassVar[str] = "is not convex"

    @property
    def is_convex(self) -> bool:
        return True

    @property
    def is_law(self) -> bool:
        """Whether its level is the scale of a law of its own, and not a normal error's sigma."""
        return False

    @abstractmethod
    def __call__(self, errors: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def gradient(self, errors: np.ndarray) -> np.ndarray:
        """Half the derivative, ψ."""

    @abstractmethod
    def curvature(self, errors: np.ndarray) -> Numbers:
        """Half the second derivative."""

    @abstractmethod
    def discounts(self, errors: np.ndarray) -> np.ndarray:
        """Which errors count for much less than their squares would."""

    def safe_curvature(self, errors: np.ndarray, damping: np.ndarray) -> np.ndarray:
        """A positive one. Full damping is reweighted least squares, which never overshoots."""
        at_zero = self.curvature(np.zeros_like(errors)) + np.zeros_like(errors)
        secant = np.divide(self.gradient(errors), errors, out=at_zero, where=errors != 0)
        return np.maximum(self.curvature(errors), damping * secant)

    def convex(self, cvxpy: ModuleType, errors: Expression, unit: float) -> Expression:
        """The total for ``unit`` × ``errors``, with the unit kept outside cvxpy's atoms."""
        raise ModelError(
            f"{self} {self.obstacle}, so it goes neither with ACM, nor with L1, nor with "
            "constraints or penalties on true values." + " Use xm.Huber()." * self.is_robust
        )

    @property
    def rounded(self) -> Cost:
        """A smooth cost that differs little from this one."""
        return self

    def eased(self, share: float = 1.0) -> Cost:
        """One with nearly the same minimum that a search passes through freely, or partly so."""
        return self

    @property
    def guide(self) -> Cost:
        """The cost by which to approach equations that are not yet met."""
        return self

    def step_squares(self, errors: Numbers, steps: np.ndarray) -> np.ndarray:
        """How much steps from these errors matter, in the units of the cost."""
        return np.square(steps)

    # An unknown level solves Σ ψ² × level_weight = its mean. The defaults suit a cost that is
    # −2 log of the errors' density, once level_weight is e/ψ.

    def level_weight(self, errors: np.ndarray) -> Numbers:
        return 1.0

    def kept_share(self, variance: np.ndarray) -> Numbers:
        """That mean, for errors of this variance, as a share of what e² would give."""
        return 1.0

    def own_share(self, variance: np.ndarray) -> Numbers:
        """The same for the level of the errors under this cost, and not of others in their rows."""
        return self.kept_share(variance)

    @property
    def level_variance(self) -> float:
        """The variance of that sum, as a share of what e² would give."""
        return 1.0

    @property
    def mean_slope(self) -> float:
        """The mean of e·ψ."""
        return 1.0

    @property
    def mean_cost(self) -> float:
        """That of a normal error, roughly."""
        return 1.0


@dataclass(frozen=True)
class Gaussian(Cost):
    def __call__(self, errors: np.ndarray) -> np.ndarray:
        return np.square(errors)

    def gradient(self, errors: np.ndarray) -> np.ndarray:
        return errors

    def curvature(self, errors: np.ndarray) -> float:
        return 1.0

    def discounts(self, errors: np.ndarray) -> np.ndarray:
        return np.zeros(errors.shape, bool)

    def convex(self, cvxpy: ModuleType, errors: Expression, unit: float) -> Expression:
        return unit**2 * cvxpy.sum_squares(errors)


GAUSSIAN = Gaussian()


@dataclass(frozen=True)
class Huber(Cost):
    """e² up to ``k`` standard deviations, and 2k·abs(e) − k² beyond.

    The default keeps 95% of the efficiency of least squares when the errors are normal.
    """

    k: float = 1.345

    def __post_init__(self) -> None:
        if not isinstance(self.k, Real) or not 0 < self.k < math.inf:
            raise ModelError(f"Huber's k must be a positive number, not {self.k!r}.")

    def __call__(self, errors: np.ndarray) -> np.ndarray:
        clipped = self.gradient(errors)
        return clipped * (2 * errors - clipped)

    def gradient(self, errors: np.ndarray) -> np.ndarray:
        return errors.clip(-self.k, self.k)

    def curvature(self, errors: np.ndarray) -> np.ndarray:
        return np.abs(errors) <= self.k

    def discounts(self, errors: np.ndarray) -> np.ndarray:
        return np.abs(errors) > self.k

    def convex(self, cvxpy: ModuleType, errors: Expression, unit: float) -> Expression:
        return unit**2 * cvxpy.sum(cvxpy.huber(errors, self.k / unit))

    def kept_share(self, variance: np.ndarray) -> np.ndarray:
        """For normal errors, so that a level is their standard deviation."""
        from scipy.special import erfc

        k = self.k / np.sqrt(variance + 1e-100)
        outside, density = erfc(k / math.sqrt(2)), np.exp(-(k**2) / 2) / math.sqrt(2 * math.pi)
        return 1 - 2 * k * density + (k**2 - 1) * outside

    @property
    def mean_slope(self) -> float:
        return math.erf(self.k / math.sqrt(2))


@dataclass(frozen=True)
class L1(Cost):
    """abs(e), which fits medians where e² fits means."""

    is_smooth = False

    def __call__(self, errors: np.ndarray) -> np.ndarray:
        return np.abs(errors)

    def gradient(self, errors: np.ndarray) -> np.ndarray:
        return np.sign(errors) / 2

    def curvature(self, errors: np.ndarray) -> float:
        return 0.0

    def discounts(self, errors: np.ndarray) -> np.ndarray:
        # The level may be unknown, so the yardstick is the errors' own median size.
        return np.abs(errors) > _OUTLIER * robust_sigma(errors)

    def convex(self, cvxpy: ModuleType, errors: Expression, unit: float) -> Expression:
        return unit * cvxpy.norm1(errors)

    @property
    def rounded(self) -> Cost:
        return _RoundedL1(_CORNER)

    @property
    def mean_slope(self) -> float:
        return 1 / math.sqrt(2 * math.pi)


@dataclass(frozen=True)
class _RoundedL1(Huber):
    def __call__(self, errors: np.ndarray) -> np.ndarray:
        return Huber(self.k)(errors) / (2 * self.k)

    def gradient(self, errors: np.ndarray) -> np.ndarray:
        return super().gradient(errors) / (2 * self.k)

    def curvature(self, errors: np.ndarray) -> np.ndarray:
        return super().curvature(errors) / (2 * self.k)

    @property
    def mean_slope(self) -> float:
        return L1().mean_slope


def robust_sigma(errors: np.ndarray) -> float:
    """The standard deviation of normal errors of this median size, less those that L1 made zero."""
    size = np.abs(errors)
    moved = size[size > _ROUNDING * size.max(initial=0)]
    return _SIGMA_PER_MEDIAN * float(np.median(moved)) if moved.size else 0.0
