"""The constraints and the penalty of one fit as cvxpy expressions, in the user's units."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import cvxpy as cp
import numpy as np
import sympy

from xlsmodel.blocks import Block, Key, Kind
from xlsmodel.errors import DataError, InfeasibleError, ModelError, suggestion
from xlsmodel.estimation.region import Region
from xlsmodel.estimation.solvers.convex.rescaling import Rescaling, evaluate
from xlsmodel.estimation.solvers.convex.translate import Quantity, Translator, compiled
from xlsmodel.problem.constraints import Constraints, Function
from xlsmodel.problem.problem import Problem
from xlsmodel.symbolic.expressions import Expression, Relation
from xlsmodel.symbolic.names import split_name
from xlsmodel.symbolic.spec import INDEX

# A share of a term's size that is beyond rounding, and beyond cvxpy's fractions for exponents.
_MISREAD = 1e-2
# Constants meet a constraint to within this share of the largest of them.
_ROUNDING = 1e-12

# What a name stands for in a user's function. A variable has an expression for each record.
Named = cp.Expression | list[cp.Expression]


class _Translation(NamedTuple):
    text: str
    original: sympy.Expr
    quantities: Mapping[sympy.Symbol, Quantity]
    translated: cp.Expression


class Constraint(NamedTuple):
    """A constraint: ``excess`` is at most zero, or equal to it."""

    text: str
    excess: cp.Expression
    is_equality: bool = False
    is_bound: bool = False


class ConvexTerms:
    """Expressions in placeholders: ``phi``, and ``signals`` for the uncertain variables.

    A subproblem puts its own, scaled unknowns in their place. ``problem`` has a single member.
    """

    def __init__(self, problem: Problem, constraints: Constraints, region: Region) -> None:
        self.problem, kernel = problem, problem.kernel
        size = len(kernel.free) if region.bounds is None else region.bounds.shape[-1]
        self.phi = cp.Variable(max(size, 1))
        self.signals = {n: cp.Variable(problem.sizes[n]) for n in sorted(kernel.roles.uncertain)}
        self._parts: dict[Key, Quantity] = {name: rows[0] for name, rows in problem.values.items()}
        self._parts.update([*problem.fixed.items(), *self.signals.items()])
        self._parts.update((name, self.phi[k]) for k, name in enumerate(kernel.free))

        self._translations: list[_Translation] = []
        self.constraints = self._bounds(constraints, region)
        for given in constraints.relations:
            if isinstance(given, Relation):
                is_equality = given.operator == "=="
                excess = self._written(given, given.left - given.right, is_equality)
                self.constraints.append(Constraint(given.text, excess, is_equality))
            else:
                found = self._call(given, "constraints")
                self.constraints += [_constraint(each, given, k) for k, each in enumerate(found)]
        self._constants = [each for each in self.constraints if each.excess.is_constant()]
        self.constraints = [each for each in self.constraints if not each.excess.is_constant()]
        self.penalty: cp.Expression = cp.Constant(0.0)
        for term in constraints.penalties:
            if isinstance(term, Expression):
                self.penalty += cp.sum(self._written(term, term.expression, False))
            else:
                self.penalty += sum(map(_penalty, self._call(term, "penalty")))

    def require_constants(self) -> None:
        """Check the constraints that hold no unknown."""
        for text, excess, is_equality, _ in self._constants:
            value = evaluate(excess, {})
            size = max(np.abs(constant.value).max() for constant in excess.constants())
            if np.any((np.abs(value) if is_equality else value) > _ROUNDING * size):
                raise InfeasibleError(
                    f"exact data or fixed values break {text}. Give the variable a sigma, or "
                    "remove the constraint."
                )

    def signals_in(self, *expressions: cp.Expression) -> frozenset[str]:
        """The variables whose true values these expressions read; by default, all the terms."""
        expressions = expressions or (self.penalty, *(each.excess for each in self.constraints))
        read = {leaf.id for expression in expressions for leaf in expression.variables()}
        return frozenset(name for name, signal in self.signals.items() if signal.id in read)

    def symbols(self) -> dict[str, Named]:
        """Each parameter, each indexed parameter as a whole, and each variable, by its name."""
        problem, cast = self.problem, cp.Expression.cast_to_const
        found: dict[str, Named] = {
            name: cast(self._whole(name)) for name in _declared(problem.spec.parameters)
        }
        families: dict[str, dict[tuple[int, ...], Named]] = defaultdict(dict)
        for name, value in found.items():
            base, index = split_name(name)
            if index:
                families[base][index] = value
        for base, entries in families.items():
            shape = tuple(len({*axis}) for axis in zip(*entries, strict=False))
            found[base] = cp.hstack([entries[index] for index in sorted(entries)])
            if np.prod(shape) == len(entries) and len(shape) > 1:
                found[base] = cp.reshape(found[base], shape, order="C")
        for name in () if problem.origins else _declared(problem.spec.variables):
            whole, part = cast(self._whole(name)), self._stored(name)
            is_series = problem.layout.lengths[part]
            records = [whole[s if is_series else s.start] for s in problem.layout.spans(part)]
            found[name] = records if len(records) > 1 else records[0]
        return found

    def _stored(self, name: str) -> str:
        return name if name in self._parts else f"re({name})"

    def _whole(self, name: str) -> Quantity:
        parts = self._parts
        return parts[name] if name in parts else parts[f"re({name})"] + 1j * parts[f"im({name})"]

    def _bounds(self, constraints: Constraints, region: Region) -> list[Constraint]:
        if region.bounds is None:
            return []
        bounds, groups = region.bounds[0], defaultdict(list)
        texts = dict(enumerate(map(constraints.texts.get, self.problem.kernel.free)))
        for side, k in np.argwhere(np.isfinite(bounds)).tolist():
            is_held = bool(bounds[0, k] == bounds[1, k])
            if not (is_held and side):
                groups[(texts.get(k) or ("", ""))[side], side, is_held].append(k)
        return [
            Constraint(text, (2 * side - 1) * (self.phi[at] - bounds[side, at]), is_held, True)
            for (text, side, is_held), at in groups.items()
        ]

    def _written(
        self, written: Expression | Relation, total: sympy.Expr, is_equality: bool
    ) -> cp.Expression:
        """Text, at every index where all of its terms exist."""
        if written.slots and self.problem.origins:
            raise ModelError(
                f'criterion="tls" gives a sample several true values, so {written.text} has no '
                'meaning. Use criterion="stls".'
            )
        values = {sympy.Symbol(name): self._whole(name) for name in written.spec.parameters}
        if written.slots or total.has(INDEX):
            index, reads = self._rows(written)
            values[INDEX] = index
            for slot, read in zip(written.slots, reads, strict=True):
                whole = self._whole(slot.variable)
                assert isinstance(whole, cp.Expression | np.ndarray)
                values[slot.symbol] = whole[read]
        found = Translator(values).convex(written, total, is_equality)
        if not all(np.isfinite(constant.value).all() for constant in found.constants()):
            raise DataError(f"{written.text} has no finite value on these data.")
        self._translations.append(_Translation(written.text, total, values, found))
        return found

    def misread(self, rescaling: Rescaling) -> str | None:
        """Any text whose values around the centre are not those of its translation."""
        for text, original, quantities, translated in self._translations:
            symbols = list(original.free_symbols)
            function, allowed = compiled(original, symbols), _MISREAD * rescaling.size(translated)
            arguments = [cp.Expression.cast_to_const(quantities[symbol]) for symbol in symbols]
            for probe in rescaling.probes:
                meant = function(*(evaluate(argument, probe) for argument in arguments))
                if np.any(np.abs(evaluate(translated, probe) - meant) > allowed):
                    return text
        return None

    def _rows(self, written: Expression | Relation) -> tuple[np.ndarray, list[np.ndarray]]:
        """The index of each row, and the place that each slot reads."""
        problem, layout = self.problem, self.problem.layout
        names = [self._stored(slot.variable) for slot in written.slots]
        moving = [
            not slot.fixed and layout.lengths[name] is not None
            for slot, name in zip(written.slots, names, strict=True)
        ]
        slots, rows = list(zip(written.slots, names, moving, strict=True)), []
        for record in range(layout.records):
            spans = {name: layout.spans(name)[record] for name in names}
            room = {name: span.stop - span.start for name, span in spans.items()}
            first = max((-slot.offset for slot, _, moves in slots if moves), default=0)
            stop = min((room[n] - slot.offset for slot, n, moves in slots if moves), default=1)
            if any(slot.fixed and slot.offset >= room[name] for slot, name, _ in slots):
                raise DataError(f"{written.text} reads a sample beyond the end of the record.")
            t = np.arange(first, stop)
            places = [
                spans[name].start + moves * t + slot.offset * (moves or slot.fixed)
                for slot, name, moves in slots
            ]
            rows.append(np.array([t, *places]))
        index, *reads = np.hstack(rows)
        exists = np.ones(len(index), bool)
        for name, read in zip(names, reads, strict=True):
            if name in problem.gaps:
                estimated = problem.noise.free.get(Block(Kind.GAP, name), np.False_)
                exists &= (estimated | ~problem.gaps[name])[0, read]
        if not exists.any() or not names:
            raise DataError(f"{written.text} holds at none of the samples.")
        return 1.0 * index[exists], [read[exists] for read in reads]

    def _call(self, function: Function, argument: str) -> list[object]:
        symbols = _Symbols(self.symbols())
        try:
            found = function(symbols)
        except Exception as error:
            raise ModelError(f"the function given as {argument} failed: {error}") from error
        found = list(found) if isinstance(found, list | tuple) else [found]
        placeholders = {self.phi.id, *(signal.id for signal in self.signals.values())}
        for each in found:
            if isinstance(each, cp.Expression | cp.Constraint) and (
                any(leaf.id not in placeholders for leaf in each.variables())
                or any(leaf.value is None for leaf in each.parameters())
            ):
                raise ModelError(
                    f"the function given as {argument} has unknowns of its own. Declare them in "
                    "the model, as parameters or latent variables."
                )
        return found


class _Symbols(dict[str, Named]):
    def __missing__(self, key: object) -> Named:
        if str(key) in self:
            return self[str(key)]
        raise ModelError(f"{key!r} is not in the model. {suggestion(key, self)}")


def _declared(names: tuple[str, ...]) -> Mapping[str, None]:
    """The user's names, for names that may be those of real and imaginary parts."""
    return dict.fromkeys(n[3:-1] if n[:3] in ("re(", "im(") else n for n in names)


def _constraint(given: object, function: Function, position: int) -> Constraint:
    name, kinds = getattr(function, "__name__", "<"), cp.constraints
    text = f"constraint {position} of {'the function' if '<' in name else name}"
    if not isinstance(given, cp.Constraint):
        raise ModelError(f"{text} must be a cvxpy constraint, not {type(given).__name__}.")
    if not given.is_dcp():
        raise ModelError(f"{text} is not convex by cvxpy's rules. Rewrite it with cvxpy's atoms.")
    if isinstance(given, kinds.Equality | kinds.Zero | kinds.Inequality):
        return Constraint(text, given.expr, not isinstance(given, kinds.Inequality))
    if isinstance(given, kinds.PSD):
        return Constraint(text, cp.lambda_max(-(given.expr + given.expr.H) / 2))
    raise ModelError(f"{text} is of the kind {type(given).__name__}. Write it with <=, == or >>.")


def _penalty(given: object) -> cp.Expression:
    if not isinstance(given, cp.Expression) or not given.is_real():
        raise ModelError("the function given as penalty must return a real cvxpy expression.")
    if not given.is_convex():
        raise ModelError("the penalty is not convex by cvxpy's rules. Rewrite it with its atoms.")
    return cp.sum(given)
