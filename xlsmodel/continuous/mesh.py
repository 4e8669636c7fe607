"""The steps in time of all the records, and what the equations are given along them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from xlsmodel.caching import cached
from xlsmodel.continuous import radau

# A share of the steps beside it, below which a step would spoil the pivots of the engine.
_TINY = 1e-6


class Cuts(NamedTuple):
    """For each new step, the one that it is part of, and the fractions of that at its two ends.

    ``times`` are the ends themselves, where rounding must not move them.
    """

    parents: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    times: np.ndarray | None = None

    @property
    def stages(self) -> np.ndarray:
        return self.starts[:, None] + np.outer(self.ends - self.starts, radau.NODES)

    @classmethod
    def even(cls, counts: np.ndarray) -> Cuts:
        """Each step into so many equal ones."""
        parents = np.arange(len(counts)).repeat(counts)
        places = np.arange(len(parents)) - (counts.cumsum() - counts)[parents]
        return cls(parents, places / counts[parents], (places + 1) / counts[parents])


@dataclass(frozen=True, eq=False)
class Mesh:
    """Each array has an entry for each step. A record begins with one of no length.

    ``times`` are their ends. ``rows`` has the row of the tables that a step ends at, or -1, and
    ``spans`` the length of the step that it was cut from. ``inputs`` is (steps, stages, inputs).
    ``entries`` has the place of each of a Field's constants among the values of them all.
    """

    times: np.ndarray
    lengths: np.ndarray
    is_first: np.ndarray
    rows: np.ndarray
    spans: np.ndarray
    inputs: np.ndarray
    entries: np.ndarray

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, steps: slice | np.ndarray) -> Mesh:
        return Mesh(*(array[steps] for array in self._arrays))

    @property
    def _arrays(self) -> tuple[np.ndarray, ...]:
        timing = self.times, self.lengths, self.is_first, self.rows, self.spans
        return *timing, self.inputs, self.entries

    @classmethod
    def joined(cls, parts: Sequence[Mesh]) -> Mesh:
        return cls(*map(np.concatenate, zip(*(part._arrays for part in parts), strict=True)))

    @cached
    def firsts(self) -> np.ndarray:
        return np.flatnonzero(self.is_first)

    @cached
    def is_at_start(self) -> np.ndarray:
        """The first step of each record, and any of no length that follow it."""
        moments = (self.is_first | (self.lengths != 0)).cumsum()
        return np.isin(moments, moments[self.is_first])

    @cached
    def records(self) -> np.ndarray:
        return self.is_first.cumsum() - 1

    @cached
    def read(self) -> np.ndarray:
        """The step that ends at each row."""
        return np.flatnonzero(self.rows >= 0)

    @property
    def halves(self) -> np.ndarray:
        """Two for each step that can be cut, and otherwise one."""
        return 1 + (self.lengths != 0)

    def without_tiny_steps(self) -> Mesh:
        """With no length between times that differ as if by rounding; itself, if none do."""
        lengths, elapsed = np.abs(self.lengths), self.times - self.times[self.firsts][self.records]
        beside = np.max([np.roll(lengths, shift) for shift in (-2, -1, 1, 2)], 0)
        is_tiny = (lengths > 0) & (lengths < _TINY * np.minimum(beside, elapsed))
        return replace(self, lengths=self.lengths * ~is_tiny) if is_tiny.any() else self

    @cached
    def stage_times(self) -> np.ndarray:
        return self.times[:, None] - np.outer(self.lengths, 1 - radau.NODES)

    def record(self, number: int) -> slice:
        return slice(*np.r_[self.firsts, len(self)][number : number + 2])

    def cut(self, cuts: Cuts) -> Mesh:
        whole, (_, starts, ends, times) = self[cuts.parents], cuts
        times = whole.times - whole.lengths * (1 - ends) if times is None else times
        is_end = (times == whole.times) & (ends == 1)
        is_end[1:] &= ~is_end[:-1] | (np.diff(cuts.parents) > 0)
        # An input is a straight line within a step, and must stay constant where it is.
        early, late = whole.inputs[:, :1], whole.inputs[:, -1:]
        shares = (1 - cuts.stages[:, :, None]) / (1 - radau.NODES[0])
        return Mesh(
            times,
            whole.lengths * (ends - starts),
            whole.is_first & (starts == 0),
            np.where(is_end, whole.rows, -1),
            whole.spans,
            late - shares * (late - early),
            whole.entries,
        )

    def steps_at(self, records: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The last step of each record that ends at each time, or before it."""
        return np.searchsorted(self.records + 1j * self.times, records + 1j * times, "right") - 1

    def including(self, records: np.ndarray, times: np.ndarray) -> Cuts:
        """The cuts that end a new step at each of these times, which lie within their records."""
        records, times = (places := np.unique(records + 1j * times)).real, places.imag
        steps = self.steps_at(records, times)
        steps += self.times[steps] < times
        lengths = np.where(self.lengths > 0, self.lengths, 1.0)[steps]
        shares = np.r_[np.ones(len(self)), (1 - (self.times[steps] - times) / lengths).clip(0, 1)]
        ends = np.r_[self.times, times]
        order = np.lexsort((ends, parents := np.r_[np.arange(len(self)), steps]))
        is_later = np.r_[False, np.diff(parents[order]) == 0]
        return Cuts(
            parents[order], is_later * np.roll(shares[order], 1), shares[order], ends[order]
        )


def within(values: np.ndarray, cuts: Cuts) -> np.ndarray:
    """At the new stages, what has these values (steps, stages, ...) at the old ones."""
    return radau.parabola(cuts.stages) @ values[cuts.parents]
