"""A loss from its formula."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import sympy

from xlsmodel.arrays import Numbers
from xlsmodel.errors import ModelError, listed
from xlsmodel.problem.costs import Cost, Huber
from xlsmodel.symbolic.calculus import Formulas
from xlsmodel.symbolic.graph.derivatives import derivative
from xlsmodel.symbolic.graph.program import Program
from xlsmodel.symbolic.text.reader import Reader, Scope
from xlsmodel.symbolic.text.syntax import Source
from xlsmodel.symbolic.text.transcribe import lines_of

# The errors at which a formula is examined, evenly spaced in their logarithm.
_SIZES = np.geomspace(1e-6, 100, 4001)
# The parts of a row's variance for which the means of a loss are tabulated.
_SHARES = np.linspace(0.01, 1, 100)
_ROUNDING = 1e-9
# A jump in the slope hides curvature from the standard errors, unless it is under this share.
_SMALL_JUMP = 1e-4
# The least pull and curvature, beside those of e²: an error that counts for nothing has no weight.
_FAINT = 1e-7
# Unless e·ψ rises to this, a law's tails are too heavy for its scale to be worth estimating.
_LIGHT_ENOUGH = 1.5
# Corrections of bias take the level for the sigma of normal errors. A law's scale serves only if
# such errors give e·ψ a mean this near to one.
_NEAR_NORMAL = 0.25
# What measures the level where the loss cannot. It clips little, and bounds any outlier's effect.
_YARDSTICK = Huber(2.0)


class _Shape(NamedTuple):
    """The programs for the loss and its two derivatives, and what follows from them."""

    programs: tuple[Program, ...]
    at_zero: float
    factor: float
    is_convex: bool
    is_law: bool
    greatest_weight: float
    level_variance: float
    mean_slope: float
    mean_cost: float


@dataclass(frozen=True)
class Loss(Cost):
    """Any smooth loss, as a formula in the standardised error ``e``: ``"log(1 + e**2)"``.

    It must be even, and never fall as the error grows. Its value at zero is taken off, and unless
    it is −2 log of a nearly normal density, it is scaled to start as e² does. Text is parsed and
    never evaluated; a sympy expression serves too.
    """

    formula: str | sympy.Expr

    obstacle = "has no form that cvxpy knows"

    def __post_init__(self) -> None:
        lines = lines_of(self.formula)
        if len(lines) != 1:
            raise ModelError(f"a loss is one formula, such as 'log(1 + e**2)', not {len(lines)}.")
        object.__setattr__(self, "formula", lines[0])
        _examined(lines[0])

    def __repr__(self) -> str:
        return f"Loss({self.formula!r})"

    @property
    def _shape(self) -> _Shape:
        return _examined(self.formula)

    def __call__(self, errors: np.ndarray) -> np.ndarray:
        return self._shape.factor * (
            _evaluated(self._shape.programs[0], errors) - self._shape.at_zero
        )

    def gradient(self, errors: np.ndarray) -> np.ndarray:
        sizes = np.abs(errors)
        pull = self._shape.factor * _evaluated(self._shape.programs[1], sizes) / 2
        return np.copysign(np.maximum(pull, _FAINT * np.minimum(sizes, 1)), errors)

    def curvature(self, errors: np.ndarray) -> np.ndarray:
        return self._shape.factor * _evaluated(self._shape.programs[2], errors) / 2

    def safe_curvature(self, errors: np.ndarray, damping: np.ndarray) -> np.ndarray:
        return np.fmax(super().safe_curvature(errors, damping), _FAINT)

    def discounts(self, errors: np.ndarray) -> np.ndarray:
        weight = self._shape.greatest_weight / 4
        return (np.abs(self.gradient(errors)) < weight * np.abs(errors)) & (weight < np.inf)

    def level_weight(self, errors: np.ndarray) -> np.ndarray:
        sizes = np.maximum(np.abs(errors), _SIZES[0])
        if self._shape.is_law:
            return sizes / self.gradient(sizes)
        return np.square(_YARDSTICK.gradient(sizes) / self.gradient(sizes))

    def kept_share(self, variance: np.ndarray) -> Numbers:
        return 1.0 if self._shape.is_law else np.interp(variance, _SHARES, _kept(self)[0])

    def own_share(self, variance: np.ndarray) -> Numbers:
        return 1.0 if self._shape.is_law else np.interp(variance, _SHARES, _kept(self)[1])

    @property
    def level_variance(self) -> float:
        return self._shape.level_variance

    @property
    def mean_slope(self) -> float:
        return self._shape.mean_slope

    @property
    def mean_cost(self) -> float:
        return self._shape.mean_cost

    @property
    def is_convex(self) -> bool:
        return self._shape.is_convex

    @property
    def is_law(self) -> bool:
        return self._shape.is_law


@lru_cache(maxsize=64)
def _kept(loss: Loss) -> np.ndarray:
    """The means of ψ² and of the yardstick's, over each share, in a row whose misfit is normal."""
    from scipy.special import erfc

    shares, pull = _SHARES[:, None], loss.gradient(_SIZES)
    # The misfit at which the loss's own error reaches each size, the rest being under squares.
    misfits = np.maximum.accumulate(shares * _SIZES + (1 - shares) * pull, axis=1)
    beyond = erfc(misfits / np.sqrt(2 * shares))
    rises = np.diff(np.square([pull, _YARDSTICK.gradient(_SIZES)]))
    return np.asarray(rises @ (beyond[:, 1:] + beyond[:, :-1]).T / 2 / _SHARES)


def _evaluated(program: Program, errors: np.ndarray) -> np.ndarray:
    return np.asarray(program(errors)[0] + np.zeros_like(errors))


def _programs(text: str) -> tuple[Program, ...]:
    source = Source(text, "the loss")
    reader = Reader(source, Scope({"e"}))
    expression = reader.read(source.tree)
    if others := sorted({*(slot.variable for slot in reader.slots), *reader.parameters} - {"e"}):
        advice = "Write the error as e, and numbers for all else."
        raise source.error(f"uses {listed(others)}", None, advice)
    symbol = sympy.Symbol("e")
    formulas = Formulas([symbol])
    value = formulas.node(expression)
    slope = derivative(value, formulas.arguments[symbol])
    curvature = derivative(slope, formulas.arguments[symbol])
    return Program([value]), Program([slope], value), Program([curvature], value)


@lru_cache(maxsize=64)
@np.errstate(all="ignore")
def _examined(text: str) -> _Shape:
    """An estimated level is the scale of the law exp(−loss/2), if that is nearly normal."""
    programs, errors = _programs(text), np.r_[0.0, _SIZES]
    value, slope, curvature = (_evaluated(program, errors) for program in programs)
    mirrored = _evaluated(programs[0], -errors)
    if fault := _fault(value, mirrored, slope, curvature):
        raise ModelError(f"the loss {text} {fault}")
    at_zero, pull = float(value[0]), slope[1:] / 2
    work, weights = _SIZES * pull, pull / _SIZES
    normal = _chances(_SIZES**2)
    is_near_normal = abs(normal @ work - 1) < _NEAR_NORMAL
    is_law = bool(is_near_normal and _never_falls(work) and work[-1] > _LIGHT_ENOUGH)
    chances = _chances(value[1:] - at_zero) if is_law else normal
    squares = work if is_law else _YARDSTICK.gradient(_SIZES) ** 2
    # Beside other errors, a multiple of a loss would act as a wrong sigma, and bias the fit.
    factor = 1.0 if is_law else 1 / max(curvature[0] / 2, normal @ work)
    return _Shape(
        programs,
        at_zero,
        float(factor),
        _never_falls(pull),
        is_law,
        float(factor * weights[0]) if _never_falls(-weights) else np.inf,
        float(chances @ (squares - chances @ squares) ** 2 / 2),
        1.0 if is_law else float(factor * normal @ work),
        float(factor * normal @ (value[1:] - at_zero)),
    )


def _chances(losses: np.ndarray) -> np.ndarray:
    """Of each of the sizes, under the law exp(−loss/2)."""
    weights = _SIZES * np.exp(-losses / 2)
    return np.asarray(weights / weights.sum())


def _never_falls(values: np.ndarray) -> bool:
    return bool((np.diff(values) >= -_ROUNDING * np.abs(values).max()).all())


def _fault(
    value: np.ndarray, mirrored: np.ndarray, slope: np.ndarray, curvature: np.ndarray
) -> str | None:
    """What makes a formula no loss, from its values at zero and then at the sizes."""
    if np.iscomplexobj(value) or not np.isfinite([value, mirrored]).all():
        return f"must have a finite, real value for every error up to {_SIZES[-1]:g}."
    if not np.allclose(value, mirrored, rtol=_ROUNDING, atol=_ROUNDING):
        return "is not even: an error and its negative must cost the same."
    if not value.max() > value[0] or value.min() < value[0] - _ROUNDING:
        return "is not least at zero, where there is no error."
    if (slope < -_ROUNDING).any():
        return "falls somewhere as the error grows."
    # A corner or a cusp has a slope that its curvature does not account for.
    is_round = abs(slope[1] / _SIZES[0] - curvature[0]) <= 1e-2 * (1 + abs(curvature[0]))
    if not (is_round and np.isfinite([slope, curvature]).all()):
        return "is not smooth: it needs two derivatives at zero too. For abs(e), use xm.L1()."
    explained = 2 * np.diff(_SIZES) * np.maximum(abs(curvature[1:-1]), abs(curvature[2:]))
    if (is_corner := abs(np.diff(slope[1:])) > explained + _SMALL_JUMP * slope.max()).any():
        return (
            f"is not smooth: its slope jumps where the error is {_SIZES[is_corner.argmax()]:.2g}."
        )
    return None
