"""The parts of a problem whose true values can be searched for side by side."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

import numpy as np

from xlsmodel.arrays import Numbers
from xlsmodel.blocks import Block, Key
from xlsmodel.linalg.vectors import Vector, select, summed_by, times
from xlsmodel.problem.problem import Problem
from xlsmodel.symbolic.spec import label_variable


class Parts(NamedTuple):
    """Each sample, each label of a group, or else the whole.

    ``codes`` has the label of each sample, and ``by_label`` the keys that run over the labels.
    """

    size: int
    codes: np.ndarray | None = None
    by_label: Container[Key] = ()

    def totals(self, key: Key, values: np.ndarray) -> np.ndarray:
        """(members, parts), from a value for each entry of a block."""
        if self.size == 1:
            return values.sum(-1, keepdims=True)
        codes = self._codes(key)
        return values if codes is None else summed_by(codes, values, self.size)

    def spread(self, key: Key, values: Numbers) -> Numbers:
        """The other way: for each entry of a block, the value of its part."""
        return values if (codes := self._codes(key)) is None else select(values, codes)

    def scaled(self, vector: Vector, factors: Numbers) -> Vector:
        return {key: times(self.spread(key, factors), values) for key, values in vector.items()}

    def _codes(self, key: Key) -> np.ndarray | None:
        while isinstance(key, Block):
            key = key.source
        return None if key in self.by_label else self.codes


def parts_of(problem: Problem) -> Parts:
    spec, groupings = problem.spec, {*problem.spec.by_label.values()}
    if problem.is_separable:
        return Parts(problem.length)
    codes = problem.layout.codes.get(label_variable(min(groupings, default="")))
    is_apart = (
        spec.is_static
        and len(groupings) == 1
        and all(piece.is_diagonal for piece in problem.noise.root.pieces)
        and (spec.variable_set - spec.by_label.keys()) & problem.noise.uncertain
        <= {*problem.layout.series}
        and all(rows.size == problem.length for rows in problem.layout.rows[: len(spec.written)])
    )
    if codes is None or not is_apart:
        return Parts(1)
    return Parts(problem.sizes[min(spec.by_label)], codes, problem.layout.by_label)
