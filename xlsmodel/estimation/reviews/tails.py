"""The law of the errors under a robust loss, as far as the sizes of the presumed ones show it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from xlsmodel.blocks import Key
from xlsmodel.caching import cached
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.noise import Noise

# Each class of sizes leaves this share of the errors to larger ones, down to so few of them.
_LEFT, _FEWEST, _MOST_CLASSES = 0.25, 5, 4


@dataclass(frozen=True, eq=False)
class Tails:
    """Errors that share a law, in classes by size. ``seen`` marks, by block, those that count."""

    seen: Vector

    @cached
    def counts(self) -> np.ndarray:
        total = sum(mask.sum() for mask in self.seen.values())
        classes = min(1 + np.log(max(total / _FEWEST, 1)) // -np.log(_LEFT), _MOST_CLASSES)
        return np.asarray(-np.diff((total * _LEFT ** np.arange(classes)).astype(int), append=0))

    @cached
    def _starts(self) -> np.ndarray:
        return np.asarray(self.counts.cumsum() - self.counts)

    def _ordered(self, errors: Vector) -> np.ndarray:
        """Their sizes in rising order, as means over any records."""
        pooled = np.hstack([np.atleast_2d(errors[b])[:, mask] for b, mask in self.seen.items()])
        return np.asarray(np.sort(np.abs(pooled)).sum(0) / len(pooled))

    def sizes(self, errors: Vector) -> np.ndarray:
        """The logarithm of each class's mean size."""
        return np.asarray(
            np.log(np.add.reduceat(self._ordered(errors), self._starts) / self.counts)
        )

    def stretched(self, normal: Vector, stretches: np.ndarray) -> Vector:
        """These errors, with each class larger by the exponential of its stretch."""
        knots = np.exp(self.sizes(normal))
        factors = {b: np.exp(np.interp(np.abs(normal[b]), knots, stretches)) for b in self.seen}
        return {block: factor * normal[block] for block, factor in factors.items()}

    def influences(self, errors: Vector) -> Iterator[np.ndarray]:
        """For each block of one record, its entries' parts of ``sizes``: (classes, entries)."""
        cuts = np.r_[self._ordered(errors)[self._starts], np.inf][:, None]
        totals = (self.counts * np.exp(self.sizes(errors)))[:, None]
        for block, mask in self.seen.items():
            parts = np.abs(errors[block]).clip(cuts[:-1], cuts[1:]) / totals
            yield mask * (parts - parts[:, mask].mean(-1, keepdims=True))


def thresholds(noise: Noise) -> set[int]:
    """The unknown levels that scale nothing but errors under a loss."""
    plain = {level for block, level in noise.level_of.items() if block not in noise.losses}
    return {*noise.level_of.values()} - plain


def tails_of(inner: InnerSolution) -> list[Tails]:
    """Those of one member. Errors that only the same static rows show cannot be told apart."""
    problem, groups = inner.problem, defaultdict[Hashable, dict[Key, np.ndarray]](dict)
    for block, errors in inner.standardised(problem.noise.losses).items():
        rows = frozenset(p.row for p in inner.linearisation.whitened.columns_in([block]).pieces)
        if errors.any():
            groups[block if problem.spec.is_lagged else rows][block] = errors[0] != 0
    return [Tails(seen) for seen in groups.values()]
