"""Faddeeva's function w, Voigt's profile, and their derivatives of any order.

Both come from V(ζ, σ) = w(ζ / σ√2) / σ√(2π). It obeys the heat equation, ∂V/∂σ = σ ∂²V/∂ζ², so
derivatives in ζ are all that is needed, and none of them cancels as σ goes to zero.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import scipy

from xlsmodel.arrays import Numbers
from xlsmodel.symbolic.graph.nodes import Node
from xlsmodel.symbolic.graph.opaque import Opaque

# Beyond so many σ the recurrence loses digits, and so many terms of the series keep them all.
_FAR, _TERMS = 10.0, 30


def voigt(order: int = 0, turns: int = 0) -> Opaque:
    """The real part of i^``turns`` times a derivative of V, as a function of x, σ and γ."""

    def evaluate(x: Numbers, sigma: Numbers, gamma: Numbers) -> Numbers:
        value = _derivative(order, np.asarray(x + 1j * gamma), np.abs(sigma))
        return np.real(1j**turns * value)

    def partial(operands: Sequence[Node], place: int) -> Node:
        if place == 1:
            return operands[1] * voigt(order + 2, turns).of(operands)
        return voigt(order + 1, (turns + bool(place)) % 4).of(operands)

    return Opaque(f"voigt_{order}_{turns}", evaluate, partial)


def faddeeva(order: int = 0) -> Opaque:
    """A derivative of w. Its second operand is the imaginary unit, which marks it as complex."""
    return Opaque(
        f"faddeeva_{order}",
        lambda z, _: math.sqrt(math.pi) * _derivative(order, np.asarray(z + 0j), math.sqrt(0.5)),
        lambda operands, _: faddeeva(order + 1).of(operands),
    )


@np.errstate(all="ignore")
def _derivative(order: int, zeta: np.ndarray, sigma: Numbers) -> np.ndarray:
    zeta, sigma = np.broadcast_arrays(zeta, sigma)
    width = sigma * math.sqrt(2)
    z = zeta / width
    earlier, value = -1j / math.sqrt(math.pi), scipy.special.wofz(z)
    for k in range(order):
        earlier, value = value, -2 * (z * value + max(k, 1) * earlier)
    value = np.array(value / (math.sqrt(math.pi) * width ** (order + 1)))
    # Below the real axis w also has a Gaussian part, which the series lacks.
    is_far = (abs(zeta) > _FAR * sigma) & ((zeta.imag >= 0) | (np.real(z * z) > _FAR**2 / 2))
    is_far &= bool(order) | (sigma == 0)
    if is_far.any():
        far = zeta[is_far]
        ratio, series = (sigma[is_far] / far) ** 2, np.ones_like(far)
        for k in range(_TERMS, 0, -1):
            series = 1 + series * ratio * ((2 * k + order) * (2 * k + order - 1) / (2 * k))
        value[is_far] = 1j / math.pi * math.factorial(order) * series / far * (-1 / far) ** order
    return value[()]
