"""A complex model as a real one, in which each complex quantity is a pair."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
import sympy

from xlsmodel.blocks import Key
from xlsmodel.symbolic.calculus import Formulas, substituted
from xlsmodel.symbolic.kernel import Kernel, Roles, build_kernel
from xlsmodel.symbolic.spec import Equation, Slot, Spec

# The name of a variable or a parameter, or the number of an equation.
Name = TypeVar("Name", bound=Key)
Part = TypeVar("Part", bound=Key)
Value = TypeVar("Value")

_KINDS: tuple[Literal["real", "imag"], ...] = ("real", "imag")


class Pairing(NamedTuple):
    """The real model, and the way back.

    ``parts`` maps each complex variable and parameter, and the number of each equation, to the
    names or numbers of its real and imaginary parts. It is empty for a real model.
    """

    spec: Spec
    parts: Mapping[Any, tuple[Any, ...]]  # names to names and numbers to numbers, as ``of`` says

    def of(self, name: Name) -> tuple[Name, ...]:
        """The parts of a variable, parameter or equation; itself if it is real."""
        return self.parts.get(name, (name,))

    def split(self, values: Mapping[Name, Value]) -> dict[Name, Value]:
        """Values by the user's names, as real values by the names of the parts."""
        real: dict[Name, Value] = {}
        for name, value in values.items():
            if name not in self.parts:
                real[name] = value
                continue
            real.update(zip(self.parts[name], _real_and_imaginary(value), strict=False))
        return real

    def join(
        self, values: Mapping[Part, Any], names: Iterable[Name], in_quadrature: bool = False
    ) -> dict[Name, Any]:
        """The inverse of ``split``, for some names.

        With ``in_quadrature`` the values are standard deviations, and add as such.
        """
        joined = {}
        for name in names:
            found = [values[part] for part in self.parts.get(name, (name,)) if part in values]
            if len(found) == 2:
                joined[name] = np.hypot(*found) if in_quadrature else found[0] + 1j * found[1]
            elif found:
                joined[name] = found[0]
        return joined

    def whole(self, spec: Spec, kernel: Kernel) -> Kernel:
        """The kernel of the model as it was written, for messages in the user's own names."""
        if not self.parts:
            return kernel
        names = (*spec.variables, *spec.parameters)
        first = {self.of(name)[0]: name for name in names}
        uncertain, fixed = (
            frozenset(first[n] for n in role if n in first)
            for role in (kernel.roles.uncertain, kernel.roles.fixed)
        )
        return build_kernel(spec, Roles(uncertain, fixed))


@lru_cache(maxsize=64)
def pair_up(spec: Spec, complex_names: frozenset[str]) -> Pairing:
    """Split these variables and parameters, and each equation that is then not real.

    The parameters are ordered real parts first. Equations keep their complex form, and are only
    marked with the part to take: expanding them symbolically is slow, and sometimes impossible.
    """
    numbers: dict[int, tuple[int, ...]] = {}
    parts: dict[str, tuple[str, ...]] = {n: (f"re({n})", f"im({n})") for n in complex_names}

    def each(names: Iterable[str]) -> list[str]:
        return [part for name in names for part in parts.get(name, (name,))]

    def halves(slot: Slot) -> list[Slot]:
        return [slot._replace(variable=part) for part in each([slot.variable])]

    def whole(symbols: list[sympy.Symbol]) -> sympy.Expr:
        return symbols[0] + sympy.I * sum(symbols[1:])

    pairs = {sympy.Symbol(n): whole([*map(sympy.Symbol, each([n]))]) for n in spec.parameters}
    equations: list[Equation] = []
    doubt = spec.doubt
    for number, equation in enumerate(spec.equations):
        symbols = pairs | {s.symbol: whole([h.symbol for h in halves(s)]) for s in equation.slots}
        left, right = substituted(equation.left, symbols), substituted(equation.right, symbols)
        slots = tuple(sorted(half for slot in equation.slots for half in halves(slot)))
        outputs = [*(halves(equation.output) if equation.output else []), None, None]
        kinds = _KINDS[:1] if _is_real(left - right) else _KINDS
        numbers[number] = tuple(range(len(equations), len(equations) + len(kinds)))
        if len(kinds) == 2 and (own := outputs[0]) and not outputs[1] and _recurs(own, slots):
            doubt = doubt or (
                f"{spec.title(number)} is complex, so it cannot generate the real {own.variable}. "
                "Give that column as complex numbers."
            )
        for kind, output in zip(kinds, outputs, strict=False):
            equations.append(
                Equation(left, right, slots, equation.text, output, kind, equation.name)
            )
    halved = [each([name]) for name in spec.parameters]
    real = Spec(
        tuple(equations),
        (*(half[0] for half in halved), *(half[1] for half in halved if len(half) == 2)),
        tuple(sorted(each(spec.variables))),
        frozenset(each(spec.known)),
        frozenset(each(spec.latent)),
        spec.index,
        doubt,
        spec.glossary,
        noise=frozenset(each(spec.noise)),
        groups=spec.groups,
    )
    return Pairing(real, parts | numbers)


def _recurs(output: Slot, slots: Iterable[Slot]) -> bool:
    return any(slot.variable == output.variable and slot != output for slot in slots)


def _real_and_imaginary(value: Any) -> list[Any]:
    """Of a number, an array, or a list of them as the user gave it."""
    is_list = isinstance(value, list | tuple)
    return [[*map(take, value)] if is_list else take(value) for take in (np.real, np.imag)]


def _is_real(expression: sympy.Expr) -> bool:
    return not Formulas(expression.free_symbols).node(expression).call("imag")
