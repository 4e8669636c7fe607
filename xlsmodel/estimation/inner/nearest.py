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
# The typical distance is the median of about so many rows.
_POLLED = 100


class Probe(NamedTuple):
    """For each row at some u: its cost there, and on the tangent; and Newton's step.

    The step times ``stiffness`` is the miss that is left, along the curve or across it. ``turn``
    is ∂²g/∂u² / √Γ, and ``value`` is g.
    """

    merit: np.ndarray
    cost: np.ndarray
    step: np.ndarray
    stiffness: np.ndarray
    turn: np.ndarray
    value: np.ndarray


class Curve(NamedTuple):
    """Some rows, by their arguments."""

    row: CurvedRow
    arguments: Sequence[Numbers | None]

    def at(self, u: np.ndarray, rows: slice) -> list[Numbers | None]:
        """The arguments of the row's programs."""
        moved = [*self.arguments, u]
        if u.shape[-1] > STRETCH:
            moved = [select(values, rows) for values in moved]
        for slot, loading in self.row.moves:
            size, reading = cast(Numbers, moved[loading]), cast(Numbers, moved[slot])
            moved[slot] = size * u[..., rows] + reading
        return moved

    def probe(self, u: np.ndarray) -> Probe:
        found = np.empty((len(Probe._fields), *u.shape))
        for first in range(0, u.shape[-1], STRETCH):
            rows = slice(first, first + STRETCH)
            self.row.probe.fill(found[..., rows], *self.at(u, rows))
        return Probe(*found)

    def among(self, places: np.ndarray, shape: tuple[int, ...]) -> Curve:
        """Some entries of that shape, by their places when it is laid out in one line."""
        return self._replace(arguments=[_among(each, places, shape) for each in self.arguments])


def _among(values: Numbers | None, places: np.ndarray, shape: tuple[int, ...]) -> Numbers | None:
    if not isinstance(values, np.ndarray):
        return values
    if values.shape == shape:
        return values.take(places)
    if values.shape[-1:] == shape[-1:]:
        return values.take(places % shape[-1])
    return values.take(places // shape[-1]) if values.size > 1 else values.ravel()


class Nearest(NamedTuple):
    """u for each member and row, and whether a member has a row with a close rival."""

    u: np.ndarray
    is_forked: np.ndarray


def nearest(
    curve: Curve, u: np.ndarray, masked: np.ndarray | None, tolerance: float, has_rivals: bool
) -> Nearest:
    """From these values of u, until steps are below ``tolerance`` times the typical distance."""
    found = curve.probe(u)
    for output in () if masked is None else found:
        np.copyto(output, 0.0, where=masked)
    some = np.sort(found.cost[:, :: 1 + u.shape[1] // _POLLED])
    typical = np.sqrt(some[:, some.shape[1] // 2, None])
    u, costs, turns = _descended(curve, u, found, tolerance * typical)
    is_forked = np.zeros(len(u), bool)
    if not has_rivals:
        return Nearest(u, is_forked)
    # Nothing beyond the distance already found can be nearer. A sample may rest on a straight
    # part, so the sharpest turn that any meets stands for all.
    reach = np.sqrt(costs)
    turn = reach * np.maximum(turns.max(-1), -turns.min(-1))[:, None]
    for least, share in RIVALS:
        if not len(places := np.tile(np.flatnonzero(turn > least), 2)):
            break
        sharp, far = curve.among(places, u.shape), reach.take(places)
        start, margin = far * np.repeat([-share, share], len(far) // 2), SAME_BRANCH * (1 + far)
        rival, cost, _ = _descended(sharp, start, sharp.probe(start), margin)
        gain = np.where(np.abs(rival - u.take(places)) > margin, costs.take(places) - cost, -np.inf)
        is_forked[places[gain > -CLOSE_RIVAL] // u.shape[1]] = True
        if len(won := np.flatnonzero(gain > 0)):
            # A rough search can only promise a gain.
            places, sharp = places[won], sharp.among(won, far.shape)
            goal = tolerance * typical.take(places // u.shape[1])
            rival, cost, _ = _descended(sharp, rival[won], sharp.probe(rival[won]), goal)
            won = np.flatnonzero(cost < costs.take(places))
            won = won[np.argsort(-cost[won])]  # of a row's two rivals, the better is written last
            u.put(places[won], rival[won])
            costs.put(places[won], cost[won])
    return Nearest(u, is_forked)


def _descended(
    curve: Curve, u: np.ndarray, here: Probe, goal: np.ndarray, passes: int = _MOST_PASSES
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Newton's method from u: where it ends, the cost there, and the turn.

    The last step, which is below the ``goal``, is still taken.
    """
    for left in range(passes, 0, -1):
        lengths = np.abs(here.step)
        lengths *= here.stiffness
        is_going = lengths > goal
        going = int(np.count_nonzero(is_going))
        if not going or u.size > max(2 * going, _FEW):
            ended = np.add(u, here.step, lengths)
            if going:
                places = np.flatnonzero(is_going)
                kept = Probe(*(output.take(places) for output in here))
                goal = cast(np.ndarray, _among(goal, places, u.shape))
                found = _descended(curve.among(places, u.shape), u.take(places), kept, goal, left)
                for whole, part in zip((ended, here.cost, here.turn), found, strict=True):
                    whole.put(places, part)
            return ended, here.cost, here.turn
        there = curve.probe(ahead := np.add(u, here.step, lengths))
        # A step that leaves g as it is has met rounding. A masked row takes none.
        is_stuck = (there.value == here.value) | (here.step == 0)
        np.copyto(there.step, 0.0, where=is_stuck)
        if len(worse := np.flatnonzero(~((there.merit <= here.merit) | is_stuck))):
            # Near the end a gain is lost in rounding, and a shrinking step vouches for it.
            is_blurred = there.merit.take(worse) < (1 + _BLUR) * here.merit.take(worse)
            is_shrinking = np.abs(there.step.take(worse)) < _CUT * np.abs(here.step.take(worse))
            if len(worse := worse[~(is_blurred & is_shrinking)]):
                for new, old in zip((ahead, *there), (u, *here), strict=True):
                    new.put(worse, old.take(worse))
                there.step.put(worse, _CUT * here.step.take(worse))
        u, here = ahead, there
    return np.where(is_going, np.nan, u + here.step), here.cost, here.turn
