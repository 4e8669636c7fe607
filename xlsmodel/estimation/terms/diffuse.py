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
from xlsmodel.problem.diffuse import diffuse_start, diffuse_start_alone, from_complete_start
from xlsmodel.problem.gaps import informative
from xlsmodel.problem.problem import Problem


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
        alone = Linearisation(diffuse_start_alone(linearisation.problem), theta)
        found = _determinants(alone)
        sigmas = (piece.values for piece in alone.measured_root.pieces)
        units = sum(np.log(np.where(sigma > 0, sigma**2, 1.0)).sum(-1) for sigma in sigmas)
        return packed(inner, units - found[:, 0], -found[:, 1:])


def _determinants(linearisation: Linearisation) -> np.ndarray:
    return total([NoiseDeterminant(), OutputDeterminant()], InnerSolution(linearisation))


def in_use(problem: Problem, spared: frozenset[str], is_likelihood: bool) -> Problem:
    """The rows that inform the parameters, and for a likelihood each record's diffuse start."""
    used = informative(problem, spared)
    if not is_likelihood:
        return used
    started = with_diffuse_start(used)
    if not started.diffuse_start or spared or problem.layout.preceded:
        return started
    # Gaps in a diffuse start make false peaks, where an initial entry has no effect.
    later = from_complete_start(used)
    return started if later is used else with_diffuse_start(later)


def with_diffuse_start(problem: Problem) -> Problem:
    """With the shortest starts that determine the initial entries, unless θ has no part in that."""
    spec = problem.spec
    sensors = spec.sensors
    is_recursion = spec.is_lagged and not spec.is_free_form and not spec.doubt
    if not (is_recursion and sensors and spec.outputs & problem.gaps.keys()):
        return problem
    if not spec.outputs <= {*problem.layout.series}:
        return problem
    theta = generic_theta(len(spec.parameters)).repeat(problem.members, axis=0)
    for together in range(len(sensors), 0, -1):
        started = replace(problem, diffuse_start=diffuse_start(problem, together))
        if not started.diffuse_start:
            return started
        linearisation = Linearisation(diffuse_start_alone(replace(started, fixed={})), theta)
        if not linearisation.system.factor.deficient:
            return started if varies(_determinants(linearisation)) else problem
    return started
