"""Which variables of a model in continuous time are states, and what each equation generates."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from xlsmodel.errors import ModelError, listed
from xlsmodel.symbolic.names import primed, unprimed
from xlsmodel.symbolic.spec import CLOCK, Dynamics, Equation, Slot

# What it is worth to an equation to generate something that needs one, and to have it on its left.
_NEEDED, _ALONE, _ON_LEFT = 1e3, 4, 2


def orders_in(equations: Sequence[Equation]) -> dict[str, int]:
    """state → its highest derivative."""
    orders: dict[str, int] = {}
    for state, order in sorted(unprimed(s.variable) for e in equations for s in e.slots):
        if order:
            orders[state] = order
    return orders


def in_continuous_time(
    equations: Sequence[Equation],
    moments: Sequence[float],
    known: Collection[str],
    latent: Collection[str],
    outputs: Sequence[str] | None,
) -> tuple[list[Equation], Dynamics]:
    """The equations with their outputs. The last give initial values, at these ``moments``."""
    count = len(equations) - len(moments)
    orders = orders_in(equations[:count])
    if not orders:
        raise ModelError("the model has initial values, but no equation with a derivative.")
    for state in orders.keys() & {*known}:
        raise ModelError(f"{primed(state, 1)} needs {state} to be a state, measured or latent.")
    dynamics = Dynamics(orders, len(moments), moments[0] if moments else None)
    generated = _matched(equations[:count], dynamics, known, latent, outputs)
    _check_initial_values(equations[count:], moments, dynamics, {*generated, *latent})
    found = []
    for equation, name in zip(equations, generated, strict=False):
        state, order = unprimed(name)
        slots = {*equation.slots, *(Slot(primed(state, lower)) for lower in range(order))}
        found.append(replace(equation, slots=tuple(sorted(slots)), output=Slot(name)))
    return [*found, *equations[count:]], dynamics


def _matched(
    equations: Sequence[Equation],
    dynamics: Dynamics,
    known: Collection[str],
    latent: Collection[str],
    outputs: Sequence[str] | None,
) -> list[str]:
    """An unknown for each equation: every highest derivative, and every other latent variable."""
    from scipy.optimize import linear_sum_assignment

    read = [{slot.variable for slot in equation.slots} for equation in equations]
    names = sorted(set().union(*read) - {*known, *dynamics.states})
    needed = [name for name in names if name in dynamics.highest or name in latent]
    worth = np.full((len(equations), len(names) + len(equations)), -_NEEDED)
    for number, equation in enumerate(equations):
        for place, name in enumerate(names):
            symbol = Slot(name).symbol
            is_named = outputs is None or outputs[number : number + 1] in _spellings(name)
            if name in read[number] and is_named:
                side = _ALONE if equation.left == symbol else _ON_LEFT * equation.left.has(symbol)
                worth[number, place] = _NEEDED * (name in needed) + side
    places = linear_sum_assignment(worth, maximize=True)[1]
    generated = [
        names[place] if worth[number, place] >= 0 else "" for number, place in enumerate(places)
    ]
    for name in (name for name in needed if name not in generated):
        raise _without_equation(name, dynamics)
    for number, name in enumerate(generated):
        title = f"equation {equations[number].name or number}"
        if not name:
            raise ModelError(
                f"{title} has nothing left to determine, as the states in it have equations "
                "already. Drop it or one of those, or differentiate it.",
                number,
            )
        ties = np.compress(worth[number, : len(names)] == worth[number, places[number]], names)
        if rivals := [rival for rival in ties if rival not in generated]:
            raise ModelError(
                f"{title} could generate any of {listed([name, *rivals])}. Write one alone on its "
                "left, or name the variable that each equation generates with outputs=.",
                number,
            )
    return generated


def _spellings(name: str) -> list[tuple[str]]:
    return [(name,), (unprimed(name)[0],)]


def _without_equation(name: str, dynamics: Dynamics) -> ModelError:
    state = unprimed(name)[0]
    if state in dynamics.orders:
        return ModelError(
            f"the state {state} has no equation: the model reads {name}, but no equation is left "
            f"to give it. Add one, such as {name} = ...; the slope of an input is a column of its "
            "own."
        )
    return ModelError(
        f"the latent {name} has no equation. Add one, such as {primed(name, 1)} = ..., or make "
        "it a parameter if it is constant."
    )


def _check_initial_values(
    equations: Sequence[Equation],
    moments: Sequence[float],
    dynamics: Dynamics,
    unknowns: Collection[str],
) -> None:
    given: dict[str, str] = {}
    for equation, moment in zip(equations, moments, strict=True):
        name, text = initial_state(equation), equation.text
        if name in given or name not in dynamics.states:
            raise ModelError(f"there are too many initial values: {_surplus(name, text, given)}")
        if moment != dynamics.origin:
            raise ModelError(
                f"{equations[0].text} and {text} are at different times. Give all initial values "
                "at one time; a later value is a reading, with a small sigma."
            )
        read = {slot.variable for slot in equation.slots if equation.right.has(slot.symbol)}
        if moving := sorted(read & {*unknowns, *dynamics.states, CLOCK}):
            raise ModelError(
                f"{text} reads {listed(moving)}, but an initial value may hold only parameters, "
                "and columns that are constant within a record."
            )
        given[name] = text


def _surplus(name: str, text: str, given: Mapping[str, str]) -> str:
    if name in given:
        return f"{given[name]} and {text} are both for {name}, which takes one."
    return f"{text} is for {name}, which follows from an equation, as {primed(name, 1)} is in none."


def initial_state(equation: Equation) -> str:
    """The state whose initial value this equation gives."""
    return next(slot.variable for slot in equation.slots if slot.symbol == equation.left)
