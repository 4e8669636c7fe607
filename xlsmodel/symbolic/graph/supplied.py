"""A user's Python function as an operation of a graph."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from xlsmodel.arrays import Numbers
from xlsmodel.errors import ModelError
from xlsmodel.symbolic.graph.differences import Differences
from xlsmodel.symbolic.graph.opaque import Opaque

# The derivatives of one call are asked for one by one, in turn with those of the other calls.
_REMEMBERED = 4
# Two calls may differ by this share of the values, as those of an adaptive solver do.
_REPEATABLE = 1e-2
_CONTRACT = (
    "It is given 1-D arrays of one length, parameters too, and must return one number for each "
    "entry, or NaN where it has none."
)


class Supplied:
    """``name`` is for messages alone. ``number`` tells the functions of one model apart."""

    def __init__(self, name: str, number: int, function: Callable[..., object]) -> None:
        self.name, self.number, self.function = name, number, function
        self._recent: deque[Differences] = deque(maxlen=_REMEMBERED)
        self._tested: set[int] = set()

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
        value = self._called(*(flat := [*map(np.ravel, points)]))
        if len(self._tested) < len(flat) and value.size:
            self._require_entrywise(flat, value)
        value = value.reshape(points[0].shape)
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
        is_finite = reduce(np.logical_and, map(np.isfinite, points))
        if len(is_finite) and is_finite.all():
            return self._returned(*points)
        value = np.full(len(is_finite), np.nan, np.result_type(*points))
        if is_finite.any():
            value[is_finite] = self._returned(*(point[is_finite] for point in points))
        return value

    def _returned(self, *points: np.ndarray) -> np.ndarray:
        count, kind = len(points[0]), np.result_type(*points)
        try:
            returned = self.function(*(point.copy() for point in points))
            found = np.asanyarray(returned)
        except Exception as error:
            raise self._error(f"raised {type(error).__name__}: {error}") from error
        if found.dtype.kind not in "biufc":
            raise self._error(f"returned {type(returned).__name__}, which holds no numbers")
        if found.shape != (count,):
            raise self._error(f"returned shape {found.shape} for arguments of shape {(count,)}")
        if found.dtype.kind == "c" and kind.kind != "c":
            raise ModelError(
                f"the function {self.name} returned complex numbers for real arguments. Give its "
                "real and imaginary parts as two functions, or give it a complex argument."
            )
        return np.ma.filled(found.astype(kind), np.nan)

    def _require_entrywise(self, points: Sequence[np.ndarray], value: np.ndarray) -> None:
        """Once for each argument, when it first varies: each half in reverse must give the same."""
        is_valued = np.isfinite(value)
        varied = {
            k
            for k in range(len(points))
            if k not in self._tested and (points[k] != points[k][0]).any()
        }
        if not varied or is_valued.sum() < 2:
            return
        for half in np.array_split(np.flatnonzero(is_valued)[::-1], 2):
            again = self._probed(*(point[half] for point in points))
            if (abs(again - value[half]) > _REPEATABLE * abs(value[is_valued]).max()).any():
                raise self._error("gives an entry a value that depends on the others, or on chance")
        self._tested |= varied

    def _error(self, fault: str) -> ModelError:
        return ModelError(f"the function {self.name} {fault.rstrip('.')}. {_CONTRACT}")
