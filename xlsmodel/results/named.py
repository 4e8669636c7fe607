"""The read-only mapping in which results are given."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from itertools import product
from typing import Any, NoReturn, TypeVar

import numpy as np
import sympy

from xlsmodel.errors import suggestion
from xlsmodel.problem.input.vectors import stacked_arrays
from xlsmodel.symbolic.names import Family, Shape, family, labelled_family, name_of

Value = TypeVar("Value")

# The fields of an estimate that all the entries of an array share.
_COMMON = ("dof", "times", "backdrop")


class Named(dict[Any, Value]):
    """A dict that cannot be changed, and that also takes sympy symbols as keys.

    Its values are typed ``Any`` where the data decide their form: real or complex, a number or an
    array, one record or a list. A union would make every caller test for what it already knows.
    ``aliases`` are the names of equations, which serve in place of their numbers, in pairs too.
    The bare name of an indexed one gives its entries together, along the last axes.
    """

    aliases: Mapping[str, int] = {}

    def __init__(
        self, values: Mapping[Any, Value], aliases: Mapping[str, int] | None = None
    ) -> None:
        dict.__init__(self, zip(values, map(frozen, values.values()), strict=True))
        if aliases:
            self.aliases = aliases

    def __missing__(self, key: object) -> Value:
        if (stored := self._stored(key)) is None and (whole := self._family(key)):
            return stacked([self[name] for name in whole.names], whole.shape)
        if stored is None:
            name = name_of(key) if isinstance(key, str | sympy.Basic) else key
            raise KeyError(
                f"there is no {name!r} here. {suggestion(name, [*self._names(), *self])}"
            )
        return self[stored]

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or self._stored(key) is not None or bool(self._family(key))

    def _family(self, key: object) -> Family | None:
        if not isinstance(key, str | sympy.Basic):
            return None
        name = name_of(key)
        return family(name, self) or family(name, self._names()) or labelled_family(name, self)

    def _stored(self, key: object) -> Hashable | None:
        """The key under which this one is kept, if it is."""
        spellings = (
            product(*map(self._spellings, key)) if isinstance(key, tuple) else self._spellings(key)
        )
        return next(filter(super().__contains__, spellings), None)

    def _spellings(self, key: object) -> list[Hashable]:
        if not isinstance(key, str | sympy.Basic):
            return [key]
        name = name_of(key)
        return [name, *([self.aliases[name]] if name in self.aliases else [])]

    def _names(self) -> list[str]:
        return [name for name, number in self.aliases.items() if dict.__contains__(self, number)]

    def get(self, key: object, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (dict(self), self.aliases)

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("results cannot be changed. Make a copy with dict(...).")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse


def stacked(entries: Sequence[Any], shape: Shape) -> Any:
    """One result of the same kind from those of an array's entries: records, intervals and all."""
    first = entries[0]
    if lists := [each for each in entries if isinstance(each, list | tuple)]:
        # A sigma that is the same in every record is given once.
        spread = (
            each if isinstance(each, list | tuple) else [each] * len(lists[0]) for each in entries
        )
        return type(lists[0])(stacked(each, shape) for each in zip(*spread, strict=True))
    if is_dataclass(first) and all(type(each) is type(first) for each in entries):
        names = [field.name for field in fields(first) if field.name not in _COMMON]
        parts = {name: stacked([getattr(each, name) for each in entries], shape) for name in names}
        return replace(entries[0], **parts)
    return frozen(stacked_arrays(entries, shape))


def frozen(value: object) -> Any:
    """A Python number for a single one, and a read-only view of an array."""
    if isinstance(value, float):  # numpy's too, and far faster than item()
        return float(value)
    if isinstance(value, list):
        return list(map(frozen, value))
    if not isinstance(value, (np.ndarray, np.generic)):
        return value
    if not value.ndim:
        return value.item()
    view = value.view()
    view.flags.writeable = False
    return view
