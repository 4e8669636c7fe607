"""The size of every constant and hidden state, from the demand that all terms matter alike.

In logarithms, a product is a sum, and terms that are added are equal. That is a linear problem, and
its answer follows the units of the data.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import lru_cache

import numpy as np
import sympy

from xlsmodel.continuous.field import Field
from xlsmodel.continuous.system import STEP, rise_of, value_of
from xlsmodel.symbolic.calls import Own, Where

# The weight of a tie between the argument of a function and one, beside that between two terms.
_WEAK = 0.3


class Balance:
    """``ties`` has a row for each relation among the logarithms of the symbols, and of e."""

    def __init__(self, field: Field) -> None:
        system = field.system
        names = (*system.unknowns, *system.inputs, STEP)
        self.symbols = [*field.symbols, *map(value_of, names)]
        self._forms = dict(zip(self.symbols, np.eye(len(self.symbols) + 1), strict=False))
        self._forms |= {rise_of(name): self._forms[value_of(name)] for name in system.states}
        self._zero, self._ties = np.zeros(len(self.symbols) + 1), list[np.ndarray]()
        self._signed, self._prefactors = set[sympy.Expr](), set[sympy.Expr]()
        for residual in system.residuals.values():
            self._size(residual)
        for name, value in system.initials.items():
            self._alike([value_of(name), value])
            if value_of(name) in self._signed:
                self._sign(value)
        self.ties = np.reshape(self._ties, (-1, len(self._zero)))
        self.keep_sign = np.array([symbol in self._signed for symbol in field.symbols], bool)
        self.is_prefactor = np.array([symbol in self._prefactors for symbol in field.symbols], bool)

    def _size(self, part: sympy.Expr) -> np.ndarray:
        if part in self._forms:
            return self._forms[part]
        if part.is_Number:
            return np.r_[self._zero[1:], np.log(abs(float(part)) or 1.0)]
        if isinstance(part, Own):
            return self._size(part.args[0])
        if part.is_Mul:
            if any(isinstance(each, sympy.exp) for each in part.args):
                self._prefactors |= {f.args[0] if isinstance(f, Own) else f for f in part.args}
            return np.sum([*map(self._size, part.args)], 0)
        if part.is_Add or isinstance(part, sympy.Abs | sympy.Max | sympy.Min | Where):
            return self._alike(part.args[isinstance(part, Where) :])
        if part.is_Pow or isinstance(part, sympy.log):
            base, exponent = part.args[0], part.exp if part.is_Pow else sympy.S.Half
            if not (exponent.is_Integer and exponent > 0):
                self._sign(base)
            if not exponent.is_Number:
                self._ties.append(_WEAK * self._size(exponent))
            return self._size(base) * part.is_Pow * (float(exponent) if exponent.is_Number else 1)
        self._ties += [_WEAK * self._size(each) for each in part.args]
        return self._zero

    def _sign(self, part: sympy.Expr) -> None:
        """Its factors must not pass through zero."""
        factors = (f for term in sympy.Add.make_args(part) for f in sympy.Mul.make_args(term))
        self._signed |= {f.args[0] if isinstance(f, Own) else f for f in factors}

    def _alike(self, terms: list[sympy.Expr]) -> np.ndarray:
        sizes = np.array([self._size(term) for term in terms if term != 0] or [self._zero])
        self._ties += [*(sizes - sizes.mean(0))]
        return np.asarray(sizes.mean(0))

    def sizes(self, known: Mapping[sympy.Symbol, float]) -> np.ndarray:
        """Those of the ``symbols``. That of a step is the time in which the states change."""
        given = np.array([*(known.get(symbol, np.nan) for symbol in self.symbols), math.e])
        is_known = np.isfinite(given) & (given != 0)
        logarithms = np.log(np.abs(np.where(is_known, given, 1.0)))
        logarithms[~is_known] = np.linalg.lstsq(self.ties[:, ~is_known], -self.ties @ logarithms)[0]
        return np.exp(logarithms[:-1])


balance_of = lru_cache(maxsize=64)(Balance)


def time_scale(times: np.ndarray, readings: np.ndarray) -> float:
    """How long it takes for half of the correlation within a series to go."""
    even = np.interp(
        np.linspace(times[0], times[-1], count := max(len(times), 64)), times, readings
    )
    spectrum = np.abs(np.fft.rfft(even - even.mean(), 2 * count)) ** 2
    covariances = np.fft.irfft(spectrum)[1:count]
    return float((1 + (covariances < covariances[0] / 2).argmax()) * np.ptp(times) / count)
