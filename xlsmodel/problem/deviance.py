"""What it costs that a count differs from its true value, which is its mean."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from xlsmodel.arrays import Numbers
from xlsmodel.problem.costs import GAUSSIAN, Cost

# Below this share of a count, or of one, a mean is as good as zero.
LEAST_MEAN = 1e-8
# A search takes this instead, so that it can pass through means that are negative.
_EASY_MEAN = 1e-2


@dataclass(frozen=True)
class Deviance(Cost):
    """2(μ − n + n log(n/μ)), for the mean μ = n + sigma·u. The ``sigmas`` only set the unit of u.

    Below the ``floor`` it goes on as a steep parabola, which holds the means from turning negative.
    """

    floor: float = LEAST_MEAN
    counts: Numbers = field(default=1.0, compare=False)
    sigmas: Numbers = field(default=1.0, compare=False)

    is_robust = False
    obstacle = "is no function of standardised errors"

    def __str__(self) -> str:
        return "The likelihood of counts"

    def of(self, counts: np.ndarray, sigmas: np.ndarray) -> Deviance:
        """For these readings. Where the sigma is zero there is none, and u only has to stay put."""
        is_read = sigmas > 0
        return replace(
            self, counts=np.where(is_read, counts, 1), sigmas=np.where(is_read, sigmas, 1)
        )

    def eased(self, share: float = 1.0) -> Deviance:
        return replace(self, floor=self.floor ** (1 - share) * _EASY_MEAN**share)

    @property
    def guide(self) -> Cost:
        """A line search on so skewed a cost would be cut short, or run into a mean of zero."""
        return GAUSSIAN

    def step_squares(self, errors: Numbers, steps: np.ndarray) -> np.ndarray:
        """Near a mean of zero, a short step matters much."""
        return np.asarray(np.square(steps) * np.maximum(self.curvature(np.asarray(errors)), 1))

    def _parts(self, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """μ − n and μ, with μ held to the floor; and how far below that it lies."""
        shifts = self.sigmas * errors
        least = self.floor * np.where(np.greater(self.counts, 0), self.counts, 1)
        means = self.counts + shifts
        held = np.maximum(means, least)
        return np.where(means < least, least - self.counts, shifts), held, means - held

    def _stiffness(self, means: np.ndarray) -> np.ndarray:
        """Of the parabola. That of a zero count has its lowest point at zero."""
        return np.where(np.greater(self.counts, 0), self.counts / means**2, 1 / means)

    def __call__(self, errors: np.ndarray) -> np.ndarray:
        shifts, means, below = self._parts(errors)
        is_empty = np.equal(self.counts, 0)
        logs = self.counts * np.log1p(shifts / np.where(is_empty, 1, self.counts))
        beyond = below * (2 * shifts / means + below * self._stiffness(means))
        # Rounding could take that of a perfect fit below zero, and tolerances are shares of it.
        return np.maximum(2 * (shifts - logs) - self.floor * is_empty + beyond, 0.0)

    def gradient(self, errors: np.ndarray) -> np.ndarray:
        shifts, means, below = self._parts(errors)
        return np.asarray(self.sigmas * (shifts / means + below * self._stiffness(means)))

    def curvature(self, errors: np.ndarray) -> np.ndarray:
        _, means, below = self._parts(errors)
        is_straight = np.equal(self.counts, 0) & (below == 0)
        return np.asarray(np.square(self.sigmas) * self._stiffness(means) * ~is_straight)

    def skewness(self, errors: np.ndarray) -> np.ndarray:
        """The derivative of the curvature in the mean."""
        _, means, below = self._parts(errors)
        return np.asarray(-2 * np.square(self.sigmas) * self.counts / means**3 * (below == 0))

    def discounts(self, errors: np.ndarray) -> np.ndarray:
        return np.zeros(errors.shape, bool)
