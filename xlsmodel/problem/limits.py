"""Readings that are known only to lie below or above the value in the table."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from xlsmodel.errors import DataError, ModelError
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.input.tables import Table
from xlsmodel.problem.layout import Layout
from xlsmodel.problem.options import Options
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.sample_noise import per_sample
from xlsmodel.problem.samples import by_name

SIDES = {"below": -1, "above": 1}


def read_limits(options: Options, layout: Layout, tables: Sequence[Table], gaps: Vector) -> Vector:
    """For each variable that is named, the side of its value on which each reading lies, or 0."""
    limits: Vector = {}
    for argument, side in SIDES.items():
        masks = by_name(getattr(options, argument), layout.spec.variables, argument, "variable")
        for name, given in masks.items():
            what, missing = f"{argument}[{name!r}]", gaps.get(name, np.False_)
            mask, _ = per_sample(given, name, layout, tables, missing, what, -np.inf, np.inf)
            mask = np.where(missing, 0, mask) * layout.measured(name)[None]
            for is_wrong, fault in (
                ((mask != 0) & (mask != 1), f"{what} must be true or false, but is neither"),
                (mask * limits.get(name, 0) != 0, f"{name} is both below and above its value"),
            ):
                if is_wrong.any():
                    row = layout.row_name(name, np.argwhere(is_wrong)[0, 1])
                    raise DataError(f"{fault} in {row}. The table holds the limits themselves.")
            limits[name] = limits.get(name, 0) + side * mask
    return limits


def limited_alike(problem: Problem, drawn: Vector) -> tuple[Vector, Vector]:
    """New readings as the same instruments would report them, and their sides."""
    values, limits = dict(drawn), Vector()
    for name, sides in problem.limits.items():
        readings, limits[name] = problem.values[name], np.zeros(drawn[name].shape)
        is_read = problem.layout.measured(name)[None] & ~problem.gaps.get(name, np.False_)
        for side in SIDES.values():
            if not len(ends := np.unique(readings[sides == side])):
                continue
            if len(ends) > 1 or (side * (readings[is_read] - ends[0]) > 0).any():
                raise ModelError(
                    f"the rows of {name} have different limits, which the table gives only where "
                    'they were passed, so no new record can be drawn. Use method="profile".'
                )
            is_beyond = is_read & (side * (drawn[name] - ends[0]) > 0)
            values[name] = np.where(is_beyond, ends[0], values[name])
            limits[name] += side * is_beyond
    return values, limits
