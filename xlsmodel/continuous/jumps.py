"""Where the equations of the states jump: at times that are known, or at ones that are not."""

from __future__ import annotations

from collections.abc import Collection
from functools import lru_cache

import sympy

from xlsmodel.continuous.field import Field
from xlsmodel.continuous.system import System, value_of
from xlsmodel.errors import ModelError, listed
from xlsmodel.symbolic.calculus import Formulas
from xlsmodel.symbolic.calls import Condition, Where
from xlsmodel.symbolic.spec import CLOCK


@lru_cache(maxsize=64)
def switching_times(system: System) -> list[sympy.Expr]:
    """The roots of the conditions that are linear in the time, and otherwise read only columns."""
    clock, columns = value_of(CLOCK), {*map(value_of, system.inputs)}
    found = []
    for residual in system.residuals.values():
        for excess in (call.args[0] for call in residual.atoms(Condition, sympy.sign)):
            slope = excess.diff(clock) if excess.free_symbols <= columns else sympy.S.Zero
            if slope.is_number and slope:
                found.append(-excess.subs(clock, 0) / slope)
    return found


def require_known_jumps(field: Field, fixed: Collection[str]) -> None:
    """Moving a jump moves the whole path after it, which no derivative of the equations shows."""
    system = field.system
    names = {value_of(name): name for name in system.unknowns}
    names |= zip(field.symbols, (slot.variable for slot in field.constants), strict=True)
    for name, causes in _jumps(system):
        if moving := sorted({names[cause] for cause in causes & names.keys()} - {*fixed}):
            number = system.numbers[name]
            raise ModelError(
                f"{system.spec.title(number)} jumps at a time that depends on {listed(moving)}, "
                "which leaves no slope to follow. Write a steep step, such as expit((t - c)/0.01) "
                "or tanh(v/0.001); or for a corner, max or min.",
                number,
            )


@lru_cache(maxsize=64)
def _jumps(system: System) -> list[tuple[str, set[sympy.Symbol]]]:
    """The unknown whose equation has each, and the symbols that its place depends on."""
    found = []
    for name in sorted(system.moving & system.residuals.keys()):
        residual = system.residuals[name]
        translation = Formulas(residual.free_symbols).node
        for call in residual.atoms(Where, sympy.sign):
            if not isinstance(call, Where) or translation.slope_at_corner(*call.args) is None:
                found.append((name, call.args[0].free_symbols))
    return found
