"""Exact derivatives of a graph, of any order."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from fractions import Fraction

from xlsmodel.errors import ModelError
from xlsmodel.symbolic.graph.nodes import CONDITIONS, Node, ancestry
from xlsmodel.symbolic.graph.opaque import Opaque

_ERF_SLOPE = Fraction(2 / math.sqrt(math.pi))

# The derivative of f(u), from u, f and du. Each divides as early as it can, so that no part of it
# leaves the range of a double before the whole does.
_CHAIN: dict[str, Callable[[Node, Node, Node], Node]] = {
    "exp": lambda u, f, du: f * du,
    "expm1": lambda u, f, du: u.call("exp") * du,
    "log": lambda u, f, du: du / u,
    "log1p": lambda u, f, du: du / (1 + u),
    "sqrt": lambda u, f, du: du / (2 * _off_floor(f, u)),
    "sin": lambda u, f, du: u.call("cos") * du,
    "cos": lambda u, f, du: -u.call("sin") * du,
    "tan": lambda u, f, du: (1 + f * f) * du,
    "sinh": lambda u, f, du: u.call("cosh") * du,
    "cosh": lambda u, f, du: u.call("sinh") * du,
    "tanh": lambda u, f, du: (1 - f * f) * du,
    "arcsin": lambda u, f, du: du / (1 - u * u).call("sqrt"),
    "arccos": lambda u, f, du: -du / (1 - u * u).call("sqrt"),
    "arctan": lambda u, f, du: du / (1 + u * u),
    "arcsinh": lambda u, f, du: du / (1 + u * u).call("sqrt"),
    "arccosh": lambda u, f, du: du / (u - 1).call("sqrt") / (u + 1).call("sqrt"),
    "arctanh": lambda u, f, du: du / (1 - u * u),
    "erf": lambda u, f, du: (-u * u).call("exp") * du * _ERF_SLOPE,
    "erfc": lambda u, f, du: -(-u * u).call("exp") * du * _ERF_SLOPE,
    "gamma": lambda u, f, du: f * (u.graph.zero.call("polygamma", u) * du),
    "loggamma": lambda u, f, du: u.graph.zero.call("polygamma", u) * du,
    "lambertw": lambda u, f, du: (-f).call("exp") * du / (1 + f),
    "real": lambda u, f, du: du.call("real"),
    "imag": lambda u, f, du: du.call("imag"),
    "conjugate": lambda u, f, du: du.call("conjugate"),
    "absolute": lambda u, f, du: (u.call("conjugate") * du).call("real") / f,
    # An impulse is zero in numbers. It stays in the graph, so that a kink does not pass for linear.
    "sign": lambda u, f, du: 2 * u.call("impulse") * du,
    "step": lambda u, f, du: u.call("impulse") * du,
    "impulse": lambda u, f, du: f * du,
    **dict.fromkeys(CONDITIONS, lambda u, f, du: u.call("impulse").call("gate", du)),
    "rounded_step": lambda u, f, du: u.call("rounded_impulse") * du,
    "rounded_impulse": lambda u, f, du: u.call("impulse") * du,
}
# The signs of the two neighbouring orders in the derivative of a Bessel function.
_BESSEL_SIGNS = {"besselj": (1, -1), "bessely": (1, -1), "besseli": (1, 1), "besselk": (-1, -1)}


def derivative(node: Node, argument: Node) -> Node:
    """The derivative in one argument."""
    known, zero = node.graph.derivatives, node.graph.zero
    known[argument, argument] = node.graph.one
    for part in ancestry([node], lambda n: n.reads & argument.reads and (n, argument) not in known):
        inner = [known.get((operand, argument), zero) for operand in part.operands]
        known[part, argument] = _chained(part, *inner) if any(inner) else zero
    return known.get((node, argument), zero)


def gradient(node: Node, reads: int) -> Iterator[tuple[Node, Node]]:
    """Of the arguments that these bits mark, each that has an effect, and the derivative in it."""
    for argument in node.graph.read_by(node.reads & reads):
        if slope := derivative(node, argument):
            yield argument, slope


def _off_floor(divisor: Node, base: Node) -> Node:
    """One in place of a zero, where a maximum holds the base of a power at zero.

    The power is flat there, in whole stretches of rows, and limits would be slow to show that.
    """
    has_floor = any(node.operation.endswith("maximum") for node in ancestry([base]))
    return divisor + base.call("is_zero") if has_floor and not base.is_complex else divisor


def _chained(f: Node, *inner: Node) -> Node:
    if isinstance(operation := f.operation, Opaque):
        return f.graph.total(operation.partial(f.operands, k) * d for k, d in enumerate(inner) if d)
    if len(inner) == 1:
        return _CHAIN[f.operation](f.operands[0], f, *inner)
    (u, v), (du, dv) = f.operands, inner
    match f.operation:
        case "add":
            return du + dv
        case "multiply":
            return du * v + u * dv
        case "gate":
            return du.call("gate", v) + u.call("gate", dv)
        case "divide":
            return (du - f * dv) / v
        case "power":
            base = _off_floor(u, u)
            return f * (v * (du / base) + base.call("log") * dv)
        case "arctan2":
            return (v * du - u * dv) / (u * u + v * v)
        case "maximum" | "rounded_maximum":
            step = (u - v).call(f.operation.replace("maximum", "step"))
            return step * du + (1 - step) * dv
        case "stand_in":  # only its value has a slope, which "patched" puts in place
            return dv
        case "patched":
            return du.patched(v.operands[0], dv)
        case "polygamma":
            return (u + 1).call("polygamma", v) * dv
    if du:
        raise ModelError(
            f"{f.operation} has no derivative in its order that can be computed. Give the order as "
            "a number or a known column, or fix it."
        )
    lower, higher = _BESSEL_SIGNS[f.operation]
    return (lower * (u - 1).call(f.operation, v) + higher * (u + 1).call(f.operation, v)) * dv / 2
