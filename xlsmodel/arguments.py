"""The forms that the public functions accept, for readers and their editors.

A mapping's keys are typed ``Any``: ``Mapping`` is invariant in them, so a union of names, symbols
and numbers would refuse a plain ``dict[str, float]``.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

import numpy as np
import sympy
from numpy.typing import ArrayLike

from xlsmodel.problem.uncertainties import Poisson, Relative, Unknown

if TYPE_CHECKING:
    import cvxpy
    from matplotlib.axes import Axes
    from scipy.sparse import sparray, spmatrix


class DataFrame(Protocol):
    """A table of pandas, polars, pyarrow or the like."""

    @property
    def columns(self) -> object: ...


# A mapping from headers to columns, a data frame or a structured array.
TableLike: TypeAlias = Mapping[Any, object] | DataFrame | np.ndarray
# One record, or several of one system.
Data: TypeAlias = TableLike | Sequence[TableLike]
# One column or several.
Headers: TypeAlias = str | sympy.Basic | Sequence[Hashable]
Time: TypeAlias = Headers | Literal[False]

Formula: TypeAlias = str | sympy.Basic | sympy.MatrixBase
Formulae: TypeAlias = Formula | Iterable[Formula]
# A formula in the parameters, or a function of a mapping from their names to their values.
Quantity: TypeAlias = Formula | Callable[[Mapping[Any, Any]], ArrayLike]
# Text such as "a b", a symbol, or several of either.
Names: TypeAlias = str | sympy.Basic | sympy.MatrixBase | Iterable["Names"]

# By name; an array serves for all the entries of a vector, or for a series.
Values: TypeAlias = Mapping[Any, ArrayLike]
# The parameters by name, or in their declared order.
Limits: TypeAlias = Mapping[Any, tuple[ArrayLike | None, ArrayLike | None]]
Parameters: TypeAlias = Values | ArrayLike
Initial: TypeAlias = Values | float | Literal["stationary"]

# A standard deviation, or as text the column that holds it.
Sigma: TypeAlias = ArrayLike | Relative | Poisson | Unknown
Sigmas: TypeAlias = Mapping[Any, Sigma]
Matrix: TypeAlias = "ArrayLike | sparray | spmatrix"
Covariances: TypeAlias = "Mapping[Any, Matrix]"

# Convex terms as formulae, or as a function of a mapping from names to cvxpy expressions.
Relations: TypeAlias = "Formulae | Callable[..., cvxpy.Constraint | Iterable[cvxpy.Constraint]]"
Penalty: TypeAlias = "Formulae | Callable[..., cvxpy.Expression]"

Seed: TypeAlias = (
    int | Sequence[int] | np.random.SeedSequence | np.random.BitGenerator | np.random.Generator
)
AxesLike: TypeAlias = "Axes | Sequence[Axes] | np.ndarray"
