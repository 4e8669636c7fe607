"""A complex model, as a real one of twice the size."""

from collections import ChainMap
from typing import Any

import numpy as np

from xlsmodel.export.parts.given import PARTS, REAL_COLUMNS, column, following


def estimate(data: Any, start: Any = None) -> dict[str, Any]:
    """The same with complex columns and parameters. "cov" is that of the real PARAMETERS."""
    table = {
        key: np.real(factor * column(data, name, type(factor)))
        for key, (name, factor) in REAL_COLUMNS.items()
    }
    first: dict[str, float] = {}
    for name, value in (start or {}).items():
        first |= zip(PARTS.get(name, [name]), (np.real(value), np.imag(value)), strict=False)
    result = following(ChainMap(table, data), first)
    for key, join in (("params", complex), ("stderr", np.hypot)):
        found = {name: [result[key][part] for part in parts] for name, parts in PARTS.items()}
        result[key] = {name: join(*x) if len(x) == 2 else x[0] for name, x in found.items()}
    return result
