"""The arguments of a fit, as the user gave them."""

from __future__ import annotations

from typing import Any, NamedTuple


class Options(NamedTuple):
    """See ``Model.fit``."""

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
