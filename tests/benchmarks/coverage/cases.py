"""The case that a seed stands for, and the families to which it belongs."""

from functools import cached_property
from itertools import count

from tests.benchmarks.coverage import clocks, conditions, groupings, models
from tests.benchmarks.coverage.grammar import generator, meets
from tests.benchmarks.coverage.system import System

AXES = (*models.AXES, *conditions.AXES, *groupings.AXES, *clocks.AXES)
_NOISY = "noise | noisy inputs | latent state"
_INCOMPLETE = f"{_NOISY} | output gaps"
# Features that are harder together than apart make a family of their own.
CROSSINGS = {
    "curve with noisy inputs": ["curve", "noisy inputs"],
    "transformed output with noise": ["transformed", "noise"],
    "recursion with gaps in inputs": ["recursion", "scatter", "input gaps", _INCOMPLETE],
    "system with gaps in inputs": ["system", "scatter", "input gaps"],
    "nonlinear recursion with noise": ["nonlinear recursion", "scatter", "noise | latent state"],
    "nonlinear recursion with gaps": ["nonlinear recursion", "scatter", "output gaps"],
    "loop with noise or gaps": ["closed loop", "scatter", _INCOMPLETE],
    "robust with noisy inputs": ["robust", "noisy inputs"],
    "robust with noisy outputs": ["robust", "recursion | system", "noise | latent state"],
    "robust with gaps": ["robust", "recursion | system", "output gaps"],
    "white noise in a state": ["differential equations", "scatter"],
}
FAMILIES = (*(feature.name for axis in AXES for feature in axis.features), *CROSSINGS)
# A filter that none of so many seeds in a row passes is taken to admit no case.
_PATIENCE = 5000


class Case:
    def __init__(self, seed):
        self.seed, self.features, marks = seed, [], set()
        for axis in AXES:
            if feature := axis.choose(seed, marks):
                self.features.append(feature)
                marks |= {feature.name, *feature.traits}
        crossings = [name for name, needs in CROSSINGS.items() if meets(marks, needs)]
        self.families = [feature.name for feature in self.features] + crossings

    @cached_property
    def system(self):
        system = System()
        for feature in self.features:
            feature.build(system, generator(self.seed, feature.name))
        return system

    def mentions(self, word):
        return any(word in family for family in self.families)

    def __str__(self):
        return f"`{self.system.text()}`: {', '.join(feature.name for feature in self.features)}"


def cases(first_seed, is_wanted):
    """The wanted cases among this seed and those after it."""
    last = first_seed
    for seed in count(first_seed):
        if is_wanted(case := Case(seed)):
            last = seed
            yield case
        elif seed > last + _PATIENCE:
            return
