"""An attribute that is worked out on first use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar

Owner = TypeVar("Owner")
Value = TypeVar("Value")


class cached(Generic[Owner, Value]):
    """``functools.cached_property`` without the lock that it takes before Python 3.12.

    That lock is shared by all instances, so threads would fit one at a time, and taking it is a
    tenth of the cost of a small fit.
    """

    def __init__(self, function: Callable[[Owner], Value]) -> None:
        self._function, self._name = function, function.__name__
        self.__doc__ = function.__doc__

    def __get__(self, instance: Owner, _: type | None = None) -> Value:
        if instance is None:
            return self
        value = instance.__dict__[self._name] = self._function(instance)
        return value
