"""The likelihood of a recursion whose first samples are unknown."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.terms.base import Term, packed, total
from xlsmodel.estimation.terms.determinants import (
    NoiseDeterminant,
    OutputDeterminant,
    generic_theta,
    varies,
)
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.conditional import given_groups
from xlsmodel.problem.diffuse import (
    diffuse_start,
    diffuse_start_alone,
    from_first_reading,
    initial_entries,
    reads_initial_entries,
)
from xlsmodel.problem.gaps import informative
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.stand_ins import with_stand_ins


@dataclass(frozen=True)
class DiffuseStart(Term):
    """−log det X'X, where X is how the first readings of a record respond to its initial entries.

    The other determinants hold +log det X'Σ⁻¹X over the whole record. Alone, that depends on the
    units of a latent state, and has no lower bound where an unmeasured entry loses its effect.
    """

    def __call__(self, inner: InnerSolution) -> np.ndarray:
        linearisation = inner.linearisation
        if not linearisation.problem.diffuse_start:
            return packed(inner, 0.0, 0.0)
        theta = linearisation.phi[:, : linearisation.count]
        problem = given_groups(linearisation.problem, linearisation.problem.values)
        alone = Linearisation(diffuse_start_alone(problem), theta)
        found = _determinants(alone)
        sigmas = (piece.values for piece in alone.measured_root.pieces)
        units = sum(np.log(np.where(sigma > 0, sigma**2, 1.0)).sum(-1) for sigma in sigmas)
        return packed(inner, units - found[:, 0], -found[:, 1:])


def _determinants(linearisation: Linearisation) -> np.ndarray:
    return total([NoiseDeterminant(), OutputDeterminant()], InnerSolution(linearisation))


def in_use(problem: Problem, spared: frozenset[str], is_likelihood: bool) -> Problem:
    """The rows that inform the parameters, and for a likelihood each record's diffuse start."""
    used = informative(problem, spared)
    if not is_likelihood or problem.readings:  # a mesh comes with its diffuse start
        return used
    started = with_diffuse_start(used)
    if not started.diffuse_start or spared or problem.spec.by_label:
        return started
    # Gaps in a diffuse start make false peaks, where an initial entry has no effect.
    spec = problem.spec
    # A stand-in tells of a latent state only through its own row, so that must stay for now.
    unlagged = frozenset(name for name in spec.sensors if not spec.depths[name])
    later = from_first_reading(informative(problem, unlagged))
    completed = with_stand_ins(later, _first_readings(later))
    return started if completed is used else with_diffuse_start(informative(completed))


def _first_readings(problem: Problem) -> Vector:
    """The entries of the measured outputs that would start each record, were none missing."""
    sensors = problem.spec.sensors
    initial = initial_entries(problem, problem.entries_read())
    gaps = {name: mask for name, mask in problem.gaps.items() if name not in sensors}
    start = _shortest_start(replace(problem, gaps=gaps))[0] if problem.spec.latent else {}
    return {name: initial[name] | (start.get(name, 0.0) > 0) for name in sorted(sensors)}


def with_diffuse_start(problem: Problem) -> Problem:
    """With the shortest starts that determine the initial entries, unless θ has no part in that."""
    spec = problem.spec
    is_recursion = spec.is_lagged and not spec.is_free_form and not spec.doubt
    if not (is_recursion and spec.sensors and spec.outputs & problem.gaps.keys()):
        return problem
    if not spec.outputs <= {*problem.layout.series, *spec.by_label}:
        return problem
    start, has_effect = _shortest_start(given_groups(problem, problem.values))
    return replace(problem, diffuse_start=start) if has_effect else problem


def _shortest_start(problem: Problem) -> tuple[Vector, bool]:
    """The diffuse start, and whether it may depend on θ."""
    theta = generic_theta(len(problem.spec.parameters)).repeat(problem.members, axis=0)
    for together in range(len(problem.spec.sensors), 0, -1):
        if not (start := diffuse_start(problem, together)):
            return start, False
        alone = diffuse_start_alone(replace(problem, diffuse_start=start, fixed={}))
        linearisation = Linearisation(alone, theta)
        if reads_initial_entries(alone, problem) and not linearisation.system.factor.deficient:
            return start, varies(_determinants(linearisation))
    return start, True
