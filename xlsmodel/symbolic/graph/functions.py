"""The numpy function behind each operation of a graph.

A minimum often lies exactly on a corner, where Newton's method could never come to rest. So a
corner that an unknown moves is rounded, over so short a stretch that nothing else changes.
"""

from __future__ import annotations

import operator
from collections.abc import Callable

import mpmath
import numpy as np
import scipy

from xlsmodel.arrays import Numbers
from xlsmodel.symbolic.graph.opaque import Opaque

# The stretch that is rounded, as a share of the range of the corner's argument over the samples.
_WIDTH = 1e-7


def _nearness(u: Numbers) -> tuple[Numbers, Numbers]:
    """From one on the corner to zero at its width; and that width, NaN where there is none."""
    highest, lowest = (extreme.reduce(u, -1, keepdims=True) for extreme in (np.fmax, np.fmin))
    width = np.where(highest > lowest, _WIDTH * (highest - lowest), np.nan)
    return np.fmax(1 - np.abs(u) / width, 0.0), width


def _rounded_maximum(u: Numbers, v: Numbers) -> Numbers:
    nearness, width = _nearness(u - v)
    return np.maximum(u, v) + np.fmax(width * nearness * nearness**2 / 6, 0.0)


def _polygamma(order: Numbers, u: Numbers) -> Numbers:
    if not order:
        return scipy.special.psi(u)
    if not np.iscomplexobj(u):
        return scipy.special.polygamma(order, u)
    # scipy has no complex one: the recurrence leads to where the asymptotic series holds.
    shifted = np.asarray(u)[..., None] + np.arange(_RECURRENCE + 1)
    far, n = shifted[..., -1], int(order)
    series = far**-n / n + far ** (-n - 1) / 2
    for k in range(2, 16, 2):
        size = float(mpmath.bernoulli(k) * mpmath.rf(n + 1, k - 1) / mpmath.factorial(k))
        series = series + size * far ** (-n - k)
    near = (shifted[..., :-1] ** (-n - 1)).sum(-1)
    return (-1) ** (n + 1) * scipy.special.factorial(n) * (near + series)


# Steps of the recurrence, which serve arguments whose real part is above -100.
_RECURRENCE = 120


def _patched(plain: Numbers, stand_in: Numbers) -> Numbers:
    return np.where(np.isnan(stand_in), plain, stand_in)[()]


def _loggamma(u: Numbers) -> Numbers:
    return (scipy.special.loggamma if np.iscomplexobj(u) else scipy.special.gammaln)(u)


def _lambertw(u: Numbers) -> Numbers:
    value = scipy.special.lambertw(u, tol=1e-15)
    return value if np.iscomplexobj(u) else np.where(value.imag == 0, value.real, np.nan)[()]


_WRITTEN: dict[str, Callable[..., Numbers]] = {
    "add": operator.add,
    "multiply": operator.mul,
    "product": np.multiply,
    "step": lambda u: np.heaviside(u, 0.5),
    "impulse": lambda u: 0.0,
    "is_positive": lambda u: np.heaviside(u, 0.0),
    "is_not_negative": lambda u: np.heaviside(u, 1.0),
    "is_zero": lambda u: np.heaviside(-np.abs(u), 1.0),
    "gate": lambda u, v: u * np.where(u == 0, 0.0, v),
    "lambertw": _lambertw,
    "rounded_maximum": _rounded_maximum,
    "rounded_step": lambda u: (1 + np.sign(u) * (1 - _nearness(u)[0] ** 2)) / 2,
    "rounded_impulse": lambda u: np.fmax(np.divide(*_nearness(u)), 0.0),
    "stand_in": lambda distance, value: np.where(distance < 0, value, np.nan),
    "patched": _patched,
    "polygamma": _polygamma,
    "loggamma": _loggamma,
}
_IN_SCIPY = {"erf": "erf", "erfc": "erfc", "gamma": "gamma"} | {
    f"bessel{kind}": f"{kind}v" for kind in "jyik"
}
_SPECIAL = frozenset({*_IN_SCIPY, "polygamma", "loggamma", "lambertw"})


def is_special(operation: str) -> bool:
    """Whether it cannot be evaluated in extended precision."""
    return operation in _SPECIAL or isinstance(operation, Opaque)


def numeric_function(operation: str) -> Callable[..., Numbers]:
    if isinstance(operation, Opaque):
        return operation.evaluate
    if operation in _IN_SCIPY:
        return getattr(scipy.special, _IN_SCIPY[operation])  # imported on first use
    return _WRITTEN.get(operation) or getattr(np, operation)
