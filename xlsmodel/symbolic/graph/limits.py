"""The value of an expression where double precision meets ∞ or 0/0 on the way to it.

Only the entries at fault are worked out again. Unbounded exponents resolve nearly all of them, such
as a zero dose under a logarithm or the tail of a logistic. What cancels to 0/0 needs more digits.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import mpmath
import numpy as np

from xlsmodel.arrays import Numbers
from xlsmodel.symbolic.graph.functions import numeric_function
from xlsmodel.symbolic.graph.nodes import Node
from xlsmodel.symbolic.graph.walk import leaf_value, walk
from xlsmodel.symbolic.graph.wide import WideArithmetic

# Two approaches to a limit must agree to this share.
_AGREEMENT = 1e-9
# A value that shrinks by this factor from one approach to the nearer is on its way to zero.
_VANISHING = 1e3
# An entry takes about a millisecond in many digits. Beyond so many, the rest have no value.
_MOST_PRECISE = 5_000
# The two distances from which a limit is approached, and enough bits for five orders to cancel.
_NEAR, _NEARER, _BITS = 2.0**-200, 2.0**-250, 1_400

_IN_MPMATH: dict[str, Callable[..., mpmath.mpf]] = {
    "add": operator.add,
    "multiply": operator.mul,
    "product": operator.mul,
    "divide": operator.truediv,
    "maximum": max,
    "step": lambda u: (1 + mpmath.sign(u)) / 2,
    "impulse": lambda u: mpmath.mpf(0),
    "absolute": abs,
    "real": mpmath.re,
    "imag": mpmath.im,
    "conjugate": mpmath.conj,
}


class _Marked(NamedTuple):
    """Values in double precision, and which of them passed through ∞ or 0/0."""

    value: Numbers
    is_suspect: np.ndarray | np.bool_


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
    reads = [
        *graph.read_by(np.bitwise_or.reduce([nodes[place].reads for place in places], dtype=object))
    ]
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
    is_suspect = operands[0].is_suspect | operands[-1].is_suspect
    if not np.isfinite(value).all():  # a NaN from finite operands has only left a domain
        is_suspect = is_suspect | np.isinf(value)
        is_suspect = is_suspect | (operation == "divide" and operands[-1].value == 0)
    return _Marked(value, is_suspect)


def _limits(nodes: Sequence[Node], entries: dict[Node, np.ndarray], count: int) -> list[np.ndarray]:
    """Each node at these entries; NaN where it has no limit, and ∞ where that is too large."""
    arithmetic = WideArithmetic()
    wide = walk(
        nodes, lambda n: arithmetic.number(entries[n] if n.reads else leaf_value(n)), arithmetic
    )
    runs = [np.broadcast_to(number.double(), (2, count)) for number in wide]
    agree = [(a == b) | (np.abs(a - b) < _AGREEMENT * np.abs(a)) for a, b in runs]
    limits = [np.where(same, run[0], np.nan) for same, run in zip(agree, runs, strict=True)]
    is_open = np.array(
        [~same & ~np.isnan(run).any(0) for same, run in zip(agree, runs, strict=True)]
    )
    for limit, number in zip(limits, wide, strict=True):
        exponents = np.broadcast_to(number.exponent, (2, count))
        limit[np.isinf(limit) & (np.abs(exponents[0] - exponents[1]) > 1)] = np.nan  # a pole
    for entry in np.flatnonzero(is_open.any(0))[:_MOST_PRECISE]:
        places = np.flatnonzero(is_open[:, entry]).tolist()
        point = {node: values[entry].item() for node, values in entries.items()}
        for place, limit in zip(places, _precise([nodes[p] for p in places], point), strict=True):
            is_possible = nodes[place].is_complex or not limit.imag
            limits[place][entry] = np.real_if_close(limit) if is_possible else np.nan
    return limits


@mpmath.workprec(_BITS)
def _precise(nodes: Sequence[Node], point: dict[Node, float]) -> list[complex]:
    """The limits at one point, from two directions."""

    def approached(distance: float, directions: np.ndarray) -> list[mpmath.mpf]:
        moved = {
            node: mpmath.mpmathify(value) + mpmath.mpf(distance) * (abs(value) or 1.0) * direction
            for (node, value), direction in zip(point.items(), directions.tolist(), strict=True)
        }
        return walk(nodes, lambda n: moved[n] if n.reads else _exact(n), _in_mpmath)

    first, second = np.random.default_rng(0).uniform(0.5, 1.0, (2, len(point)))
    try:
        pairs = zip(approached(_NEAR, first), approached(_NEARER, second), strict=True)
    except (ArithmeticError, TypeError, ValueError):
        return [np.nan] * len(nodes)
    return [_limit(near, nearer) for near, nearer in pairs]


def _limit(near: mpmath.mpf, nearer: mpmath.mpf) -> complex:
    if abs(near - nearer) <= _AGREEMENT * abs(near):
        return complex(nearer)
    return 0j if abs(nearer) < abs(near) / _VANISHING else np.nan


def _exact(node: Node) -> mpmath.mpf:
    if node.value is None:
        return mpmath.mpc(1j)
    return mpmath.mpf(node.value.numerator) / node.value.denominator


def _in_mpmath(operation: str, *operands: mpmath.mpf) -> mpmath.mpf:
    operation = operation.removeprefix("rounded_")
    if operation == "exp" and abs(operands[0]) > 2**64:  # no memory would hold its exponent
        operands = (operands[0] * 2**64 / abs(operands[0]),)
    function = _IN_MPMATH.get(operation) or getattr(mpmath, operation.replace("arc", "a"))
    return function(*operands)
