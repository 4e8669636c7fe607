"""Every parameter, entry of a group and draw of a group's noise, as one vector of values."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from xlsmodel.continuous.field import field_of
from xlsmodel.linalg.vectors import Vector
from xlsmodel.symbolic.spec import EVERY_ROW, Spec, label_variable


class Constants:
    """For a model whose labels are known. ``owners`` has each value's place among the Field's."""

    def __init__(self, spec: Spec) -> None:
        self.spec, self.field = spec, field_of(spec.groups.declared or spec)
        counts = [len(spec.groups.labels.get(s.grouping, ())) or 1 for s in self.field.constants]
        self.starts = np.cumsum([0, *counts])
        self.owners = np.arange(len(counts)).repeat(counts)
        self.is_draw = np.array([s.fixed for s in self.field.constants], bool)[self.owners]
        # The engine has each either as a parameter, or as an entry of a variable.
        self.places: dict[str, int] = {}
        self._variables = []
        for slot, start, count in zip(self.field.constants, self.starts, counts, strict=False):
            if (name := slot.variable) in spec.variable_set:
                own = slice(slot.offset, slot.offset + count)
                self._variables.append((name, own, slice(start, start + count)))
            else:
                names = spec.groups.entries.get(name, [name])
                self.places |= zip(names, range(start, start + count), strict=True)

    def joined(self, parameters: Mapping[str, float], variables: Vector) -> np.ndarray:
        """NaN for what neither has."""
        values = np.full(len(self.owners), np.nan)
        for name, value in parameters.items():
            values[self.places[name]] = value
        for name, own, places in self._variables:
            if name in variables:
                values[places] = variables[name][0, own]
        return values

    def variables(self, values: np.ndarray, like: Vector) -> Vector:
        """Those that the engine has as variables."""
        found: Vector = {name: np.zeros(like[name].shape) for name, *_ in self._variables}
        for name, own, places in self._variables:
            found[name][0, own] = values[places]
        return found

    def entries(self, columns: Vector, rows: int) -> np.ndarray:
        """(rows, constants): the place of each row's value, from the numbers of the labels."""
        places = np.tile(self.starts[:-1], (rows, 1))
        for k, slot in enumerate(self.field.constants):
            if slot.grouping not in ("", EVERY_ROW):
                places[:, k] += columns[label_variable(slot.grouping)][0].astype(int)
        return places


constants_of = lru_cache(maxsize=64)(Constants)
