"""``initial=``: the states at the first time of each record, as further equations of the model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from xlsmodel.continuous.system import first_order, value_of
from xlsmodel.errors import DataError, ModelError
from xlsmodel.problem.input.numbers import as_numbers
from xlsmodel.problem.samples import Columns, by_name, per_record
from xlsmodel.symbolic.spec import Equation, Slot, Spec


def started(spec: Spec, initial: object) -> Spec:
    """A single number is for every state whose equations give it no initial value."""
    if isinstance(initial, str):
        raise ModelError(
            f"initial={initial!r} is for lagged models. Give the first states, or none."
        )
    system = first_order(spec)
    free = [name for name in system.states if name not in system.initials]
    if initial is None or isinstance(initial, Mapping):
        given = by_name(initial, system.states, "initial", "state")
        for name in given.keys() - {*free}:
            raise ModelError(
                f"there are too many initial values: the model gives that of {name} too."
            )
        free = sorted(given)
    return _with_initial_values(spec, tuple(free))


@lru_cache(maxsize=64)
def _with_initial_values(spec: Spec, states: tuple[str, ...]) -> Spec:
    """Each is read from a known variable of its own."""
    if not states:
        return spec
    assert spec.dynamics
    slots = {name: Slot(_column(name)) for name in states}
    added = [
        Equation(
            value_of(name), slot.symbol, tuple(sorted((Slot(name), slot))), f"initial[{name!r}]"
        )
        for name, slot in slots.items()
    ]
    names, count = {slot.variable for slot in slots.values()}, len(spec.written)
    return replace(
        spec,
        equations=(*spec.equations[:count], *added, *spec.equations[count:]),
        variables=tuple(sorted(spec.variable_set | names)),
        known=spec.known | names,
        dynamics=replace(spec.dynamics, initials=spec.dynamics.initials + len(added)),
    )


def initial_columns(spec: Spec, initial: object, records: int) -> Columns:
    """For a model that has been so ``started``."""
    states, found = [n for n in first_order(spec).states if _column(n) in spec.variable_set], {}
    is_each = isinstance(initial, Mapping)
    given = (
        by_name(initial, states, "initial", "state") if is_each else dict.fromkeys(states, initial)
    )
    for name, values in given.items():
        arrays: Sequence[np.ndarray] = [
            as_numbers(v, f"initial[{name!r}]") for v in per_record(values, records)
        ]
        if any(array.size != 1 or np.isnan(array).any() for array in arrays):
            raise DataError(f"initial[{name!r}] must be one number, or one for each record.")
        found[_column(name)] = [*arrays]
    return found


def _column(state: str) -> str:
    return f"<initial {state}>"
