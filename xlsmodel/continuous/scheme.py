"""The lagged model that the engine fits: a row for each step, and a variable for each stage."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import sympy

from xlsmodel.continuous import radau
from xlsmodel.continuous.system import AT_START, STEP, System, first_order, rise_of, value_of
from xlsmodel.symbolic.calculus import substituted
from xlsmodel.symbolic.names import staged
from xlsmodel.symbolic.spec import Equation, Slot, Spec

# The known variable that is one in the first step of a record, and otherwise zero.
FIRST = "<first>"
LAST_STAGE = radau.STAGES - 1


class Scheme(NamedTuple):
    """``numbers`` has, for each equation as declared, those that stand for it, by stage."""

    spec: Spec
    numbers: dict[int, tuple[int, ...]]


def at_stage(system: System, name: str, stage: int) -> str:
    """An unknown at the end of a step keeps its name. An input may jump there, and does not."""
    return name if stage == LAST_STAGE and name in system.unknowns else staged(name, stage)


def stages_of(system: System, name: str) -> range:
    """Those at which the engine has this unknown or input."""
    if name in system.moving:
        return range(radau.STAGES)
    return range(LAST_STAGE, LAST_STAGE + (name in system.unknowns))


@lru_cache(maxsize=64)
def scheme_of(spec: Spec) -> Scheme:
    system = first_order(spec)
    places = [(name, stage) for name in system.unknowns for stage in stages_of(system, name)]
    equations = [_equation(system, *place) for place in places]
    numbers = {
        number: tuple(k for k, place in enumerate(places) if place[0] == name)
        for name, number in system.numbers.items()
    }
    for number in spec.noise_numbers.values():
        numbers[number] = (len(equations),)
        equations.append(spec.equations[number])
    # The samples of an input are variables, though no equation need read them as they stand.
    slots = {*equations[0].slots, *map(Slot, system.inputs)}
    equations[0] = replace(equations[0], slots=tuple(sorted(slots)))
    variables = {slot.variable for equation in equations for slot in equation.slots}

    def with_stages(names: frozenset[str]) -> frozenset[str]:
        copies = (at_stage(system, name, stage) for name in names for stage in range(radau.STAGES))
        return names.union(copies) & variables

    inner = with_stages(frozenset(system.unknowns)) - {*system.unknowns}
    lagged = replace(
        spec,
        equations=tuple(equations),
        variables=tuple(sorted(variables)),
        known=with_stages(spec.known) | ({STEP, FIRST, AT_START} & variables),
        latent=(spec.latent & variables) | inner,
        dynamics=None,
    )
    return Scheme(lagged, numbers)


def _equation(system: System, name: str, stage: int) -> Equation:
    spec = system.spec
    slots = {slot.symbol: slot for equation in spec.equations for slot in equation.slots}

    def read(variable: str, offset: int = 0) -> sympy.Symbol:
        return slots.setdefault((slot := Slot(variable, offset)).symbol, slot).symbol

    def knots(state: str) -> Iterator[sympy.Expr]:
        # A state whose first value is given is zero before its record.
        yield read(state, -1) + read(FIRST) * system.initials.get(state, 0)
        yield from (read(at_stage(system, state, each)) for each in range(radau.STAGES))

    values = {value_of(each): read(each) for each in (STEP, AT_START)}
    for variable in system.moving if name in system.moving else ():
        if variable in (*system.unknowns, *system.inputs):
            values[value_of(variable)] = read(at_stage(system, variable, stage))
    for state in system.states:
        if system.residuals[name].has(rise_of(state)):
            terms = zip(map(sympy.Float, radau.SLOPES[stage]), knots(state), strict=True)
            values[rise_of(state)] = sympy.Add(*(weight * knot for weight, knot in terms))
    residual = substituted(system.residuals[name], values)
    output = slots[read(at_stage(system, name, stage))]
    used = {output, *(slots[symbol] for symbol in residual.free_symbols if symbol in slots)}
    used |= {Slot(f"<{slot.grouping}>") for slot in used} & {*slots.values()}
    written = spec.equations[system.numbers.get(name, 0)]
    return Equation(residual, sympy.S.Zero, tuple(sorted(used)), written.text, output)
