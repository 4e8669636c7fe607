"""The point of a smooth curve that is nearest to each reading: a search along one error, u."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from xlsmodel.arrays import Numbers
from xlsmodel.linalg.vectors import select
from xlsmodel.symbolic.whitened import CurvedRow

# Rows are worked out so many at a time. Their arrays then stay in the processor's cache, and
# OpenBLAS keeps a dot product on one core.
STRETCH = 8192
# Where a curve turns by more than this angle within reach of a sample, a second branch is sought
# from this share of the reach.
RIVALS = ((0.5, 0.8), (4.0, 0.35))
# Two values of u are one branch if they differ by less than this share of one plus the reach.
SAME_BRANCH = 0.01
# A branch that costs less than this much more than the best may become the best as θ moves.
CLOSE_RIVAL = 4.0
# What is left of a step that did not help; and the passes after which a search has failed.
_CUT, _MOST_PASSES = 0.4, 200
# Among fewer rows than this, picking out the unfinished ones saves no time.
_FEW = 300
# A rise of the cost by this share may be rounding.
_BLUR = 1e-3


class Curve(NamedTuple):
    """Some rows, by their arguments. ``moves`` pairs each slot that u moves with its loading."""

    row: CurvedRow
    moves: Sequence[tuple[int, int]]
    arguments: Sequence[Numbers | None]

    def at(self, u: np.ndarray, rows: slice) -> list[Numbers | None]:
        """The arguments of the row's programs."""
        moved = [*self.arguments, u]
        if u.shape[-1] > STRETCH:
            moved = [select(values, rows) for values in moved]
        for slot, loading in self.moves:
            size, reading = cast(Numbers, moved[loading]), cast(Numbers, moved[slot])
            moved[slot] = size * u[..., rows] + reading
        return moved

    def probe(self, u: np.ndarray) -> np.ndarray:
        found = np.empty((len(self.row.probe.outputs), *u.shape))
        for first in range(0, u.shape[-1], STRETCH):
            rows = slice(first, first + STRETCH)
            self.row.probe.fill(found[..., rows], *self.at(u, rows))
        return found

    def among(self, places: tuple[np.ndarray, ...], shape: tuple[int, ...]) -> Curve:
        """Some entries of that shape, in one line."""
        return self._replace(arguments=[_among(each, places, shape) for each in self.arguments])


def _among(
    values: Numbers | None, places: tuple[np.ndarray, ...], shape: tuple[int, ...]
) -> Numbers | None:
    if not isinstance(values, np.ndarray):
        return values
    if shape[0] == 1 and values.shape == shape:
        return values.take(places[-1])
    return np.broadcast_to(values, shape)[places]


class Nearest(NamedTuple):
    """u for each member and row, and whether a member has a row with a close rival."""

    u: np.ndarray
    is_forked: np.ndarray


def nearest(
    curve: Curve, u: np.ndarray, masked: np.ndarray | None, tolerance: float, has_rivals: bool
) -> Nearest:
    """From these values of u, until steps are below ``tolerance`` times the typical distance."""
    found = curve.probe(u)
    if masked is not None:
        np.copyto(found, 0.0, where=masked)
    typical = np.sqrt(found[1].mean(-1, keepdims=True))
    u, costs, seconds = _descended(curve, u, found, tolerance * typical)
    is_forked = np.zeros(len(u), bool)
    if not has_rivals:
        return Nearest(u, is_forked)
    # Nothing beyond the distance already found can be nearer. A sample may rest on a straight
    # part, so the sharpest turn that any meets stands for all.
    reach = np.sqrt(costs)
    turn = reach * np.abs(seconds).max(-1, keepdims=True)
    for least, share in RIVALS:
        members, rows = np.nonzero(turn > least)
        if not len(rows):
            break
        places = np.tile(members, 2), np.tile(rows, 2)
        sharp, far = curve.among(places, u.shape), reach[places]
        start, margin = far * np.repeat([-share, share], len(rows)), SAME_BRANCH * (1 + far)
        rival, cost, _ = _descended(sharp, start, sharp.probe(start), margin)
        gain = np.where(np.abs(rival - u[places]) > margin, costs[places] - cost, -np.inf)
        is_forked[places[0][gain > -CLOSE_RIVAL]] = True
        if len(won := np.flatnonzero(gain > 0)):
            won = won[gain[won].argsort()]  # of a row's two rivals, the better is written last
            places, sharp = (places[0][won], places[1][won]), sharp.among((won,), far.shape)
            goal = tolerance * typical[places[0], 0]
            u[places], costs[places], _ = _descended(
                sharp, rival[won], sharp.probe(rival[won]), goal
            )
    return Nearest(u, is_forked)


def _descended(
    curve: Curve, u: np.ndarray, found: np.ndarray, goal: np.ndarray, passes: int = _MOST_PASSES
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Newton's method from u, where the probe has ``found`` this: u, its cost, and the turn there.

    The last step, which is below the ``goal``, is still taken.
    """
    for left in range(passes, 0, -1):
        merit, costs, step, seconds = found
        is_going = np.abs(step) > goal
        going = int(np.count_nonzero(is_going))
        if not going or u.size > max(2 * going, _FEW):
            ended = u + step
            if going:
                places = np.nonzero(is_going)
                goal = np.broadcast_to(goal, u.shape)[places]
                kept = np.array([output[places] for output in found])
                ended[places], costs[places], seconds[places] = _descended(
                    curve.among(places, u.shape), u[places], kept, goal, left
                )
            return ended, costs, seconds
        ahead = u + step
        tried = curve.probe(ahead)
        if len((worse := np.nonzero(~(tried[0] <= merit) & is_going))[0]):
            # Near the end a gain is lost in rounding, and a shrinking step vouches for it.
            is_blurred = tried[0][worse] < (1 + _BLUR) * merit[worse]
            is_vouched = is_blurred & (np.abs(tried[2][worse]) < _CUT * np.abs(step[worse]))
            worse = tuple(axis[~is_vouched] for axis in worse)
            for new, old in zip((ahead, *tried), (u, *found), strict=True):
                new[worse] = old[worse]
            tried[2][worse] *= _CUT
        u, found = ahead, tried
    return np.where(np.abs(found[2]) > goal, np.nan, u + found[2]), found[1], found[3]
