"""The arguments of a fit, as the user gave them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple


class Options(NamedTuple):
    """See ``Model.fit``. Nothing here has been checked yet."""

    sigma: Any = None
    equation_sigma: Any = None
    columns: Any = None
    correlation: Any = None
    covariance: Any = None
    absolute_sigma: bool = True
    weights: Any = None
    initial: Any = None
    criterion: str = "auto"
    solver: Any = "auto"
    start: Any = None
    fixed: Any = None
    normalize: Any = None
    real: Any = None
    constraints: Any = None
    loss: Any = None
    equation_loss: Any = None
    penalty: Any = None
    prior: Any = None
    below: Any = None
    above: Any = None
    hold: Any = None

    def with_errors(self, convert: Callable[[object, str], object]) -> Options:
        """With ``convert(value, name)`` for each argument that can describe errors row by row."""
        return self._replace(
            sigma=convert(self.sigma, "sigma"),
            equation_sigma=convert(self.equation_sigma, "equation_sigma"),
            correlation=convert(self.correlation, "correlation"),
            below=convert(self.below, "below"),
            above=convert(self.above, "above"),
        )
