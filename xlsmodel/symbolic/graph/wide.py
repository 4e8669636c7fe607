"""Arrays of numbers whose exponents have no bounds, so that nothing overflows on the way.

A zero is replaced by a number far below any double. How far is arbitrary, and differs between the
two runs that lie along the first axis: where they agree, the result is a true limit.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from xlsmodel.arrays import Numbers
from xlsmodel.symbolic.graph.functions import numeric_function
from xlsmodel.symbolic.graph.nodes import CONDITIONS
from xlsmodel.symbolic.graph.opaque import Opaque

_LOG_2 = np.log(2.0)
_RUNS = np.array([[1], [-1]])
# Exponents within the first are those of ordinary doubles. The second keeps sums of them finite.
_ORDINARY, _LARGEST = 1_000, 1e300
# A zero's exponent is minus this, times a power of _DEPTH_RATIO that is opposite in the two runs.
# Exponents stay exact integers, and of two zeros no power below the eighth hides the difference.
_DEPTH, _DEPTH_RATIO, _DEPTHS = 2.0**32, 8.0, 6

# The side from which an operand nears zero makes no difference to these.
_CONTINUOUS = frozenset({"add", "multiply", "product", "exp"})

# A logarithm, rounded up in one run and down in the other, so that lost digits show.
_ROUNDED = 1 + np.finfo(float).eps * _RUNS

# f(u) is u times this where u is too small for a double.
_SLOPES_AT_ZERO = {"erf": 2 / np.sqrt(np.pi), "lambertw": 1.0} | dict.fromkeys(
    ("sin", "tan", "sinh", "tanh", "arcsin", "arctan", "arcsinh", "arctanh", "expm1", "log1p"), 1.0
)
# f(u) as a factor and the logarithm of the rest, for a real u at which f leaves double precision.
# Bessel functions of all orders share the rest, so that its rounding cancels in their ratios.
_BEYOND_DOUBLES: dict[str, Callable[..., tuple[Numbers, Numbers]]] = {
    "sinh": lambda u: (np.sign(u), np.abs(u) - _LOG_2),
    "cosh": lambda u: (1.0, np.abs(u) - _LOG_2),
    "erfc": lambda u: (1.0, np.log(scipy.special.erfcx(u)) - u * u),
    "gamma": lambda u: (scipy.special.gammasgn(u), scipy.special.gammaln(u)),
    "besseli": lambda order, u: (scipy.special.ive(order, u), np.abs(u)),
    "besselk": lambda order, u: (scipy.special.kve(order, u), -u),
}


class Wide(NamedTuple):
    """``mantissa`` × 2^``exponent``. The exponent is a whole number, held as a double."""

    mantissa: np.ndarray
    exponent: np.ndarray

    def double(self) -> np.ndarray:
        return _shifted(self.mantissa, self.exponent)


class WideArithmetic:
    """The operations of a graph, for one walk through it. Zeros have the sign of ``side``."""

    def __init__(self, side: int) -> None:
        self._side, self._zeros = side, 0
        self.side_matters = False

    def number(self, value: Numbers | np.number) -> Wide:
        return self._without_zeros(np.asarray(value) * 1.0, np.zeros(()))

    def _without_zeros(self, mantissa: np.ndarray, exponent: np.ndarray) -> Wide:
        if (is_zero := mantissa == 0).any():
            depth = _DEPTH * _DEPTH_RATIO ** ((1 + self._zeros % _DEPTHS) * _RUNS)
            mantissa, exponent = np.where(is_zero, self._side, mantissa), exponent - is_zero * depth
            self._zeros += 1
        return _normalised(mantissa, exponent)

    def __call__(self, operation: str, *given: Wide) -> Wide:
        if isinstance(operation, Opaque):
            return self._as_doubles(operation, *given)
        if operation in CONDITIONS:  # the branch is that of the point itself
            return _normalised(np.asarray(numeric_function(operation)(given[0].double())), 0.0)
        return self._applied(operation, *given)

    def _applied(self, operation: str, u: Wide, v: Wide | None = None) -> Wide:
        operation = operation.removeprefix("rounded_")  # no limit lies within a rounded corner
        if self._zeros and operation not in _CONTINUOUS:
            operands = [u] if v is None else [v] if operation == "divide" else [u, v]
            self.side_matters |= any((w.exponent < -_ORDINARY).any() for w in operands)
        if v is None:
            return self._unary(operation, u)
        match operation:
            case "add":
                return self._without_zeros(*_sum(u, v))
            case "multiply" | "product":
                return _normalised(u.mantissa * v.mantissa, u.exponent + v.exponent)
            case "gate":
                return _where(u.double() == 0, u, self("multiply", u, v))
            case "divide":
                return _normalised(u.mantissa / v.mantissa, u.exponent - v.exponent)
            case "power":
                return _power(u, v.double())
            case "maximum":
                return _where(_sum(u, v._replace(mantissa=-v.mantissa))[0] < 0, v, u)
            case "stand_in":
                return v._replace(mantissa=np.where(u.mantissa < 0, v.mantissa, np.nan))
            case "patched":
                return _where(np.isnan(v.mantissa), u, v)
            case "arctan2":
                common = np.maximum(u.exponent, v.exponent)
                u, v = (Wide(side.mantissa, side.exponent - common) for side in (u, v))
        return self._as_doubles(operation, u, v)

    def _unary(self, operation: str, u: Wide) -> Wide:
        match operation:
            case "exp":
                return _exp(u.double())
            case "log":
                return self.number(_log(u))
            case "sqrt":
                return _power(u, 0.5)
            case "real" | "imag" | "conjugate" | "absolute":
                mantissa = np.asarray(numeric_function(operation)(u.mantissa))
                return self._without_zeros(mantissa, u.exponent)
            case "sign" | "step" | "impulse":  # what is zero here is zero nearby too
                return _normalised(np.asarray(numeric_function(operation)(u.mantissa)), 0.0)
        found = self._as_doubles(operation, u)
        if operation == "log1p":
            logarithm = self("log", self("add", u, self.number(1.0)))
            found = _where((u.exponent > _ORDINARY) | (u.double() == -1), logarithm, found)
        if operation == "lambertw":
            large = self.number(scipy.special.wrightomega(_log(u)))
            found = _where(u.exponent > _ORDINARY, large, found)
        if operation == "expm1":
            found = _where(np.real(u.double()) > _ORDINARY * _LOG_2, _exp(u.double()), found)
        if operation in _SLOPES_AT_ZERO:
            tangent = _normalised(_SLOPES_AT_ZERO[operation] * u.mantissa, u.exponent)
            found = _where(u.exponent < -_ORDINARY, tangent, found)
        return found

    def _as_doubles(self, operation: str, *operands: Wide) -> Wide:
        doubles = [operand.double() for operand in operands]
        if operation == "polygamma":
            doubles[0] = doubles[0].flat[0]
        value = np.asarray(numeric_function(operation)(*doubles))
        is_infinite = np.isinf(value)
        found = self.number(np.where(is_infinite, 0.0, value))
        found = _where(is_infinite, Wide(np.sign(value), -found.exponent), found)
        if operation not in _BEYOND_DOUBLES or np.iscomplexobj(value):
            return found
        factor, logarithm = _BEYOND_DOUBLES[operation](*doubles)
        size = _exp(logarithm * _ROUNDED)
        is_beyond = (is_infinite | (value == 0)) & np.isfinite(logarithm * factor)
        is_beyond &= (factor != 0) & (np.abs(logarithm) > _ORDINARY * _LOG_2)
        return _where(is_beyond, _normalised(factor * size.mantissa, size.exponent), found)


def _shifted(mantissa: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    bits = np.fmax(np.fmin(exponent, 4.0 * _ORDINARY), -4.0 * _ORDINARY).astype(np.int32)
    if not np.iscomplexobj(mantissa):
        return np.ldexp(mantissa, bits)
    shifted = np.array(np.ldexp(mantissa.real, bits), complex)
    shifted.imag = np.ldexp(mantissa.imag, bits)
    return shifted


def _normalised(mantissa: np.ndarray, exponent: Numbers) -> Wide:
    if np.iscomplexobj(mantissa):
        bits = np.frexp(np.abs(mantissa))[1]
        mantissa = _shifted(mantissa, -bits)
    else:
        mantissa, bits = np.frexp(mantissa)
    return Wide(mantissa, np.where(mantissa == 0, -_LARGEST, exponent + bits))


def _where(mask: np.ndarray, chosen: Wide, other: Wide) -> Wide:
    return Wide(*(np.where(mask, a, b) for a, b in zip(chosen, other, strict=True)))


def _sum(u: Wide, v: Wide) -> tuple[np.ndarray, np.ndarray]:
    common = np.maximum(u.exponent, v.exponent)
    a, b = (_shifted(term.mantissa, term.exponent - common) for term in (u, v))
    return a + b, common


def _exp(u: np.ndarray) -> Wide:
    size = np.clip(np.real(u), -_LARGEST, _LARGEST)
    exponent = np.where(np.abs(size) < _ORDINARY * _LOG_2, 0.0, np.rint(size / _LOG_2))
    rest = np.where(np.abs(exponent) < 2.0**52, size - exponent * _LOG_2, 0 * size)
    return _normalised(np.exp(rest + 1j * np.imag(u) if np.iscomplexobj(u) else rest), exponent)


def _log(u: Wide) -> np.ndarray:
    beyond = np.log(u.mantissa) + u.exponent * _LOG_2
    return np.where(np.abs(u.exponent) < _ORDINARY, np.log(u.double()), beyond)


def _power(base: Wide, exponent: Numbers) -> Wide:
    size = np.abs(base.mantissa)
    power = _exp(exponent * _log(Wide(size, base.exponent)))
    return _normalised(power.mantissa * (base.mantissa / size) ** exponent, power.exponent)
