"""The equations of a step and their derivatives, as numpy functions of all the stages at once."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import sympy

from xlsmodel.arrays import Numbers
from xlsmodel.continuous.system import AT_START, STEP, System, first_order, rise_of, value_of
from xlsmodel.symbolic.calculus import Formulas, substituted
from xlsmodel.symbolic.calls import Own
from xlsmodel.symbolic.graph.derivatives import derivative
from xlsmodel.symbolic.graph.program import Program
from xlsmodel.symbolic.spec import Slot, Spec


class Jet:
    """Some expressions, and their derivatives in the ``varied`` among their arguments."""

    def __init__(
        self,
        expressions: Sequence[sympy.Expr],
        varied: Sequence[sympy.Symbol],
        given: Sequence[sympy.Symbol],
    ) -> None:
        formulas, self._shape = Formulas([*varied, *given]), (len(expressions), len(varied) + 1)
        arguments = [formulas.arguments[symbol] for symbol in varied]
        plain = (substituted(e, {use: use.args[0] for use in e.atoms(Own)}) for e in expressions)
        table = [
            each
            for node in map(formulas.node, plain)
            for each in (*(derivative(node, argument) for argument in arguments), node)
        ]
        self._places = [place for place, node in enumerate(table) if node]
        self._program = Program([table[place] for place in self._places])

    def __call__(self, shape: tuple[int, ...], *arguments: Numbers) -> np.ndarray:
        """(*shape, expressions, varied + 1), with each value after its derivatives."""
        found = np.zeros((*shape, self._shape[0] * self._shape[1]))
        for place, values in zip(self._places, self._program(*arguments), strict=True):
            found[..., place] = values
        return found.reshape(*shape, *self._shape)


class Field:
    """``constants`` are the parameters by their bare names, and then the groups' noise terms.

    ``step`` takes the unknowns, the states' rises, the constants, the inputs, the step's length
    and whether it is at the start. ``first`` gives the initial values of the states that have one,
    from constants and inputs. ``is_moving`` marks the unknowns that the states depend on.
    """

    def __init__(self, system: System) -> None:
        spec, self.system = system.spec, system
        draws = sorted({slot for e in spec.equations for slot in e.slots if slot.grouping})
        self.constants = [
            *(Slot(name, grouping=spec.groups.of.get(name, "")) for name in spec.parameters),
            *draws,
        ]
        self.symbols = [*map(sympy.Symbol, spec.parameters), *(slot.symbol for slot in draws)]
        inputs = [*map(value_of, system.inputs)]
        unknowns = [*map(value_of, system.unknowns), *map(rise_of, system.states)]
        residuals = [*system.residuals.values()]
        given = [*inputs, value_of(STEP), value_of(AT_START)]
        self.step = Jet(residuals, [*unknowns, *self.symbols], given)
        self.first = Jet([*system.initials.values()], self.symbols, inputs)
        self.given = np.array([*map(system.states.index, system.initials)], int)
        self.is_moving = np.isin(system.unknowns, [*system.moving])
        self.size, self.states = len(system.unknowns), len(system.states)

    def __reduce__(self) -> tuple[object, ...]:
        return field_of, (self.system.spec,)  # generated functions do not pickle


@lru_cache(maxsize=64)
def field_of(declared: Spec) -> Field:
    return Field(first_order(declared))
