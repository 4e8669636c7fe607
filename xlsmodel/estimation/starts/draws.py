"""Random parameters that suit the data, read off the form of the equations.

Each equation is walked from the inside out. A factor within a function is drawn so that the
argument changes by about one across the data, a constant within a sum so that the sum changes
sign in or near them, and any other term so that it rivals its neighbours. The draws therefore
follow the units and origins of the data, whatever the model.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Literal

import numpy as np
import sympy
from sympy.codegen.cfunctions import expm1, log1p

from xlsmodel.arrays import Numbers
from xlsmodel.estimation.starts.projection import Excerpt
from xlsmodel.linalg import small
from xlsmodel.symbolic.calculus import Formulas
from xlsmodel.symbolic.calls import Call, Condition, Where, voigt
from xlsmodel.symbolic.graph.program import Program

# Where a term stands: in a sum, or in the argument of a function, of exp, or of a periodic one.
Place = Literal["sum", "function", "exponent", "wave"]
# What a term will be multiplied by, where that is known: (members or 1, draws or 1, rows or 1).
Carrier = np.ndarray | None

_PLACES: dict[type, Place] = {
    **dict.fromkeys([sympy.sin, sympy.cos, sympy.tan, sympy.cot, sympy.sec, sympy.csc], "wave"),
    **dict.fromkeys([sympy.Abs, sympy.conjugate, sympy.re, sympy.im, sympy.atan2], "sum"),
    **dict.fromkeys([sympy.log, sympy.sign, sympy.Heaviside], "sum"),
    log1p: "sum",
    **dict.fromkeys([sympy.exp, expm1], "exponent"),
}
# Waves are drawn evenly up to so many cycles, since the draws needed grow with them.
_MOST_CYCLES = 1000
# Each attempt reaches so many times as many. Gaps within this share of whole steps are a grid.
_FASTER, _OFF_GRID = 5, 0.02
# A wave that is known may be the second harmonic of the one in the equation, as in a square.
_FUNDAMENTALS = (1.0, 1.0, 0.5)
# The share of positive factors, in the first attempt and in later ones.
_POSITIVE, _POSITIVE_LATER = 0.65, 0.95
# The chance that each of some further rows has a say in the size of a factor.
_NARROWED = (0.7,) * 8
# A factor reaches from a tenth to twenty, and a width should reach no further than the data.
_NARROWER = 30
# Enough sets of random numbers for most models, which then draw none anew.
_KEPT_DRAWS = 64


class Draws:
    """``theta`` holds ``count`` draws: (members or 1, count, parameters).

    ``periods`` is 2π, in its own units, for a parameter that is an angle, and otherwise zero.
    ``terms`` lists the parameters that each term of the equations was the first to use, and
    ``cycles`` is the most that a wave may make across the data. ``has_faster_waves`` is set if the
    rows could tell of more.

    Each ``attempt`` after the first has other numbers, narrower features and faster waves.
    """

    def __init__(self, excerpt: Excerpt, given: np.ndarray, count: int, attempt: int = 0) -> None:
        self._uniforms, self._count, self._excerpt = _uniforms(count, attempt), count, excerpt
        self._attempt, self.has_faster_waves = attempt, False
        # Members share their draws until one depends on data in which they differ.
        self.theta = given[None, None].repeat(count, 1)
        self.periods = np.zeros(len(given))
        self.terms: list[list[int]] = []
        self.cycles = 0.0
        self._unset = set(np.flatnonzero(np.isnan(given)).tolist())
        self._linear = set(excerpt.linear)
        for rows in excerpt.equations:
            template, _, columns = rows.binding
            self._rows, self._root = rows, template.residual
            self._columns = dict(zip(template.parameters, columns, strict=True))
            self._draw(template.residual, None, "sum")
        self.theta[..., sorted(self._unset)] = 1.0

    def _open(self, node: sympy.Expr) -> list[int]:
        """The parameters in an expression that still need a value.

        Those that enter linearly are solved for, and need one only to give others their size.
        """
        if self._unset <= self._linear:
            return []
        columns = (self._columns.get(symbol) for symbol in _symbols(node))
        return [column for column in columns if column is not None and column in self._unset]

    def _value(self, node: sympy.Expr) -> np.ndarray:
        rows, theta = self._rows, self._excerpt.parameters(self.theta)
        arguments = rows.binding.arguments(rows.data, theta, rows.index)
        value = _function(rows.binding.template.arguments, node)(*arguments)[0]
        value = np.array(value, copy=None, ndmin=3) * 1.0
        if small.every(is_finite := np.isfinite(value)):
            return value
        # A row without a value, such as a zero dose in a logarithm, says nothing of sizes.
        typical = np.where(is_finite, value, 0.0).sum(-1) / is_finite.sum(-1)
        return np.where(is_finite, value, typical[..., None])

    def _set(self, symbol: sympy.Expr, values: np.ndarray) -> None:
        if values.ndim == 3 and len(values) > len(self.theta):
            self.theta = self.theta.repeat(len(values), 0)
        self.theta[..., self._columns[symbol], None] = np.where(abs(values) < 1e305, values, 1.0)
        self._unset.discard(self._columns[symbol])

    def _draw(self, node: sympy.Expr, carrier: Carrier, place: Place) -> None:
        """Set the open parameters of a node, so that it is about one once times ``carrier``."""
        if not self._open(node):
            return
        base, exponent = node.args if node.is_Pow else (node, sympy.S.One)
        if base.is_Symbol and exponent.is_number:
            self._set(base, _root(self._factor(base, carrier, place, exponent == 1), exponent))
        elif node.is_Add:
            self._draw_sum(node, carrier, place)
        elif node.is_Mul:
            self._draw_product(node, carrier, place)
        elif node.is_Pow:
            self._draw_power(base, exponent, carrier)
        elif isinstance(node, sympy.Min | sympy.Max):
            for other in node.args[1:]:
                self._draw(node.args[0] - other, None, "sum")
        elif isinstance(node, Where):
            for part in node.args:
                self._draw(part, carrier, place)
        elif isinstance(node, Condition):
            self._draw(node.args[0], None, "sum")
        elif isinstance(node, Call | voigt):
            self._draw_arguments(node)
        else:
            inside = _PLACES.get(node.func, "function")
            for argument in node.args:
                self._draw(argument, np.ones((1, 1, 1)), inside)

    def _draw_arguments(self, node: sympy.Expr) -> None:
        """One without data may be a place, a width or a rate along one with data, or a number."""
        samples = [part for part in node.args if not self._is_constant(part)]
        for part in samples:
            self._draw(part, np.ones((1, 1, 1)), "function")
        for part in node.args:
            carrier = np.ones((1, 1, 1))
            if samples and self._open(part):
                along, kind = self._value(samples[0]), self._uniform()
                if isinstance(node, voigt):
                    self._draw(part, _NARROWER / _typical(along), "sum")
                    continue
                if part.is_Symbol:
                    size = np.ptp(along.real, -1, keepdims=True) / _NARROWER
                    factor = self._factor(part, carrier, "function")
                    choices = self._some(along.real), factor * size, factor / _typical(along)
                    self._set(
                        part, np.select([kind < 0.25, kind < 0.5, kind < 0.75], choices, factor)
                    )
            self._draw(part, carrier, "function")

    def _draw_product(self, node: sympy.Expr, carrier: Carrier, place: Place) -> None:
        """Factors that have a size of their own come first, and the last makes up the rest."""
        *others, last = sorted(node.args, key=self._freedom)
        for factor in others:
            self._draw(factor, None, "sum")
        if carrier is not None and self._open(last):
            for factor in others:
                carrier = carrier * self._value(factor)
        self._draw(last, carrier, place)

    def _freedom(self, factor: sympy.Expr) -> int:
        if not self._open(factor):
            return 0
        base = factor.base if factor.is_Pow and factor.exp.is_number else factor
        if base.is_Add:
            return 3 if all(map(self._open, base.args)) else 2
        return 4 if base.is_Symbol else 1

    def _draw_power(self, base: sympy.Expr, exponent: sympy.Expr, carrier: Carrier) -> None:
        if exponent.is_number:
            self._draw(base, None if carrier is None else _root(np.abs(carrier), exponent), "sum")
            return
        real, imaginary = base.as_independent(sympy.I, as_Add=True)
        parts = [real, imaginary / sympy.I][: 1 + (imaginary != 0)]
        if not self._open(exponent) and all(p.is_Symbol and self._open(p) for p in parts):
            # It is the logarithm of the base that multiplies the exponent.
            rate = self._value(exponent)
            value = np.exp(self._factor(real, rate, "exponent") + 0j)
            if imaginary != 0:
                value = np.abs(value) ** 0.1 * np.exp(
                    1j * self._factor(real, 1j * rate, "exponent")
                )
            for part, values in zip(parts, (value.real, value.imag), strict=False):
                self._set(part, values)
            return
        self._draw(base, np.ones((1, 1, 1)), "sum")
        self._draw(exponent, np.log(np.abs(self._value(base))), "exponent")

    def _draw_sum(self, node: sympy.Expr, carrier: Carrier, place: Place) -> None:
        """Terms that hold data come first, so that constants can be placed among their values."""
        total: Carrier = None
        for term in sorted(node.args, key=lambda t: (bool(self._open(t)), self._is_constant(t))):
            if columns := self._open(term):
                if node is self._root:
                    self.terms.append(columns)
                is_angle = self._is_constant(term) and _is_wave(carrier, place)
                if total is None or is_angle or not self._locate(term, total):
                    if total is not None and (place == "sum" or carrier is None):
                        self._draw(term, 1 / _typical(total), place)
                    else:
                        self._draw(term, carrier, place)
            if not self._open(node):
                return
            total = self._value(term) if total is None else total + self._value(term)

    def _is_constant(self, term: sympy.Expr) -> bool:
        return all(symbol in self._columns for symbol in _symbols(term))

    def _locate(self, term: sympy.Expr, rest: np.ndarray) -> bool:
        """If the term is a power or the logarithm of a parameter, set it against the rest."""
        factors = sympy.Mul.make_args(term)
        power, *more = (factor for factor in factors if self._open(factor))
        symbol, exponent = power.args if power.is_Pow else (power, sympy.S.One)
        if is_logarithm := isinstance(power, sympy.log):
            symbol = power.args[0]
        is_simple = symbol.is_Symbol and exponent.is_number and not more
        if not (is_simple and self._is_constant(term) and rest.shape[-1] > 1):
            return False
        for factor in factors:
            rest = rest if factor is power else rest / self._value(factor)
        zeros, kind = -(rest.real if rest.real.any() else rest.imag), self._uniform()
        low, high = zeros.min(-1, keepdims=True), zeros.max(-1, keepdims=True)
        reach, inside = self._log_uniform(0.01, 10), self._some(zeros)
        choices = (
            inside + (high - low) * (self._uniform() - 0.5) / zeros.shape[-1],
            low - (high - low) * reach,
            high + (high - low) * reach,
        )
        chosen = np.select([kind < 0.6, kind < 0.7, kind < 0.8], choices, -inside * reach)
        self._set(symbol, np.exp(chosen) if is_logarithm else _root(chosen, exponent))
        return True

    def _factor(
        self, symbol: sympy.Expr, carrier: Carrier, place: Place, is_plain: bool = False
    ) -> np.ndarray:
        """Values whose product with the carrier suits its place."""
        sign = np.where(
            self._uniform() < (_POSITIVE_LATER if self._attempt else _POSITIVE), 1.0, -1.0
        )
        if carrier is None:
            return sign * self._log_uniform(0.1, 10)
        if _is_wave(carrier, place):
            times = carrier.imag if place == "exponent" else carrier.real
            span = np.ptp(times, -1, keepdims=True)
            if not span.any():
                period = 2 * np.pi / np.abs(carrier[..., :1])
                if is_plain and np.ptp(period) == 0:
                    self.periods[self._columns[symbol]] = period.flat[0]
                return period * (self._uniform() - 0.5)
            # At first up to the Nyquist frequency of the mean spacing.
            nyquist, has_replicates = _nyquist(times[:, :1])
            by_rows = max(self._rows.size - 1, 1) / 2
            most = np.where(has_replicates & (nyquist > 0), np.minimum(by_rows, nyquist), by_rows)
            limit = np.maximum(most, np.minimum(nyquist, _MOST_CYCLES))
            most = np.minimum(most * _FASTER**self._attempt, limit)
            self.has_faster_waves |= bool((1.01 * most < limit).any())
            even, known = np.minimum(most, _MOST_CYCLES), self._excerpt.cycles
            self.cycles = max(self.cycles, 1.0 if len(known) else even.max())
            is_even = self._uniform() < 0.75
            cycles = np.where(is_even, even * self._uniform(), self._log_uniform(0.1, most))
            if len(known):
                near = self._some(np.outer(known, _FUNDAMENTALS).reshape(1, 1, -1))
                cycles = np.where(is_even, near + (self._uniform() - 0.5) / 2, cycles)
            backwards = (place == "exponent") & (self._uniform() < 0.5)
            return np.where(backwards, -2 * np.pi, 2 * np.pi) * cycles / span
        size = np.abs(self._some(carrier))
        if place != "sum":
            change = np.abs(self._some(carrier) - self._some(carrier))
            size = np.where((change > 0) & (self._uniform() < 0.7), change, size)
        if self._attempt:  # the least of several rows makes a feature that covers few of them
            for share in _NARROWED:
                other = np.abs(self._some(carrier))
                size = np.where(
                    (other > 0) & (other < size) & (self._uniform() < share), other, size
                )
        return sign * self._log_uniform(0.1, 20) / np.where(size > 0, size, _typical(carrier))

    def _uniform(self) -> np.ndarray:
        """Numbers from 0 to 1, one in each of ``count`` equal intervals, in a random order."""
        return next(self._uniforms)

    def _log_uniform(self, low: float, high: Numbers) -> np.ndarray:
        return low * (high / low) ** self._uniform()

    def _some(self, values: np.ndarray) -> np.ndarray:
        """For each candidate, the value in one row."""
        rows = (self._uniform() * values.shape[-1]).astype(int)
        return values[:, np.arange(self._count)[:, None] % values.shape[1], rows]


def _nyquist(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each member, the cycles that its times can tell apart, and whether any time repeats.

    Off a grid there is no limit.
    """
    gaps = np.diff(np.sort(times))
    steps = gaps / np.where(gaps > 0, gaps, np.inf).min(-1, keepdims=True, initial=np.inf)
    is_grid = (np.abs(steps - np.round(steps)) < _OFF_GRID).all(-1, keepdims=True)
    cycles = np.where(is_grid, steps.sum(-1, keepdims=True) / 2, np.inf)
    return cycles, (gaps == 0).any(-1, keepdims=True)


def _uniforms(count: int, attempt: int) -> Iterator[np.ndarray]:
    """The same sequence for every fit. Most take few, and those are drawn once."""
    yield from () if attempt else _first_uniforms(count)
    random = np.random.default_rng(1 + attempt)
    while True:
        yield (random.permutation(count)[:, None] + 0.5) / count


@lru_cache(maxsize=32)
def _first_uniforms(count: int) -> list[np.ndarray]:
    random = np.random.default_rng(0)
    return [(random.permutation(count)[:, None] + 0.5) / count for _ in range(_KEPT_DRAWS)]


def _is_wave(carrier: Carrier, place: Place) -> bool:
    if carrier is None:
        return False
    return place == "wave" or (place == "exponent" and not carrier.real.any())


def _typical(values: np.ndarray) -> np.ndarray:
    return np.abs(values).mean(-1, keepdims=True)


def _root(values: np.ndarray, exponent: sympy.Expr) -> np.ndarray:
    """The inverse of a power, and positive unless the power is odd."""
    size = np.abs(values) ** _reciprocal(exponent)
    return size * np.sign(values) if exponent.is_odd else size


@lru_cache(maxsize=256)
def _reciprocal(exponent: sympy.Expr) -> float:
    return (-1 if exponent.is_negative else 1) / abs(complex(exponent))


@lru_cache(maxsize=4096)
def _symbols(node: sympy.Expr) -> tuple[sympy.Symbol, ...]:
    return tuple(sorted(node.free_symbols, key=str))


@lru_cache(maxsize=4096)
def _function(symbols: tuple[sympy.Symbol, ...], node: sympy.Expr) -> Callable[..., list[Numbers]]:
    if node.is_Symbol:
        position = symbols.index(node)
        return lambda *values: [values[position]]
    return Program([Formulas(symbols).node(node)])
