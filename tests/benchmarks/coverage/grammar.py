"""How features combine: a case takes one from each axis, among those that it still admits.

To add a feature, write a function of ``(system, rng)`` under ``@AXIS.feature(...)`` in
``models.py`` or ``conditions.py``. Its ``needs`` and ``unless`` must rule out every combination in
which the data could not determine the parameters and the levels.
"""

import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Feature(NamedTuple):
    """``needs`` and ``unless`` name features or ``traits`` of earlier axes. In ``needs``, each
    entry must be met, and "a | b" is met by either."""

    name: str
    build: Callable
    weight: float
    needs: tuple[str, ...]
    unless: tuple[str, ...]
    traits: tuple[str, ...]

    def suits(self, marks):
        return meets(marks, self.needs) and marks.isdisjoint(self.unless)


def meets(marks, needs):
    return all(not marks.isdisjoint(need.split(" | ")) for need in needs)


def generator(seed, name):
    """Each feature has random numbers of its own, so a new one changes only the cases it joins."""
    return np.random.default_rng([seed, zlib.crc32(name.encode())])


class Axis:
    """Features that exclude each other. ``none`` is the weight of taking none of them."""

    def __init__(self, name, none=0.0):
        self.name, self.none, self.features = name, none, []

    def feature(self, name, weight=1.0, needs=(), unless=(), traits=()):
        def enter(build):
            self.features.append(Feature(name, build, weight, (*needs,), (*unless,), (*traits,)))
            return build

        return enter

    def choose(self, seed, marks):
        """A feature or None. Of exponential clocks, each rings first in proportion to its rate."""

        def wait(name, weight):
            return generator(seed, f"{self.name}: {name}").exponential() / weight

        waits = {each: wait(each.name, each.weight) for each in self.features if each.suits(marks)}
        if self.none:
            waits[None] = wait("none", self.none)
        return min(waits, key=waits.get, default=None)
