"""A complex model as a real one, in which each complex quantity is a pair."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import sympy

from xlsmodel.symbolic.calculus import Formulas, substituted
from xlsmodel.symbolic.kernel import Kernel, Roles, build_kernel
from xlsmodel.symbolic.spec import Equation, Slot, Spec


class Pairing(NamedTuple):
    """The real model, and the way back.

    ``parts`` maps each complex variable and parameter, and the number of each equation, to the
    names or numbers of its real and imaginary parts. It is empty for a real model.
    """

    spec: Spec
    parts: Mapping[Any, tuple[Any, ...]]

    def of(self, name: Any) -> tuple[Any, ...]:
        """The parts of a variable, parameter or equation; itself if it is real."""
        return self.parts.get(name, (name,))

    def split(self, values: Mapping[Any, Any]) -> dict[Any, Any]:
        """Values by the user's names, as real values by the names of the parts."""
        real = {}
        for name, value in values.items():
            if name not in self.parts:
                real[name] = value
                continue
            for part, take in zip(self.parts[name], (np.real, np.imag), strict=False):
                listed = isinstance(value, list | tuple)
                real[part] = [take(each) for each in value] if listed else take(value)
        return real

    def join(self, values: Mapping[Any, Any], names: Any, spread: bool = False) -> dict[Any, Any]:
        """The inverse of ``split``, for some names. Standard deviations add in quadrature."""
        joined = {}
        for name in names:
            own = [values[part] for part in self.of(name) if part in values]
            if len(own) == 2:
                joined[name] = np.hypot(*own) if spread else own[0] + 1j * own[1]
            elif own:
                joined[name] = own[0]
        return joined

    def whole(self, spec: Spec, kernel: Kernel) -> Kernel:
        """The kernel of the model as it was written, for messages in the user's own names."""
        if not self.parts:
            return kernel
        names = (*spec.variables, *spec.parameters)
        first = {self.of(name)[0]: name for name in names}
        roles = (frozenset(first[n] for n in own if n in first) for own in kernel.roles)
        return build_kernel(spec, Roles(*roles))


@lru_cache(maxsize=64)
def pair_up(spec: Spec, complex_names: frozenset[str]) -> Pairing:
    """Split these variables and parameters, and each equation that is then not real.

    The parameters are ordered real parts first. Equations keep their complex form, and are only
    marked with the part to take: expanding them symbolically is slow, and sometimes impossible.
    """
    parts: dict[Any, tuple[Any, ...]] = {n: (f"re({n})", f"im({n})") for n in complex_names}

    def each(names: Any) -> list[str]:
        return [part for name in names for part in parts.get(name, (name,))]

    def halves(slot: Slot) -> list[Slot]:
        return [slot._replace(variable=part) for part in each([slot.variable])]

    def whole(symbols: list[sympy.Symbol]) -> sympy.Expr:
        return symbols[0] + sympy.I * sum(symbols[1:])

    pairs = {sympy.Symbol(n): whole([*map(sympy.Symbol, each([n]))]) for n in spec.parameters}
    equations: list[Equation] = []
    for number, equation in enumerate(spec.equations):
        own = pairs | {s.symbol: whole([h.symbol for h in halves(s)]) for s in equation.slots}
        left, right = substituted(equation.left, own), substituted(equation.right, own)
        slots = tuple(sorted(half for slot in equation.slots for half in halves(slot)))
        outputs = [*(halves(equation.output) if equation.output else []), None, None]
        kinds: Any = ("real",) if _is_real(left - right) else ("real", "imag")
        parts[number] = tuple(range(len(equations), len(equations) + len(kinds)))
        for kind, output in zip(kinds, outputs, strict=False):
            equations.append(Equation(left, right, slots, equation.text, output, kind))
    halved = [each([name]) for name in spec.parameters]
    real = Spec(
        tuple(equations),
        (*(half[0] for half in halved), *(half[1] for half in halved if len(half) == 2)),
        tuple(sorted(each(spec.variables))),
        frozenset(each(spec.known)),
        frozenset(each(spec.latent)),
        spec.index,
        spec.doubt,
    )
    return Pairing(real, parts)


def _is_real(expression: sympy.Expr) -> bool:
    return not Formulas(expression.free_symbols).node(expression).call("imag")
