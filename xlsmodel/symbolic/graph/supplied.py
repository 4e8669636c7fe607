"""A user's Python function as an operation of a graph."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial

import numpy as np

from xlsmodel.arrays import Numbers
from xlsmodel.errors import ModelError
from xlsmodel.symbolic.graph.differences import Differences
from xlsmodel.symbolic.graph.opaque import Opaque

# The derivatives of one call are asked for one by one, in turn with those of the other calls.
_REMEMBERED = 4
_CONTRACT = (
    "It is given 1-D arrays of one length, parameters too, and must return one number for each "
    "entry, or NaN where it has none."
)


class Supplied:
    """``name`` is for messages alone. ``number`` tells the functions of one model apart."""

    def __init__(self, name: str, number: int, function: Callable[..., object]) -> None:
        self.name, self.number, self.function = name, number, function
        self._recent: deque[Differences] = deque(maxlen=_REMEMBERED)

    def __reduce__(self) -> tuple[object, ...]:
        return Supplied, (self.name, self.number, self.function)

    def operation(self, places: tuple[int, ...] = ()) -> Opaque:
        """The function, or its derivative in the arguments at these places."""
        return Opaque(
            "_".join(map(str, ("supplied", self.number, *places))),
            partial(self._evaluate, places),
            lambda operands, place: self.operation(tuple(sorted((*places, place)))).of(operands),
        )

    @np.errstate(all="ignore")
    def _evaluate(self, places: tuple[int, ...], *operands: Numbers) -> Numbers:
        points = np.broadcast_arrays(
            *(np.asarray(each, complex if np.iscomplexobj(each) else float) for each in operands)
        )
        value = self._called(*map(np.ravel, points)).reshape(points[0].shape)
        if not (places and value.size):
            return value[()]
        # The value is compared as well, since a function may have been changed since.
        known = next((each for each in [*self._recent] if each.is_at(points, value)), None)
        if known is None:
            self._recent.appendleft(known := Differences(self._probed, points, value))
        return known.derivative(places)[()]

    def _probed(self, *points: np.ndarray) -> np.ndarray:
        """A step that the function refuses is only too long."""
        try:
            return self._called(*points)
        except ModelError:
            return np.full(len(points[0]), np.nan, np.result_type(*points))

    def _called(self, *points: np.ndarray) -> np.ndarray:
        """The function sees only finite numbers, in copies that it may overwrite."""
        is_finite = np.logical_and.reduce([np.isfinite(point) for point in points])
        value = np.full(len(is_finite), np.nan, np.result_type(*points))
        if not (count := int(is_finite.sum())):
            return value
        try:
            returned = self.function(*(point[is_finite] for point in points))
            found = np.asanyarray(returned)
        except Exception as error:
            raise self._error(f"raised {type(error).__name__}: {error}") from error
        if found.dtype.kind not in "biufc":
            raise self._error(f"returned {type(returned).__name__}, which holds no numbers")
        if found.shape != (count,):
            raise self._error(f"returned shape {found.shape} for arguments of shape {(count,)}")
        if found.dtype.kind == "c" and value.dtype.kind != "c":
            raise ModelError(
                f"the function {self.name} returned complex numbers for real arguments. Give its "
                "real and imaginary parts as two functions, or give it a complex argument."
            )
        value[is_finite] = np.ma.filled(found.astype(value.dtype, copy=False), np.nan)
        return value

    def _error(self, fault: str) -> ModelError:
        return ModelError(f"the function {self.name} {fault.rstrip('.')}. {_CONTRACT}")
