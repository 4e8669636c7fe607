"""The extraction that every fit runs on: g and its derivatives, slot by slot."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import sympy

from xlsmodel.errors import ModelError
from xlsmodel.symbolic.calculus import gradient, numeric, vanishes
from xlsmodel.symbolic.corners import cornered, flattened, one_sided, rounded
from xlsmodel.symbolic.spec import INDEX, Equation, Spec

Table = dict[Any, sympy.Expr]


class Roles(NamedTuple):
    """Which variables have true values to estimate, and which parameters are held."""

    uncertain: frozenset[str]
    fixed: frozenset[str] = frozenset()


class Template:
    """The derivatives of one equation, with its slots and parameters known only by position.

    Equations of the same shape share a template. Tables hold no zero entries, and a symmetric
    one holds its upper triangle. Functions take the slots, the parameters and the index.
    """

    def __init__(
        self, residual: sympy.Expr, uncertain: tuple[bool, ...], free: tuple[bool, ...], part: Any
    ) -> None:
        self.residual = residual
        self.slots = _placeholders("x", len(uncertain))
        self.parameters = _placeholders("p", len(free))
        self.arguments = (*self.slots, *self.parameters, _INDEX)
        self._part = part
        self._data = {symbol: s for s, symbol in enumerate(self.slots) if uncertain[s]}
        self._free = {symbol: k for k, symbol in enumerate(self.parameters) if free[k]}

    @cached_property
    def slopes(self) -> Table:
        """slot → ∂g/∂x, the entries of T."""
        return {self._data[x]: d for x, d in gradient(self.residual, self._data).items()}

    @cached_property
    def jacobian(self) -> Table:
        """parameter → ∂g/∂θ, the columns of A(x̃)."""
        return {self._free[p]: d for p, d in gradient(self.residual, self._free).items()}

    @cached_property
    def mixed(self) -> Table:
        """(slot, parameter) → ∂²g/∂x∂θ, the entries of A1..AN."""
        return _differentiate(self.slopes, self._free, symmetric=False)

    @cached_property
    def data_bends(self) -> Table:
        """(slot, slot) → ∂²g/∂x²."""
        return _differentiate(self.slopes, self._data, symmetric=True)

    @cached_property
    def parameter_bends(self) -> Table:
        """(parameter, parameter) → ∂²g/∂θ²."""
        return _differentiate(self.jacobian, self._free, symmetric=True)

    @cached_property
    def in_data(self) -> Callable[..., list[Any]]:
        """The values of g, ``slopes`` and ``data_bends``, in that order."""
        return self.compile([self.residual, *self.slopes.values(), *self.data_bends.values()])

    @cached_property
    def in_parameters(self) -> Callable[..., list[Any]]:
        """The values of ``jacobian``, ``mixed`` and ``parameter_bends``, in that order."""
        tables = (self.jacobian, self.mixed, self.parameter_bends)
        return self.compile([d for table in tables for d in table.values()], derivatives=True)

    def compile(
        self, expressions: list[sympy.Expr], derivatives: bool = False
    ) -> Callable[..., list[Any]]:
        expressions = flattened(expressions, self.residual)
        if moving := cornered(self.residual) & {*self._data, *self._free}:
            expressions = [rounded(own, moving) for own in expressions]
        try:
            function = numeric(self.arguments, expressions, derivatives)
        except NotImplementedError as error:
            raise ModelError(
                "the equations use a function whose value or derivative has no numeric form. "
                "Write it with elementary functions, or supply it as a known column."
            ) from error
        if self._part is None:
            return function
        part = getattr(np, self._part)
        return lambda *arguments: [part(value) for value in function(*arguments)]


_INDEX = sympy.Symbol("t", real=True)
_template = lru_cache(maxsize=4096)(Template)


@lru_cache(maxsize=256)
def _placeholders(prefix: str, count: int) -> tuple[sympy.Symbol, ...]:
    return tuple(sympy.Symbol(f"{prefix}{i}", real=True) for i in range(count))


def _differentiate(table: Table, positions: dict[sympy.Symbol, int], symmetric: bool) -> Table:
    result = {}
    for first, expression in table.items():
        wanted = {symbol for symbol, at in positions.items() if not symmetric or at >= first}
        for symbol, derivative in gradient(expression, wanted).items():
            result[first, positions[symbol]] = derivative
    return result


class Binding(NamedTuple):
    """A template as one equation uses it.

    ``parameters`` are its parameters' places in ``Spec.parameters``, and ``columns`` their places
    among the free ones (-1 where fixed).
    """

    template: Template
    parameters: tuple[int, ...]
    columns: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Kernel:
    """The derivatives of a whole model, one binding for each equation."""

    spec: Spec
    roles: Roles
    free: tuple[str, ...]
    bindings: tuple[Binding, ...]

    @cached_property
    def linear_in_data(self) -> bool:
        return not any(binding.template.data_bends for binding in self.bindings)

    @cached_property
    def linear_in_parameters(self) -> bool:
        return not any(binding.template.parameter_bends for binding in self.bindings)

    @cached_property
    def is_pseudo_linear(self) -> bool:
        return self.linear_in_data and self.linear_in_parameters

    @cached_property
    def coupled(self) -> frozenset[str]:
        """The uncertain variables that the derivatives in the parameters depend on."""
        return frozenset(
            equation.slots[slot].variable
            for equation, binding in zip(self.spec.equations, self.bindings, strict=True)
            for slot, _ in binding.template.mixed
        )

    @cached_property
    def bent(self) -> frozenset[str]:
        """The uncertain variables in which the equations are not linear."""
        return frozenset(
            equation.slots[slot].variable
            for equation, binding in zip(self.spec.equations, self.bindings, strict=True)
            for pair in binding.template.data_bends
            for slot in pair
        )

    @cached_property
    def cornered(self) -> frozenset[str]:
        """The uncertain variables in which the equations have corners."""
        return self._among(lambda own: cornered(own.residual))

    @cached_property
    def one_sided(self) -> frozenset[str]:
        """The uncertain variables under a root or a logarithm, which cannot pass through zero."""
        return self._among(lambda own: one_sided(own.residual, own.parameters))

    def _among(self, find: Callable[[Template], set[sympy.Expr]]) -> frozenset[str]:
        found = {own: find(own) for own in {binding.template for binding in self.bindings}}
        return self.roles.uncertain & {
            slot.variable
            for equation, (template, _, _) in zip(self.spec.equations, self.bindings, strict=True)
            for slot, symbol in zip(equation.slots, template.slots, strict=True)
            if symbol in found[template]
        }

    @cached_property
    def is_elementary(self) -> bool:
        """Whether numpy alone evaluates it, which it can do in extended precision."""
        used = {type(f) for b in self.bindings for f in b.template.residual.atoms(sympy.Function)}
        return all(kind.__module__.startswith("sympy.functions.elementary") for kind in used)

    @cached_property
    def scalable(self) -> frozenset[str]:
        """The free parameters of equations that hold whenever their parameters are all zero."""
        names = self.spec.parameters
        homogeneous: set[str] = set()
        anchored: set[str] = set()
        for equation, (template, parameters, columns) in zip(
            self.spec.equations, self.bindings, strict=True
        ):
            free = [k for k, column in enumerate(columns) if column >= 0]
            if free:
                rest = template.residual.xreplace(
                    {template.parameters[k]: sympy.S.Zero for k in free}
                )
                is_void = bool(equation.slots) and vanishes(rest)
                (homogeneous if is_void else anchored).update(names[parameters[k]] for k in free)
        return frozenset() if homogeneous & anchored else frozenset(homogeneous)

    def __reduce__(self) -> tuple[Any, ...]:
        return build_kernel, (self.spec, self.roles)  # generated functions do not pickle


@lru_cache(maxsize=256)
def build_kernel(spec: Spec, roles: Roles) -> Kernel:
    """The kernel of a model. Each derivative is taken, and compiled, on first use."""
    free = tuple(name for name in spec.parameters if name not in roles.fixed)
    places = {sympy.Symbol(name): place for place, name in enumerate(spec.parameters)}
    columns = {places[sympy.Symbol(name)]: column for column, name in enumerate(free)}

    def bind(equation: Equation) -> Binding:
        used = sorted(
            (s for s in equation.residual.free_symbols if s in places), key=places.__getitem__
        )
        symbols = [slot.symbol for slot in equation.slots]
        renaming = {
            INDEX: _INDEX,
            **dict(zip(symbols, _placeholders("x", len(symbols)), strict=True)),
            **dict(zip(used, _placeholders("p", len(used)), strict=True)),
        }
        own = tuple(places[symbol] for symbol in used)
        template = _template(
            equation.residual.xreplace(renaming),
            tuple(slot.variable in roles.uncertain for slot in equation.slots),
            tuple(place in columns for place in own),
            equation.part,
        )
        return Binding(template, own, tuple(columns.get(place, -1) for place in own))

    return Kernel(spec, roles, free, tuple(map(bind, spec.equations)))
