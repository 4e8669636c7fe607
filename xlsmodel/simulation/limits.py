"""Simulated readings as an instrument with limits would report them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from xlsmodel.errors import DataError, ModelError
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.input.aliases import spelt_out
from xlsmodel.problem.input.tables import Table
from xlsmodel.problem.layout import Layout
from xlsmodel.problem.limits import SIDES
from xlsmodel.problem.options import Options
from xlsmodel.problem.sample_noise import per_sample
from xlsmodel.problem.samples import by_name, items_of
from xlsmodel.symbolic.spec import Spec


def with_limits(options: Options, limits: object) -> Options:
    """In a simulation, ``below`` and ``above`` hold the limits themselves."""
    sides: dict[str, dict[object, object]] = {word: {} for word in SIDES}
    for name, pair in items_of(limits, "limits", '{"y": (0.5, None)}'):
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise ModelError(f"limits[{name!r}] must be (low, high), with None for an open side.")
        for (word, side), end in zip(SIDES.items(), pair, strict=True):
            if not (end is None or (isinstance(end, float) and end == side * np.inf)):
                sides[word][name] = end
    return options._replace(below=sides["below"] or None, above=sides["above"] or None)


def mask_column(name: object, side: str) -> str:
    return f"{name}_{side}"


def masks_for_fit(spec: Spec, options: Options) -> dict[str, Any]:
    """The ``below`` and ``above`` with which to fit what was so simulated."""
    options = spelt_out(spec, options)
    given = {side: getattr(options, side) or () for side in SIDES}
    return {
        side: {n: mask_column(n, side) for n in names} for side, names in given.items() if names
    }


def limited(
    readings: Vector, options: Options, layout: Layout, tables: Sequence[Table]
) -> tuple[Vector, dict[str, Vector]]:
    """The readings with each limit in place of what passed it, and for each side those masks."""
    readings, masks = dict(readings), {word: Vector() for word in SIDES}
    for word, side in SIDES.items():
        ends = by_name(
            getattr(options, word), sorted(layout.spec.measured), "limits", "real variable"
        )
        for name, given in ends.items():
            what = f"the limit of {name}"
            limit, _ = per_sample(given, name, layout, tables, False, what, -np.inf, np.inf)
            masks[word][name] = is_beyond = side * (readings[name] - limit) > 0
            if (is_beyond & masks["below"].get(name, False) & (side > 0)).any():
                raise DataError(f"the lower limit of {name} lies above its upper one.")
            readings[name] = np.where(is_beyond, limit, readings[name])
    return readings, masks
