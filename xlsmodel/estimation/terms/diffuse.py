"""The likelihood of a recursion whose first samples are unknown."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.terms.base import Term, packed, total
from xlsmodel.estimation.terms.determinants import NoiseDeterminant, OutputDeterminant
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
        alone = Linearisation(
            diffuse_start_alone(linearisation.problem), linearisation.phi[:, : linearisation.count]
        )
        found = _determinants(alone)
        spreads = (piece.values for piece in alone.measured_root.pieces)
        units = sum(np.log(np.where(spread > 0, spread**2, 1.0)).sum(-1) for spread in spreads)
        return packed(inner, units - found[:, 0], -found[:, 1:])


def _determinants(linearisation: Linearisation) -> np.ndarray:
    return total([NoiseDeterminant(), OutputDeterminant()], InnerSolution(linearisation))


def in_use(problem: Problem, spared: frozenset[str], is_likelihood: bool) -> Problem:
    """The rows that inform the parameters, and for a likelihood the opening of each record."""
    used = informative(problem, spared)
    if not is_likelihood:
        return used
    opened = with_diffuse_start(used)
    if not opened.diffuse_start or spared or problem.layout.preceded:
        return opened
    # With gaps in its opening, a likelihood has false peaks where an initial entry has no effect.
    later = from_complete_start(used)
    return opened if later is used else with_diffuse_start(later)


def with_diffuse_start(problem: Problem) -> Problem:
    """With the shortest openings that settle the initial entries, unless θ has no part in that."""
    spec = problem.spec
    sensors = spec.sensors
    is_recursion = spec.is_lagged and not spec.is_free_form and not spec.doubt
    if not (is_recursion and sensors and spec.outputs & problem.gaps.keys()):
        return problem
    if not spec.outputs <= {*problem.layout.series}:
        return problem
    theta = np.random.default_rng(0).uniform(0.1, 0.4, (1, len(spec.parameters)))
    theta = theta.repeat(problem.members, axis=0)
    for together in range(len(sensors), 0, -1):
        opened = replace(problem, diffuse_start=diffuse_start(problem, together))
        if not opened.diffuse_start:
            return opened
        linearisation = Linearisation(diffuse_start_alone(replace(opened, fixed={})), theta)
        if not linearisation.system.factor.deficient:
            slopes = _determinants(linearisation)[:, 1:]
            return problem if (np.abs(slopes) < 1e-9).all() else opened
    return opened
