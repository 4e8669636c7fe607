"""A model with groups, once their labels are known; and the same model without them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import lru_cache
from itertools import chain, groupby

import sympy

from xlsmodel.symbolic.calculus import substituted
from xlsmodel.symbolic.calls import IsZero, Own
from xlsmodel.symbolic.names import base_of, split_name
from xlsmodel.symbolic.spec import Equation, Groups, Slot, Spec

# Each grouping, with its labels, each after its text.
Labels = tuple[tuple[str, tuple[tuple[str, Hashable], ...]], ...]


def entry_names(name: str, labels: Iterable[str]) -> tuple[str, ...]:
    """``Vm[treated]``; and for the entry ``b[0]`` of a vector, ``b[treated, 0]``."""
    base, indices = split_name(name)
    rest = "".join(f", {index}" for index in indices)
    return tuple(f"{base}[{label}{rest}]" for label in labels)


@lru_cache(maxsize=32)
def labelled(spec: Spec, labels: Labels, inner: frozenset[str]) -> Spec:
    """Each parameter of a group as a sum over its entries, or if it is ``inner`` as a variable."""
    by, texts = spec.groups.of, {grouping: dict(pairs) for grouping, pairs in labels}
    entries = {n: entry_names(n, texts[by[n]]) for n in spec.parameters if n in by}

    def rewritten(equation: Equation) -> Equation:
        slots = {slot.symbol: slot for slot in equation.slots}

        def value(name: str, label: sympy.Symbol) -> sympy.Expr:
            if name in inner:
                slot = Slot(name, slots[label].offset, True, by[name])
                return slots.setdefault(slot.symbol, slot).symbol
            terms = (IsZero(label - k) * sympy.Symbol(e) for k, e in enumerate(entries[name]))
            return sympy.Add(*terms)

        return replace(_with_own(equation, value), slots=tuple(sorted(slots.values())))

    # The entries of a vector's labels go label by label.
    bases = [[*names] for _, names in groupby(spec.parameters, base_of)]
    rows = (zip(*(entries.get(name, [name]) for name in names), strict=False) for names in bases)
    reported = tuple(chain.from_iterable(chain.from_iterable(rows)))
    hidden = {entry for name in inner for entry in entries[name]}
    return replace(
        spec,
        equations=tuple(map(rewritten, spec.equations)),
        parameters=tuple(name for name in reported if name not in hidden),
        variables=tuple(sorted({*spec.variables, *inner})),
        latent=spec.latent | inner,
        groups=Groups(by, texts, entries, inner, reported, spec),
    )


@lru_cache(maxsize=32)
def pooled(spec: Spec, columns: frozenset[str] = frozenset()) -> Spec:
    """One value of each parameter for all the labels, and none of the groups' noise.

    A static model loses all its noise terms, since least squares is consistent without them.
    The parameters among ``columns`` become known variables.
    """
    spec = spec.groups.declared or spec
    dropped = spec.groups.variables.union(spec.by_label, spec.noise if spec.is_static else ())

    def rewritten(equation: Equation) -> Equation:
        equation = _with_own(equation, lambda name, _: sympy.Symbol(name))
        read = {symbol: Slot(symbol.name) for symbol in equation.residual.free_symbols}
        read = {symbol: slot for symbol, slot in read.items() if slot.variable in columns}
        values = {symbol: slot.symbol for symbol, slot in read.items()}
        values |= {slot.symbol: sympy.S.Zero for slot in equation.slots if slot.variable in dropped}
        left, right = (substituted(side, values) for side in (equation.left, equation.right))
        kept = (slot for slot in equation.slots if slot.variable not in dropped)
        return replace(
            equation, left=left, right=right, slots=tuple(sorted({*kept, *read.values()}))
        )

    equations = (e for e in spec.equations if not (e.output and e.output.variable in dropped))
    return replace(
        spec,
        equations=tuple(map(rewritten, equations)),
        parameters=tuple(name for name in spec.parameters if name not in columns),
        variables=tuple(sorted(spec.variable_set - dropped | columns)),
        known=spec.known - dropped | columns,
        latent=spec.latent - dropped,
        noise=spec.noise - dropped,
        groups=Groups(),
    )


def _with_own(equation: Equation, value: Callable[[str, sympy.Symbol], sympy.Expr]) -> Equation:
    """With ``value(name, label)`` in place of each parameter of a group."""
    uses = equation.left.atoms(Own) | equation.right.atoms(Own)
    values = {use: value(use.args[0].name, use.args[1]) for use in uses}
    left, right = (substituted(side, values) for side in (equation.left, equation.right))
    return replace(equation, left=left, right=right)
