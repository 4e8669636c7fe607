"""The extraction that every fit runs on: g and its derivatives, slot by slot."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, TypeVar

import sympy

from xlsmodel.arrays import Numbers
from xlsmodel.caching import cached
from xlsmodel.symbolic.calculus import substituted
from xlsmodel.symbolic.graph.functions import is_special
from xlsmodel.symbolic.graph.program import Program
from xlsmodel.symbolic.spec import INDEX, Equation, Spec
from xlsmodel.symbolic.template import INDEX_PLACEHOLDER, Template, placeholders

Place = TypeVar("Place")

# For the residual of each equation that has any, the widths over which its corners are blurred.
Blur = tuple[tuple[sympy.Expr, tuple[float, ...]], ...]

_template = lru_cache(maxsize=4096)(Template)


class Roles(NamedTuple):
    """Which variables have true values to estimate, which parameters are held, and any blur."""

    uncertain: frozenset[str]
    fixed: frozenset[str] = frozenset()
    blur: Blur = ()


class InData(NamedTuple):
    """g, and by slots ∂g/∂x and ∂²g/∂x²."""

    value: Numbers
    data_jacobian: dict[int, Numbers]
    hessian: dict[tuple[int, int], Numbers]


class InParameters(NamedTuple):
    """∂g/∂θ, ∂²g/∂x∂θ and ∂²g/∂θ², by slots and by places among the free parameters."""

    jacobian: dict[int, Numbers]
    mixed: dict[tuple[int, int], Numbers]
    hessian: dict[tuple[int, int], Numbers]


class Binding(NamedTuple):
    """A template as one equation uses it.

    ``parameters`` are its parameters' places in ``Spec.parameters``, and ``columns`` their places
    among the free ones (-1 where fixed).
    """

    template: Template
    parameters: tuple[int, ...]
    columns: tuple[int, ...]

    def arguments(
        self, data: Sequence[Numbers], theta: Sequence[Numbers], *rest: Numbers | None
    ) -> list[Numbers | None]:
        """For its programs, from each slot's values, all the model's parameters, and the index."""
        return [*data, *map(theta.__getitem__, self.parameters), *rest]

    def with_columns(self, columns: Sequence[int]) -> Program:
        """The program for g, and then its derivatives in these free parameters."""
        positions = {column: k for k, column in enumerate(self.columns)}
        return self.template.with_parameters(tuple(map(positions.get, columns)))

    def in_data(
        self, data: Sequence[Numbers], theta: Sequence[Numbers], index: Numbers | None
    ) -> InData:
        template = self.template
        values = iter(template.in_data(*self.arguments(data, theta, index)))
        return InData(
            next(values),
            _keyed(template.data_jacobian, values),
            _keyed(template.data_hessian, values),
        )

    def in_parameters(
        self, data: Sequence[Numbers], theta: Sequence[Numbers], index: Numbers | None
    ) -> InParameters:
        template, columns = self.template, self.columns
        values = iter(template.in_parameters(*self.arguments(data, theta, index)))
        return InParameters(
            {columns[k]: next(values) for k in template.jacobian},
            {(slot, columns[k]): next(values) for slot, k in template.mixed},
            {(columns[k], columns[j]): next(values) for k, j in template.parameter_hessian},
        )


def _keyed(keys: Iterable[Place], values: Iterator[Numbers]) -> dict[Place, Numbers]:
    return dict(zip(keys, values, strict=False))


@dataclass(frozen=True, eq=False)
class Kernel:
    """The derivatives of a whole model, one binding for each equation."""

    spec: Spec
    roles: Roles
    free: tuple[str, ...]
    bindings: tuple[Binding, ...]

    @cached
    def linear_in_data(self) -> bool:
        return not any(binding.template.data_hessian for binding in self.bindings)

    @cached
    def linear_in_parameters(self) -> bool:
        return not any(binding.template.parameter_hessian for binding in self.bindings)

    @cached
    def is_pseudo_linear(self) -> bool:
        return self.linear_in_data and self.linear_in_parameters

    @cached
    def _rivals(self) -> list[set[int]]:
        """For each free parameter, those with which it has a second derivative."""
        rivals: list[set[int]] = [set() for _ in self.free]
        for template, _, columns in self.bindings:
            for k, other in template.parameter_hessian:
                rivals[columns[k]].add(columns[other])
                rivals[columns[other]].add(columns[k])
        return rivals

    def linear_parameters(
        self, barred: Collection[int] = (), last: Collection[int] = ()
    ) -> list[int]:
        """A large set in which the equations are jointly linear, with ``last`` the least wanted."""
        rivals, linear = self._rivals, set[int]()
        for k in sorted(range(len(rivals)), key=lambda k: (k in last, len(rivals[k]))):
            if k not in barred and k not in rivals[k] and rivals[k].isdisjoint(linear):
                linear.add(k)
        return sorted(linear)

    @cached
    def coupled(self) -> frozenset[str]:
        """The uncertain variables that the derivatives in the parameters depend on."""
        return frozenset(
            equation.slots[slot].variable
            for equation, binding in zip(self.spec.equations, self.bindings, strict=True)
            for slot, _ in binding.template.mixed
        )

    @cached
    def curved_in(self) -> frozenset[str]:
        """The uncertain variables in which the equations are not linear."""
        return frozenset(
            equation.slots[slot].variable
            for equation, binding in zip(self.spec.equations, self.bindings, strict=True)
            for pair in binding.template.data_hessian
            for slot in pair
        )

    @cached
    def cornered(self) -> frozenset[str]:
        """The uncertain variables in which the equations have corners."""
        return self._among(lambda template: template.cornered)

    @cached
    def one_sided(self) -> frozenset[str]:
        """The uncertain variables under a root or a logarithm, which cannot pass through zero."""
        return self._among(lambda template: template.one_sided)

    def _among(self, find: Callable[[Template], set[int]]) -> frozenset[str]:
        return self.roles.uncertain & {
            equation.slots[slot].variable
            for equation, binding in zip(self.spec.equations, self.bindings, strict=True)
            for slot in find(binding.template)
        }

    @cached
    def is_elementary(self) -> bool:
        """Whether numpy alone evaluates it, which it can do in extended precision."""
        templates = {binding.template for binding in self.bindings}
        return not any(is_special(node.operation) for each in templates for node in each.parts)

    @cached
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
                is_void = bool(equation.slots) and template.is_homogeneous
                (homogeneous if is_void else anchored).update(names[parameters[k]] for k in free)
        return frozenset() if homogeneous & anchored else frozenset(homogeneous)

    def __reduce__(self) -> tuple[Callable[[Spec, Roles], Kernel], tuple[Spec, Roles]]:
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
            INDEX: INDEX_PLACEHOLDER,
            **dict(zip(symbols, placeholders("x", len(symbols)), strict=True)),
            **dict(zip(used, placeholders("p", len(used)), strict=True)),
        }
        parameters = tuple(places[symbol] for symbol in used)
        template = _template(
            substituted(equation.residual, renaming),
            tuple(slot.variable in roles.uncertain for slot in equation.slots),
            tuple(place in columns for place in parameters),
            equation.part,
            dict(roles.blur).get(equation.residual, ()),
        )
        return Binding(template, parameters, tuple(columns.get(place, -1) for place in parameters))

    return Kernel(spec, roles, free, tuple(map(bind, spec.equations)))
