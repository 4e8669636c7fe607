"""Which variable each equation generates.

It is the lone variable on the left, unless a parameter scales it and another variable stands plain
and is as new. Likelihoods and the removal of bias depend on the answer, so a guess is reported.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import sympy

from xlsmodel.errors import ModelError, listed, suggestion
from xlsmodel.symbolic.calculus import Formulas
from xlsmodel.symbolic.graph.derivatives import gradient
from xlsmodel.symbolic.names import entry_name
from xlsmodel.symbolic.spec import Equation, Slot


class _Claim(NamedTuple):
    """The slots that an equation might generate, and any reason to distrust the first."""

    candidates: list[Slot]
    doubt: str | None = None


def find_outputs(
    equations: Sequence[Equation], parameters: Collection[str], known: Collection[str]
) -> tuple[list[Slot | None], str | None]:
    """The best guess for each equation, and a sentence if any of them is in doubt."""
    symbols = frozenset(map(sympy.Symbol, parameters))
    claims = [_claim(equation, symbols, known) for equation in equations]
    outputs: list[Slot | None] = [None] * len(equations)
    labels = [equation.name or number for number, equation in enumerate(equations)]
    owners: dict[str, int] = {}
    doubts: dict[int, str] = {}
    # Equations with the least choice go first, which may leave the others a single one.
    for number in sorted(range(len(claims)), key=lambda n: len(claims[n].candidates)):
        candidates, doubt = claims[number]
        left = [slot for slot in candidates if _series(slot) not in owners]
        if left:
            outputs[number] = left[0]
            owners[_series(left[0])] = number
        if len(left) > 1:
            doubt = f"could generate any of {listed(map(_series, left))}"
        elif candidates and not left:
            taken = _series(candidates[0])
            doubt = f"would generate {taken}, as equation {labels[owners[taken]]} does"
        if doubt:
            doubts[number] = doubt
    if not doubts:
        return outputs, None
    return outputs, (
        f"equation {labels[min(doubts)]} {doubts[min(doubts)]}. "
        "Name the variable that each equation generates with outputs=."
    )


def named_outputs(
    equations: Sequence[Equation], names: Sequence[str], known: Collection[str]
) -> list[Slot | None]:
    """The newest slot of the variable named for each equation."""
    if len(names) != len(equations):
        raise ModelError(
            f"outputs= needs one variable for each equation: {len(equations)}, not {len(names)}."
        )
    outputs = []
    for number, (equation, name) in enumerate(zip(equations, names, strict=True)):
        label = equation.name or number
        if name in known:
            raise ModelError(f"{name} is known, so equation {label} cannot generate it.", number)
        slots = [slot for slot in equation.slots if name in (slot.variable, _series(slot))]
        if not slots:
            advice = suggestion(name, (slot.variable for slot in equation.slots))
            raise ModelError(f"the output {name!r} is not in equation {label}. {advice}", number)
        outputs.append(max(slots, key=lambda slot: (not slot.fixed, slot.offset)))
    series, count = Counter(map(_series, outputs)).most_common(1)[0]
    if count > 1:
        raise ModelError(f"outputs= names {series} for {count} equations. Each needs its own.")
    return [*outputs]


def _series(slot: Slot) -> str:
    return entry_name(slot.variable, [slot.offset] if slot.fixed else [])


def _claim(
    equation: Equation, parameters: frozenset[sympy.Symbol], known: Collection[str]
) -> _Claim:
    slots = [slot for slot in equation.slots if slot.variable not in known]
    slots = [slot for slot in slots if not slot.fixed] or slots
    if not slots:
        return _Claim([], "holds known variables only")
    newest = {_series(slot): slot for slot in slots}  # slots are sorted, so the last one stays
    on_left = equation.left.free_symbols
    left = [slot for slot in slots if slot.symbol in on_left]
    lone = len(set(map(_series, left))) == 1
    later = max(slots, key=lambda slot: slot.offset)
    leading = [slot for slot in newest.values() if slot.fixed or slot.offset == later.offset]
    own = newest[_series(left[-1])] if lone else None
    # tau*(y[t] - y[t-1]) = u[t] - y[t] is no formula for u, though u alone stands plain.
    on_right = {newest[_series(s)] for s in slots if s.symbol in equation.right.free_symbols}
    is_subject = leading == [own] or (own in leading and own in on_right)
    if own and _unscaled(equation.left, left[-1:], parameters):
        candidates, written = [own], left[-1]
    elif own and is_subject and is_monotone(equation, own):
        return _Claim([own])
    elif plain := _unscaled(equation.residual, list(newest.values()), parameters):
        written = max(plain, key=lambda slot: slot.offset)
        candidates = [slot for slot in plain if slot.fixed or slot.offset == written.offset]
    else:
        scaled = leading if len(leading) == 1 else [own] if own else []
        if scaled and scaled[0] in leading and is_monotone(equation, scaled[0]):
            return _Claim(scaled)
        return _Claim([own] if own else [], "has a parameter on the newest term of every variable")
    if written.fixed or later.offset == written.offset:
        return _Claim(candidates)
    return _Claim(
        candidates, f"seems to generate {written.variable} from a later sample of {later.variable}"
    )


def is_monotone(equation: Equation, slot: Slot) -> bool:
    """Whether the slope in this slot cannot pass through zero, as it does on a circle."""
    terms = (term for term in sympy.Add.make_args(equation.residual) if term.has(slot.symbol))
    slope = sympy.factor_terms(sympy.Add(*terms).diff(slot.symbol))
    factors = (each.as_base_exp() for each in sympy.Mul.make_args(slope) if each.has(slot.symbol))
    return not any(power.is_Integer and power.is_positive for _, power in factors)


def _unscaled(
    expression: sympy.Expr, slots: list[Slot], parameters: frozenset[sympy.Symbol]
) -> list[Slot]:
    """The slots whose coefficient holds no parameter."""
    terms = [t for t in sympy.Add.make_args(expression) if t.free_symbols & parameters]
    if not terms:
        return slots
    formulas = Formulas(sympy.Add(*terms).free_symbols)
    derivatives = gradient(
        formulas.node(sympy.Add(*terms)), formulas.reads(s.symbol for s in slots)
    )
    bits = formulas.reads(parameters)
    scaled = {argument for argument, partial in derivatives if any(gradient(partial, bits))}
    return [slot for slot in slots if formulas.arguments.get(slot.symbol) not in scaled]
