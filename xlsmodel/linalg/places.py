"""Arrays of places, and what is known of their order.

Every step of a fit meets the same arrays again, so each is examined only once. None of them may be
written to afterwards.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import NamedTuple, TypeVar
from weakref import WeakValueDictionary, ref

import numpy as np

Fact = TypeVar("Fact")

# Stretches that are shorter than this on average are added up faster entry by entry.
_SHORTEST = 6

_runs = WeakValueDictionary[tuple[int, int], np.ndarray]()


def _remembered(examine: Callable[[np.ndarray], Fact]) -> Callable[[np.ndarray], Fact]:
    """For as long as the array lives, which the fact must not prolong."""
    known: dict[int, tuple[Fact, object]] = {}

    @wraps(examine)
    def recall(places: np.ndarray) -> Fact:
        if (key := id(places)) not in known:
            known[key] = examine(places), ref(places, lambda _: known.pop(key, None))
        return known[key][0]

    return recall


def run_of(first: int, size: int) -> np.ndarray:
    """Places that count up by one."""
    if (places := _runs.get((first, size))) is None:
        places = _runs[first, size] = np.arange(first, first + size)
        places.flags.writeable = False
    return places


@_remembered
def start_of_run(places: np.ndarray) -> int | None:
    """The first of these places, if they count up by one."""
    is_run = len(places) and places[-1] - places[0] == len(places) - 1
    return int(places[0]) if is_run and (places[1:] > places[:-1]).all() else None


@_remembered
def span(places: np.ndarray) -> tuple[int, int]:
    """The least and the greatest."""
    return int(places.min()), int(places.max())


class Stretches(NamedTuple):
    """Where each stretch of one repeated place begins, and that place."""

    starts: np.ndarray
    places: np.ndarray


@_remembered
def stretches(places: np.ndarray) -> Stretches | None:
    """If the places are sorted and much repeated, as the labels of a table mostly are."""
    changes = places[1:] != places[:-1]
    if _SHORTEST * (1 + np.count_nonzero(changes)) > len(places):
        return None
    starts = np.append(0, np.flatnonzero(changes) + 1)
    distinct = places[starts]
    return Stretches(starts, distinct) if (distinct[1:] > distinct[:-1]).all() else None


def are_same(a: np.ndarray, b: np.ndarray) -> bool:
    return a is b or np.array_equal(a, b)


def among(places: np.ndarray, chosen: slice | np.ndarray) -> np.ndarray:
    """Some of the places: the very array, if that is all of them."""
    if isinstance(chosen, slice):
        return places if chosen.indices(len(places)) == (0, len(places), 1) else places[chosen]
    if len(chosen) == len(places) and start_of_run(chosen) == 0:
        return places
    return chosen if start_of_run(places) == 0 else places[chosen]
