"""The read-only mapping in which results are given."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np
import sympy

from xlsmodel.errors import suggestion
from xlsmodel.symbolic.names import name_of


class Named(dict[Any, Any]):
    """A dict that cannot be changed, and that also takes sympy symbols as keys."""

    def __init__(self, values: Mapping[Any, Any]) -> None:
        super().__init__({name: frozen(value) for name, value in values.items()})

    def __missing__(self, key: Any) -> Any:
        name = name_of(key) if isinstance(key, str | sympy.Basic) else key
        if name not in self:
            raise KeyError(f"there is no {name!r} here. {suggestion(name, self)}")
        return self[name]

    def __contains__(self, key: Any) -> bool:
        return super().__contains__(name_of(key) if isinstance(key, sympy.Basic) else key)

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __reduce__(self) -> tuple[Any, ...]:
        return Named, (dict(self),)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("results cannot be changed. Make a copy with dict(...).")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse


def frozen(value: Any) -> Any:
    """A Python number for a single one, and a read-only view of an array."""
    if isinstance(value, list):
        return list(map(frozen, value))
    if not isinstance(value, np.ndarray | np.generic):
        return value
    if not value.ndim:
        return value.item()
    view = value.view()
    view.flags.writeable = False
    return view
