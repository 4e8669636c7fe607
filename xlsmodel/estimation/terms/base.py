"""The two ways in which something can be added to the cost."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.linalg.vectors import Vector


class Term(ABC):
    """A function of the inner solution. Its curvature is taken from differences of its gradient.

    Without ``has_value``, the gradient is that of nothing, and the criterion is a set of equations.
    A term that ``reads_solution`` needs λ or the true values, and not just the linearisation.
    One that ``covers_levels`` gives its own gradient in them, in place of ``ExpectedSquares``.
    One that ``is_simulated`` has a noise, which only a record as long as the data averages out.
    """

    has_value: ClassVar[bool] = True
    reads_solution: ClassVar[bool] = False
    covers_levels: ClassVar[bool] = False
    is_simulated: ClassVar[bool] = False
    # Whether it shrinks as a robust loss weakens the equation errors.
    is_weighted: ClassVar[bool] = True

    @abstractmethod
    def __call__(self, inner: InnerSolution) -> np.ndarray:
        """For each member, the value and then half the gradient in φ."""

    @property
    def adds_variance(self) -> bool:
        return type(self).score_variance is not Term.score_variance

    def score_variance(self, inner: InnerSolution, norms: np.ndarray) -> np.ndarray | float:
        """What the term adds to the variance of the gradient. ``norms`` give the scale of φ."""
        return 0.0

    def row_gradients(self, inner: InnerSolution) -> list[Vector]:
        """For each parameter, the rows' parts of half the gradient, if chance has a share in it."""
        return []


class Evidence(ABC):
    """Measurements of the parameters themselves. They count as ``rows`` further rows."""

    rows: int
    # A value for each free parameter that is worth starting from, or NaN.
    suggestion: np.ndarray

    @abstractmethod
    def residuals(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """In standard deviations, (members, rows); and their Jacobian, (members, rows, θ)."""

    @abstractmethod
    def take(self, members: np.ndarray) -> Evidence: ...

    @abstractmethod
    def redrawn(self, theta: np.ndarray, rng: np.random.Generator, runs: int) -> Evidence:
        """A batch of such measurements, made anew of these true parameters."""


@dataclass(frozen=True)
class Weighted(Term):
    """A share of a term."""

    term: Term
    share: float

    def __call__(self, inner: InnerSolution) -> np.ndarray:
        return self.share * self.term(inner)

    def score_variance(self, inner: InnerSolution, norms: np.ndarray) -> np.ndarray | float:
        return self.term.score_variance(inner, norms)

    def row_gradients(self, inner: InnerSolution) -> list[Vector]:
        parts = self.term.row_gradients(inner)
        return [{row: self.share * part for row, part in each.items()} for each in parts]


def packed(
    inner: InnerSolution, value: np.ndarray | float, gradient: np.ndarray | float
) -> np.ndarray:
    """A term's result, from its value and half its gradient in θ."""
    members, size = inner.linearisation.phi.shape
    found = np.zeros((members, 1 + size))
    found[:, 0], found[:, 1 : 1 + inner.linearisation.count] = value, gradient
    return found


def total(terms: Iterable[Term], inner: InnerSolution) -> np.ndarray:
    return sum((term(inner) for term in terms), packed(inner, 0.0, 0.0))
