"""Constraints and penalties, sorted into simple bounds and what needs a convex solver."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeGuard

import numpy as np
import sympy

from xlsmodel.errors import InfeasibleError
from xlsmodel.symbolic.calculus import substituted
from xlsmodel.symbolic.expressions import Expression, Relation, read_expression, read_relations
from xlsmodel.symbolic.spec import Spec

# The user's function from cvxpy's variables, by name, to constraints or to a penalty.
Function = Callable[[Mapping[str, Any]], Any]

# Fixed values meet a constraint if they miss it by less than this share of its terms.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Constraints:
    """``bounds`` maps a parameter to its lower and upper bound, and ``texts`` to their source.

    ``signals`` are the variables whose true values the constraints and penalties read.
    """

    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    texts: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    relations: tuple[Relation | Function, ...] = ()
    penalties: tuple[Expression | Function, ...] = ()
    signals: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.bounds) or self.need_cvxpy

    @property
    def need_cvxpy(self) -> bool:
        return bool(self.relations or self.penalties)

    @property
    def rule_out_zero(self) -> bool:
        """Whether they may keep the parameters from all being zero."""
        return bool(self.relations) or any(
            low > 0 or high < 0 for low, high in self.bounds.values()
        )

    def box(self, names: Sequence[str]) -> np.ndarray | None:
        """The bounds of these parameters, with shape (1, 2, len(names))."""
        if not self.bounds:
            return None
        intervals = [self.bounds.get(name, (-np.inf, np.inf)) for name in names]
        return np.reshape(intervals, (-1, 2)).T[None]


def read_constraints(
    spec: Spec,
    constraints: object,
    penalty: object,
    real: Sequence[str],
    fixed: Mapping[str, float],
) -> Constraints:
    """``real`` names the free, real parameters, which are those that can have bounds."""
    bounds: dict[str, list[float]] = {}
    texts: dict[str, list[str]] = {}
    general: list[Relation | Function] = []
    held = {sympy.Symbol(name): sympy.Float(value) for name, value in fixed.items()}
    for given in _each(constraints):
        if _is_function(given):
            general.append(given)
            continue
        for relation in read_relations(spec, given):
            excess = substituted(relation.left - relation.right, held)
            if excess.is_number:
                _require_met(relation, held)
                continue
            symbol, *others = excess.free_symbols
            slope = sympy.S.Zero if others else excess.diff(symbol)
            if (
                others
                or str(symbol) not in real
                or not (slope.is_number and slope.is_real and slope)
            ):
                general.append(relation)
                continue
            limit = float(-excess.xreplace({symbol: 0}) / slope)
            interval = bounds.setdefault(str(symbol), [-np.inf, np.inf])
            sources = texts.setdefault(str(symbol), ["", ""])
            for side, sign in enumerate((1, -1)):
                bounds_this_side = relation.operator == "==" or slope * sign < 0
                if bounds_this_side and sign * limit > sign * interval[side]:
                    interval[side], sources[side] = limit, relation.text
            if interval[0] > interval[1]:
                named = " and ".join(dict.fromkeys(sources))
                raise InfeasibleError(f"no value of {symbol} satisfies {named}.")
    return Constraints(
        {name: (low, high) for name, (low, high) in bounds.items()},
        {name: (low, high) for name, (low, high) in texts.items()},
        tuple(general),
        tuple(
            each if _is_function(each) else read_expression(spec, each) for each in _each(penalty)
        ),
    )


def _require_met(relation: Relation, held: Mapping[sympy.Symbol, sympy.Expr]) -> None:
    terms = sympy.Add.make_args(relation.left - relation.right)
    values = np.array([complex(term.xreplace(held)) for term in terms])
    excess = abs(values.sum()) if relation.operator == "==" else values.sum().real
    if not excess <= _ROUNDING * np.abs(values).sum():
        cause = "the fixed values break" if held else "nothing satisfies"
        raise InfeasibleError(f"{cause} the constraint {relation.text}.")


def _each(given: object) -> list[object]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def _is_function(given: object) -> TypeGuard[Function]:
    return callable(given) and not isinstance(given, sympy.Basic)
