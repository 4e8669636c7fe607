"""Quantities that follow from the parameters, with their uncertainty."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy

from xlsmodel.errors import ModelError, listed
from xlsmodel.linalg import small
from xlsmodel.results.estimates import Estimates
from xlsmodel.results.named import Named, frozen, stacked
from xlsmodel.results.reports.notation import formatted
from xlsmodel.results.unpack import by_parameter
from xlsmodel.symbolic.calculus import Formulas, substituted
from xlsmodel.symbolic.expressions import read_expression, written_out
from xlsmodel.symbolic.graph.derivatives import derivative
from xlsmodel.symbolic.graph.program import Program
from xlsmodel.symbolic.spec import INDEX

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

# The step of a difference, in standard errors, and the shares of it to try where a function curves.
_STEP = 2.0**-5
_SHARES = (1.0, 2.0**-7, 2.0**-14)
# Where the errors are near rounding, a share of them would not move the parameters at all.
_LEAST_RELATIVE_STEP = 1e-7
# Two differences that agree to this share need no smaller step.
_AGREEMENT = 1e-3
# A relative and an absolute move, enough to show whether a function reads a parameter.
_NUDGE, _LEAST_NUDGE = 1e-3, 1e-9


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """A number or an array, or a list of arrays for several records, and its standard error.

    ``spread`` holds the standard errors of the real and imaginary parts as one complex number.
    ``dof`` is their degrees of freedom, or None if the noise levels were given.
    """

    value: Any
    spread: Any
    dof: int | None

    def __post_init__(self) -> None:
        for name, field in vars(self).items():
            object.__setattr__(self, name, frozen(field))

    @property
    def stderr(self) -> Any:
        """The standard error; for a complex value, the root of its mean squared distance."""
        return each(np.abs, self.spread)

    def conf_int(self, level: float = 0.95) -> tuple[Any, Any]:
        """(low, high), by Student's t if a level was estimated. Complex parts go separately."""
        return self._interval(level, self.spread)

    def _interval(self, level: float, errors: np.ndarray | list[np.ndarray]) -> tuple[Any, Any]:
        reach = quantile_at(self.dof, level)
        low = each(lambda value, error: value - reach * error, self.value, errors)
        return low, each(lambda value, error: value + reach * error, self.value, errors)

    def __format__(self, specification: str) -> str:
        """The value and its error: ``.3f`` as for a float, or ``.2u`` to two digits of the error.

        After that, ``S`` gives ``1.234(56)``, ``L`` LaTeX and ``P`` the sign ±.
        """
        return formatted(self.value, self.stderr, specification) if specification else str(self)

    def __repr__(self) -> str:
        name = type(self).__name__
        if isinstance(self.value, list):
            return f"<{name} for {len(self.value)} records>"
        value, stderr = (
            np.array2string(np.asarray(numbers), threshold=8, formatter={"all": form.format})
            for numbers, form in ((self.value, "{:.6g}"), (self.stderr, "{:.2g}"))
        )
        return f"<{name} {value} +/- {stderr}>"


def each(function: Callable[..., object], *values: Any) -> Any:
    """A function of arrays, applied record by record where they are lists."""
    if isinstance(values[0], list):
        return frozen(list(map(function, *values)))
    return frozen(function(*values))


def quantile(fit: Estimates, level: float) -> float:
    """The half-width of an interval, in standard errors: Student's t if a level was estimated."""
    return quantile_at(degrees(fit), level)


def degrees(fit: Estimates) -> int | None:
    """The degrees of freedom of the standard errors, or None if the noise levels were given."""
    return fit.dof if fit.task.objective.problem.noise.levels else None


def quantile_at(dof: int | None, level: float) -> float:
    """The same for given degrees of freedom."""
    from scipy.special import ndtri, stdtrit

    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise ModelError(f"level must lie between 0 and 1, such as 0.95, and not be {level!r}.")
    tail = (1 - float(level)) / 2
    return -float(ndtri(tail) if dof is None else stdtrit(dof, tail))


def derived(fit: Estimates, quantity: object) -> Estimate:
    """Propagate the covariance to first order, along its root so that no digits cancel."""
    if isinstance(quantity, str):
        lines = written_out(fit.task.spec, quantity, "the expression")
        if len(lines) == 1 and lines[0].ndim:
            return stacked([derived(fit, line) for line in lines[0].flat], lines[0].shape)
    count = fit.task.objective.plan.count
    theta, root = fit.run.phi[0, :count], fit.uncertainty.root
    # A parameter on a bound has no standard error, and nor has anything that depends on it.
    resting = np.eye(count)[fit.uncertainty.unreliable[0, :count]]
    if callable(quantity) and not isinstance(quantity, sympy.Basic):
        function = _of_free(fit, quantity)
        value = function(theta)
        effects = _differences(function, theta, root)
        nudges = resting * (_NUDGE * np.abs(theta) + _LEAST_NUDGE)
        is_lost = sum(function(theta + nudge) != value for nudge in nudges)
    else:
        value, gradient = _with_gradient(fit, quantity)
        effects, is_lost = gradient @ root, (resting @ gradient).any()
    if not np.isfinite(value).any():
        raise ModelError(f"the quantity has no finite value at the estimate, {dict(fit.params)}.")
    errors = small.norm(effects.real, 0)
    if np.iscomplexobj(value):
        errors = errors + 1j * small.norm(effects.imag, 0)
    return Estimate(value, np.where(is_lost, np.nan, errors), degrees(fit))


def _with_gradient(fit: Estimates, quantity: object) -> tuple[np.ndarray, np.ndarray]:
    """The value of text or sympy, and its derivatives in the free parameters."""
    task = fit.task
    written = read_expression(task.spec, quantity)
    if written.slots or written.expression.has(INDEX):
        raise written.error(
            "a derived quantity holds parameters only, and no variable.",
            lambda term: term.has(INDEX, *(slot.symbol for slot in written.slots)),
            f"The parameters are {listed(task.spec.parameters)}. For a variable, use predict.",
        )
    values = task.pairing.split(fit.params)
    symbols = {name: sympy.Symbol(f"p{k}") for k, name in enumerate(values)}
    whole = {}
    for name in task.spec.parameters:
        real, *imaginary = (symbols[part] for part in task.pairing.of(name))
        whole[sympy.Symbol(name)] = real + sympy.I * sum(imaginary)
    formulas = Formulas(symbols.values())
    node = formulas.node(substituted(written.expression, whole))
    free = [formulas.arguments[symbols[name]] for name in task.objective.problem.kernel.free]
    try:
        gradient = [derivative(node, argument) for argument in free]
    except ModelError:
        raise written.error(
            "the quantity has no derivative in closed form.",
            None,
            "Give it as a function of params.",
        ) from None
    value, *row = Program([node, *gradient])(*map(np.float64, values.values()))
    return np.asarray(value) * 1.0, np.array(row) * 1.0


def _of_free(
    fit: Estimates, quantity: Callable[[Named[complex]], ArrayLike]
) -> Callable[[np.ndarray], np.ndarray]:
    def function(theta: np.ndarray) -> np.ndarray:
        found = quantity(Named(by_parameter(fit.task, theta, fit.task.problem.fixed)))
        try:
            return np.asarray(found).astype(
                complex if np.iscomplexobj(found) else float, casting="same_kind"
            )
        except (TypeError, ValueError):
            raise ModelError(
                f"the function must return a number or an array, not {found!r}."
            ) from None

    return function


def _differences(
    function: Callable[[np.ndarray], np.ndarray], theta: np.ndarray, root: np.ndarray
) -> np.ndarray:
    """The derivatives along the columns of the root, by central differences of fourth order.

    Each entry takes the step at which its two differences of second order agree best.
    """
    value = function(theta)
    best, doubt = np.full((root.shape[1], *value.shape), np.nan), np.full(value.shape, np.inf)
    least = _LEAST_RELATIVE_STEP / np.max(
        np.abs(root.T / theta), 1, where=root.T != 0, initial=1e-30
    )

    def central(steps: np.ndarray) -> np.ndarray:
        moves = zip(steps, (steps * root).T, strict=True)
        quotients = [
            (function(theta + move) - function(theta - move)) / (2 * h) for h, move in moves
        ]
        return np.reshape(quotients, best.shape)

    for share in _SHARES if np.isfinite(root).all() else ():
        steps = share * np.maximum(_STEP, least)
        try:
            near, far = central(steps), central(2 * steps)
        except (ArithmeticError, ValueError):  # the function's own way of leaving its domain
            continue
        gap = np.linalg.norm(far - near, axis=0) / (np.linalg.norm(near, axis=0) + 1e-300)
        is_better = (gap < doubt) & (near.any(0) | np.isinf(doubt))
        best = np.where(is_better, near + (near - far) / 3, best)
        if ((doubt := np.where(is_better, gap, doubt)) < _AGREEMENT).all():
            break
    return best
