"""The value of an expression where double precision meets ∞ or 0/0 on the way to it.

Only the entries at fault are worked out again. Unbounded exponents resolve nearly all of them, such
as a zero dose under a logarithm or the tail of a logistic. What cancels to 0/0, and has no stand-in
(see ``removable``), needs more digits. Both look from either side.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import mpmath
import numpy as np

from xlsmodel.arrays import Numbers
from xlsmodel.symbolic.graph.functions import is_special, numeric_function
from xlsmodel.symbolic.graph.nodes import Node, computed
from xlsmodel.symbolic.graph.opaque import Opaque
from xlsmodel.symbolic.graph.walk import leaf_value, walk
from xlsmodel.symbolic.graph.wide import WideArithmetic

# Two approaches to a limit must agree to this share.
_AGREEMENT = 1e-9
# A value that shrinks by this factor from one approach to the nearer is on its way to zero.
_VANISHING = 1e3
# Entries are worked out in many digits until they have taken so many operations, which is some
# tenths of a second; the rest are left. A special function counts as hundreds of operations.
_MOST_WORK, _SPECIAL_WORK = 10_000, 500
# The argument of an exponential is held below this, as no memory would hold its exponent.
_LARGEST_EXPONENT = 2**64
# A limit is approached from these shares of the working bits away, so that five orders can cancel.
_NEAR, _NEARER = 1 / 7, 1 / 5.6
# In the larger number of bits, one value of a special function can take mpmath many seconds.
_BITS, _SPECIAL_BITS = 1_400, 400
# So it can at a whole order of a Bessel function, which is therefore moved by this.
_OFF_WHOLE = 2.0**-300
# An entry beyond the bound on work keeps its value if rounding has spoiled only this share.
_ROUGH_AGREEMENT = 1e-4

_IN_MPMATH: dict[str, Callable[..., mpmath.mpf]] = {
    "add": operator.add,
    "multiply": operator.mul,
    "product": operator.mul,
    "divide": operator.truediv,
    "maximum": max,
    "stand_in": lambda distance, value: value,
    "patched": lambda plain, stand_in: plain,
    "step": lambda u: (1 + mpmath.sign(u)) / 2,
    "impulse": lambda u: mpmath.mpf(0),
    "is_positive": lambda u: mpmath.mpf(u > 0),
    "is_not_negative": lambda u: mpmath.mpf(u >= 0),
    "is_zero": lambda u: mpmath.mpf(u == 0),
    "gate": lambda u, v: u and u * v,
    "absolute": abs,
    "real": mpmath.re,
    "imag": mpmath.im,
    "conjugate": mpmath.conj,
}


class _Marked(NamedTuple):
    """Values in double precision, and which of them passed through ∞ or 0/0."""

    value: Numbers
    is_suspect: np.ndarray | np.bool_


class _Side(NamedTuple):
    """Limits from one side, NaN where there is none. An open one needs more digits."""

    limit: np.ndarray
    is_outside: np.ndarray
    is_open: np.ndarray


@np.errstate(all="ignore")
def with_limits(
    outputs: Sequence[Node], subject: Node | None, arguments: Sequence[Numbers | None]
) -> list[Numbers]:
    """See ``Program``. What has no limit keeps the value that double precision gave it."""
    nodes = [*outputs, *([subject] if subject is not None else [])]
    graph = nodes[0].graph
    given = {n: v for n, v in zip(graph.arguments, arguments, strict=True) if v is not None}

    def leaf(node: Node) -> _Marked:
        return _Marked(given[node] if node.reads else np.asarray(leaf_value(node)), np.False_)

    marked = walk(nodes, leaf, _marked)
    values = [value for value, _ in marked]
    places = [place for place, (_, is_suspect) in enumerate(marked) if is_suspect.any()]
    if not places:
        return values[: len(outputs)]
    reads = [*graph.read_by(reduce(operator.or_, (nodes[place].reads for place in places)))]
    shape = np.broadcast_shapes(*(np.shape(given[n]) for n in reads), *map(np.shape, values))
    is_suspect = np.zeros(shape, bool)
    for place in places:
        is_suspect |= marked[place].is_suspect
    entries = {
        n: np.broadcast_to(given[n], shape)[is_suspect].astype(complex if n.is_complex else float)
        for n in reads
    }
    limits = _limits([nodes[place] for place in places], entries, int(is_suspect.sum()))
    for place, limit in zip(places, limits, strict=True):
        value = values[place] = np.array(np.broadcast_to(values[place], shape))
        value[is_suspect] = np.where(np.isnan(limit), value[is_suspect], limit)
    for place, limit in zip(places, limits, strict=True) if subject is not None else ():
        # At a cusp the slope has no limit, and that entry can give no direction.
        value, has_value = (
            np.asarray(values[place]),
            np.isfinite(np.broadcast_to(values[-1], shape)),
        )
        is_cusp = np.isnan(limit) & ~np.isfinite(value[is_suspect]) & has_value[is_suspect]
        value[is_suspect] = np.where(is_cusp, 0.0, value[is_suspect])
    return values[: len(outputs)]


def _marked(operation: str, *operands: _Marked) -> _Marked:
    value = numeric_function(operation)(*(operand.value for operand in operands))
    if operation == "stand_in":
        return _Marked(value, operands[1].is_suspect)
    if operation == "patched":
        plain, stand_in = operands
        is_plain = np.isnan(stand_in.value)
        return _Marked(value, np.where(is_plain, plain.is_suspect, stand_in.is_suspect))
    if operation == "gate":
        condition, branch = operands
        return _Marked(value, condition.is_suspect | (branch.is_suspect & (condition.value != 0)))
    is_suspect = reduce(operator.or_, (operand.is_suspect for operand in operands))
    if not np.isfinite(value).all():  # a NaN from finite operands has only left a domain
        is_suspect = is_suspect | np.isinf(value)
        is_suspect = is_suspect | (operation == "divide" and operands[-1].value == 0)
    return _Marked(value, is_suspect)


def _limits(nodes: Sequence[Node], entries: dict[Node, np.ndarray], count: int) -> list[np.ndarray]:
    """Each node at these entries; NaN where it has no limit, and ∞ where that is too large."""
    above = below = _approached(nodes, entries, count, upper := WideArithmetic(1))
    if upper.side_matters:
        below = _approached(nodes, entries, count, WideArithmetic(-1))
    is_open = above.is_open | (below.is_open & above.is_outside)
    limits, parts = _joined(above, below), computed(nodes)
    special = sum(is_special(part.operation) for part in parts)
    work, bits = len(parts) + _SPECIAL_WORK * special, _SPECIAL_BITS if special else _BITS
    for entry in np.flatnonzero(is_open.any(0))[: max(_MOST_WORK // work, 1)]:
        places = np.flatnonzero(is_open[:, entry]).tolist()
        point = {node: values[entry].item() for node, values in entries.items()}
        with mpmath.workprec(bits):
            sides = [_precise([nodes[p] for p in places], point, side) for side in (1, -1)]
        found = _joined(*sides)
        limits[places, entry] = found if np.iscomplexobj(limits) else found.real
    return [row if node.is_complex else row.real for node, row in zip(nodes, limits, strict=True)]


def _joined(above: _Side, below: _Side) -> np.ndarray:
    """A jump has no limit. But a dose or a wavelength of zero has no other side to speak of."""
    is_jump = np.isfinite(below.limit) & ~_agree(above.limit, below.limit, _AGREEMENT)
    return np.where(above.is_outside, below.limit, np.where(is_jump, np.nan, above.limit))


def _agree(a: np.ndarray, b: np.ndarray, share: float) -> np.ndarray:
    return (a == b) | (np.abs(a - b) < share * np.abs(a))


def _approached(
    nodes: Sequence[Node], entries: dict[Node, np.ndarray], count: int, arithmetic: WideArithmetic
) -> _Side:
    """With unbounded exponents, at all entries at once."""
    wide = walk(
        nodes, lambda n: arithmetic.number(entries[n] if n.reads else leaf_value(n)), arithmetic
    )
    runs = np.stack([np.broadcast_to(number.double(), (2, count)) for number in wide], 1)
    exponents = np.stack([np.broadcast_to(number.exponent, (2, count)) for number in wide], 1)
    is_settled, is_outside = _agree(runs[0], runs[1], _AGREEMENT), np.isnan(runs).any(0)
    is_pole = np.isinf(runs[0]) & (np.abs(exponents[0] - exponents[1]) > 1)
    limit = np.where(_agree(runs[0], runs[1], _ROUGH_AGREEMENT) & ~is_pole, runs[0], np.nan)
    return _Side(limit, is_outside, ~is_settled & ~is_outside)


def _precise(nodes: Sequence[Node], point: dict[Node, float], side: int) -> _Side:
    """In many digits, at one point, from two directions on one side of it."""

    def approached(share: float, directions: np.ndarray) -> list[mpmath.mpf]:
        distance = mpmath.ldexp(1, -round(share * mpmath.mp.prec))
        moved = {
            node: mpmath.mpmathify(value) + distance * (abs(value) or 1.0) * direction
            for (node, value), direction in zip(point.items(), directions.tolist(), strict=True)
        }
        return walk(nodes, lambda n: moved[n] if n.reads else _exact(n), _in_mpmath)

    first, second = side * np.random.default_rng(0).uniform(0.5, 1.0, (2, len(point)))
    near, nearer = approached(_NEAR, first), approached(_NEARER, second)
    is_outside = np.array(
        [
            mpmath.isnan(v) or bool(v.imag and not n.is_complex)
            for n, v in zip(nodes, near, strict=True)
        ]
    )
    limit = np.where(is_outside, np.nan, [*map(_limit, near, nearer)])
    return _Side(limit, is_outside, np.zeros_like(is_outside))


def _limit(near: mpmath.mpf, nearer: mpmath.mpf) -> complex:
    if abs(near - nearer) <= _AGREEMENT * abs(near):
        return complex(nearer)
    return 0j if abs(nearer) < abs(near) / _VANISHING else np.nan


def _exact(node: Node) -> mpmath.mpf:
    if node.value is None:
        return mpmath.mpc(1j)
    return mpmath.mpf(node.value.numerator) / node.value.denominator


def _in_mpmath(operation: str, *operands: mpmath.mpf) -> mpmath.mpf:
    if isinstance(operation, Opaque):  # which has no more digits to give
        return mpmath.nan
    operation = operation.removeprefix("rounded_")
    if operation in ("exp", "expm1", "sinh", "cosh") and abs(operands[0]) > _LARGEST_EXPONENT:
        operands = (operands[0] * _LARGEST_EXPONENT / abs(operands[0]),)
    if operation.startswith("bessel"):
        operands = (operands[0] + _OFF_WHOLE, operands[1])
    function = _IN_MPMATH.get(operation) or getattr(mpmath, operation.replace("arc", "a"))
    try:
        return function(*operands)
    except (ArithmeticError, TypeError, ValueError, mpmath.libmp.NoConvergence):
        return mpmath.nan
