"""Functions of the parameters, from text, sympy or Python, and their derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, compress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import sympy

from xlsmodel.errors import ModelError, listed
from xlsmodel.estimation.task import Task
from xlsmodel.results.named import Named
from xlsmodel.symbolic.calculus import Formulas, substituted
from xlsmodel.symbolic.expressions import read_expression, written_out
from xlsmodel.symbolic.graph.derivatives import derivative
from xlsmodel.symbolic.graph.program import Program
from xlsmodel.symbolic.names import Shape
from xlsmodel.symbolic.spec import INDEX

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

# The step of a difference, in standard errors, and the shares of it to try where a function curves.
_STEP = 2.0**-5
_SHARES = 2.0 ** -np.arange(0, 57, 7)
# Where the errors are near rounding, a share of them would not move the parameters at all.
_LEAST_RELATIVE_STEP = 1e-7
# Two differences that agree to this share need no smaller step.
_AGREEMENT = 1e-3


class Quantity(NamedTuple):
    """A number or an array, as a function of the free parameters.

    ``effects(θ, moves)`` has its derivative along each column of ``moves``, on an axis in front.
    Each move is about a standard error long.
    """

    value: Callable[[np.ndarray], np.ndarray]
    effects: Callable[[np.ndarray, np.ndarray], np.ndarray]


class Unknowns(NamedTuple):
    """The numbers that a quantity is a function of: the free parameters, and some inner entries.

    ``parts`` names those of each such entry.
    """

    task: Task
    parts: Mapping[str, tuple[str, ...]] = {}

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.task.objective.problem.kernel.free, *chain(*self.parts.values()))

    def of(self, name: str) -> Sequence[str]:
        return self.parts.get(name) or self.task.pairing.of(name)


def inner_entries(task: Task, given: Any) -> list[str]:
    """Those that a quantity may read."""
    if not task.spec.groups.inner:
        return []
    if isinstance(given, list | tuple):
        return [*dict.fromkeys(chain.from_iterable(inner_entries(task, each) for each in given))]
    names: Iterable[str] = task.spec.reported
    if isinstance(given, str | sympy.Basic):
        lines = chain.from_iterable(each.flat for each in written_out(task.spec, given, ""))
        symbols = (
            s
            for line in lines
            for s in read_expression(task.spec, line, True).expression.free_symbols
        )
        names = (entry for s in symbols for entry in task.spec.families.get(s.name, ()))
    return sorted({*names}.difference(task.spec.parameters))


def read_quantity(unknowns: Unknowns, given: Any) -> Quantity:
    """A formula, a function of ``params``, or a list of either."""
    if isinstance(given, list | tuple):
        if not given:
            raise ModelError('the list of quantities is empty. Give some, such as ["a/b", "a*b"].')
        return _together([read_quantity(unknowns, each) for each in given], (len(given),))
    if callable(given) and not isinstance(given, sympy.Basic):
        function = _of_free(unknowns, given)
        return Quantity(function, lambda theta, moves: _differences(function, theta, moves))
    spec = unknowns.task.spec
    lines = written_out(spec, given, "the expression") if isinstance(given, str) else []
    if len(lines) == 1 and lines[0].ndim:
        return _together([_formula(unknowns, line) for line in lines[0].flat], lines[0].shape)
    return _formula(unknowns, given)


def real_parts(values: np.ndarray, axes: int) -> np.ndarray:
    """The last so many axes as one, with any imaginary parts after the real ones."""
    shape = np.shape(values)
    flat = np.reshape(values, (*shape[: len(shape) - axes], math.prod(shape[len(shape) - axes :])))
    return np.concatenate([flat.real, flat.imag], -1) if np.iscomplexobj(flat) else flat


def _together(parts: Sequence[Quantity], shape: Shape) -> Quantity:
    def value(theta: np.ndarray) -> np.ndarray:
        values = [part.value(theta) for part in parts]
        if len(shapes := {each.shape for each in values}) > 1:
            raise ModelError(
                f"quantities in a list need one shape, and these have {listed(sorted(shapes))}. "
                "Name the entries one by one."
            )
        return np.reshape(values, shape + values[0].shape)

    def effects(theta: np.ndarray, moves: np.ndarray) -> np.ndarray:
        found = np.stack([part.effects(theta, moves) for part in parts], 1)
        return found.reshape(len(found), *shape, *found.shape[2:])

    return Quantity(value, effects)


def _formula(unknowns: Unknowns, given: object) -> Quantity:
    """One for each entry, if it has the bare name of an indexed parameter."""
    spec = unknowns.task.spec
    written = read_expression(spec, given, has_bare_names=True)
    if written.slots or written.expression.has(INDEX):
        raise written.error(
            "a derived quantity holds parameters only, and no variable.",
            lambda term: term.has(INDEX, *(slot.symbol for slot in written.slots)),
            f"The parameters are {listed(spec.reported)}. For a variable, use predict.",
        )
    symbols = sorted(written.expression.free_symbols, key=str)
    places = {name: k for k, name in enumerate((*unknowns.names, *unknowns.task.problem.fixed))}
    # (entries, the real numbers of each)
    reads = np.array(
        [
            [places[p] for s in symbols for p in unknowns.of(each.get(s.name, s.name))]
            for each in written.each
        ],
        int,
    )
    counts = [len(unknowns.of(written.each[0].get(s.name, s.name))) for s in symbols]
    arguments = iter(parts := sympy.symbols(f"p:{sum(counts)}"))
    whole = {
        s: sum(unit * next(arguments) for unit in (1, sympy.I)[:n])
        for s, n in zip(symbols, counts, strict=True)
    }
    formulas = Formulas(parts)
    node = formulas.node(substituted(written.expression, whole))
    is_free = np.asarray((reads < len(unknowns.names)).any(0))
    try:
        gradient = [derivative(node, formulas.arguments[p]) for p in compress(parts, is_free)]
    except ModelError:
        raise written.error(
            "the quantity has no derivative in closed form.",
            None,
            "Give it as a function of params.",
        ) from None
    program, held = Program([node, *gradient]), [*unknowns.task.problem.fixed.values()]
    shape = (len(reads),) * bool(written.each[0])

    def evaluated(theta: np.ndarray) -> np.ndarray:
        found = program(*np.r_[theta, held][reads.T])
        return np.array([each * np.ones(len(reads)) for each in found])

    def effects(theta: np.ndarray, moves: np.ndarray) -> np.ndarray:
        steps = np.pad(moves, [(0, len(held)), (0, 0)])[reads[:, is_free]]
        return np.einsum("pe,epm->me", evaluated(theta)[1:], steps).reshape(moves.shape[1], *shape)

    return Quantity(lambda theta: evaluated(theta)[0].reshape(shape), effects)


def _of_free(
    unknowns: Unknowns, quantity: Callable[[Named[Any]], ArrayLike]
) -> Callable[[np.ndarray], np.ndarray]:
    task = unknowns.task

    def function(theta: np.ndarray) -> np.ndarray:
        values: dict[str, Any] = dict(zip(unknowns.names, theta, strict=True)) | {
            **task.problem.fixed
        }
        pairing = task.pairing._replace(parts={**task.pairing.parts, **unknowns.parts})
        found = quantity(Named(pairing.join(values, task.spec.reported)))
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
