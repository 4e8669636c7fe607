"""A model in continuous time as a system of first order, in the form that one step takes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import sympy

from xlsmodel.caching import cached
from xlsmodel.symbolic.calculus import substituted
from xlsmodel.symbolic.calls import IsZero, Where
from xlsmodel.symbolic.differential import initial_state
from xlsmodel.symbolic.names import primed, unprimed
from xlsmodel.symbolic.spec import Slot, Spec

# The known variables that are the length of each step, and one at a record's first time alone.
STEP, AT_START = "<step>", "<at start>"


def value_of(name: str) -> sympy.Symbol:
    return Slot(name).symbol


def rise_of(name: str) -> sympy.Symbol:
    """A state's slope times the length of the step."""
    return sympy.Symbol(f"<rise of {name}>")


@dataclass(frozen=True, eq=False)
class System:
    """``residuals`` has the equation of each unknown, as what it is off by. The states come first.

    Those of the states are multiplied by the length of the step, so that a step of no length is an
    ordinary one: it starts each record, and parts readings of one time. ``numbers`` has the
    equation that was written for an unknown, if one was, and ``initials`` the given first values.
    """

    spec: Spec
    states: tuple[str, ...]
    residuals: Mapping[str, sympy.Expr]
    numbers: Mapping[str, int]
    initials: Mapping[str, sympy.Expr]

    @cached
    def unknowns(self) -> tuple[str, ...]:
        return tuple(self.residuals)

    @cached
    def inputs(self) -> tuple[str, ...]:
        """What else has a value in each row: columns, the clock, and the noise of single rows."""
        spec = self.spec
        assert spec.dynamics
        others = {*self.unknowns, *spec.dynamics.highest, *spec.groups.variables, *spec.by_label}
        return tuple(name for name in spec.variables if name not in others)

    @cached
    def moving(self) -> frozenset[str]:
        """The variables that the states depend on, which are needed between the readings too."""
        names = {value_of(name): name for name in self.spec.variables}
        found, pending = set[str](), [*self.states]
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                read = self.residuals.get(name, sympy.S.Zero).free_symbols
                pending += [names[symbol] for symbol in read if symbol in names]
        return frozenset(found)

    @cached
    def late(self) -> list[int]:
        """The places of the outputs that have no value at first, as log(x) where x(0) = 0."""
        return [k for k, each in enumerate(self.residuals.values()) if each.has(value_of(AT_START))]

    @cached
    def differential(self) -> dict[int, str]:
        """The state that each differential equation is for, by its number."""
        return {number: name for name, number in self.numbers.items() if name in self.states}


@lru_cache(maxsize=64)
def first_order(spec: Spec) -> System:
    """If a highest derivative enters nonlinearly, or is read elsewhere, they are all unknowns."""
    assert spec.dynamics
    states, highest = spec.dynamics.states, spec.dynamics.highest
    written = {
        equation.output.variable: (number, equation.residual)
        for number, equation in zip(spec.written, spec.equations, strict=False)
        if equation.output
    }
    slopes = {name: primed(unprimed(name)[0], unprimed(name)[1] + 1) for name in states}
    rises = {value_of(slopes[name]): rise_of(name) for name in states if slopes[name] in highest}
    stepped = {name: _stepped(written[name][1], rises) for name in highest}
    is_read = any(e.has(*rises) for name, (_, e) in written.items() if name not in highest)
    is_implicit = is_read or any(each.has(*rises) for each in stepped.values())
    residuals, numbers = {}, {}
    for name, slope in slopes.items():
        residuals[name] = rise_of(name) - value_of(STEP) * value_of(slope)
        if slope in highest and not is_implicit:
            residuals[name], numbers[name] = stepped[slope], written.pop(slope)[0]
    for name, (number, residual) in written.items():
        residuals[name], numbers[name] = residual, number
    initials = {initial_state(e): e.right for e in map(spec.equations.__getitem__, spec.initials)}
    for name in _singular_at_start(System(spec, states, residuals, numbers, initials)):
        branches = residuals[name], value_of(name)
        residuals[name] = Where(IsZero(value_of(AT_START)), *branches, evaluate=False)
    return System(spec, states, residuals, numbers, initials)


def _singular_at_start(system: System) -> list[str]:
    known = {value_of(name): value for name, value in system.initials.items()}
    outputs = [name for name in system.unknowns if name not in system.moving]
    for name in outputs * len(outputs):
        if system.residuals[name].subs({**known, value_of(name): 0}) == 0:
            known[value_of(name)] = sympy.S.Zero
    at_start = {name: system.residuals[name].subs(known) for name in outputs}
    return [name for name, residual in at_start.items() if residual.has(sympy.zoo, sympy.nan)]


def _stepped(residual: sympy.Expr, rises: Mapping[sympy.Symbol, sympy.Symbol]) -> sympy.Expr:
    """The residual times the step, if it is linear in the slopes; otherwise it still holds some."""
    terms = sympy.Add(*(term for term in sympy.Add.make_args(residual) if term.has(*rises)))
    leading = sympy.Add(*(terms.diff(slope) * rise for slope, rise in rises.items()))
    step, rest = value_of(STEP), substituted(residual, dict.fromkeys(rises, sympy.S.Zero))
    if leading.has(*rises):
        return leading
    # A right side may have no value at the first time, as 1/t has none.
    return leading + Where(IsZero(step), sympy.S.Zero, step * rest, evaluate=False)
