"""The loss of errors that follow Student's t."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np

from xlsmodel.errors import ModelError
from xlsmodel.problem.costs import Cost


@dataclass(frozen=True)
class StudentT(Cost):
    """(df + 1)·log(1 + e²/df), under which a far outlier has no effect at all.

    It is the likelihood of errors that are their sigma times Student's t with ``df`` degrees of
    freedom. With ``df=1`` it is Cauchy's loss, and as ``df`` grows it becomes e².
    """

    df: float = 4.0

    def __post_init__(self) -> None:
        if not isinstance(self.df, Real) or not 0 < self.df < math.inf:
            raise ModelError(f"StudentT's df must be a positive number, not {self.df!r}.")

    @property
    def is_convex(self) -> bool:
        return False

    @property
    def is_law(self) -> bool:
        return True

    def __call__(self, errors: np.ndarray) -> np.ndarray:
        return (self.df + 1) * np.log1p(errors**2 / self.df)

    def gradient(self, errors: np.ndarray) -> np.ndarray:
        return errors / self.level_weight(errors)

    def curvature(self, errors: np.ndarray) -> np.ndarray:
        return (self.df + 1) * (self.df - errors**2) / (self.df + errors**2) ** 2

    def discounts(self, errors: np.ndarray) -> np.ndarray:
        return errors**2 > 3 * self.df  # less than a quarter of the weight of a small one

    def level_weight(self, errors: np.ndarray) -> np.ndarray:
        return (self.df + errors**2) / (self.df + 1)

    @property
    def level_variance(self) -> float:
        return self.df / (self.df + 3)
