"""The term that removes the bias of counts whose inputs are noisy."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.terms.base import Term, packed
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.deviance import LEAST_MEAN

# Gauss's rule of three nodes for a normal error, which is exact up to its fifth power.
_NORMAL = np.array([[-(3**0.5), 0.0, 3**0.5], [1 / 6, 2 / 3, 1 / 6]])


@dataclass(frozen=True)
class CountBias(Term):
    """−E[J'λ], over new readings of each independent row's presumed values, by quadrature."""

    has_value = False
    reads_solution = True

    def __call__(self, inner: InnerSolution) -> np.ndarray:
        problem, phi = inner.problem, inner.linearisation.phi
        names = sorted(problem.noise.noisy, key=str)
        true, sigmas = inner.entries(names), problem.noise.unit_root.diagonal_of(names)
        nodes = np.array([*product(range(3), repeat=len(names))]).T
        weights, readings = np.ones((nodes.shape[1], *true[names[0]].shape)), Vector()
        for name, picks in zip(names, nodes, strict=True):
            if name in problem.noise.counted:
                values, chances = _poisson_rule(true[name])
            else:
                offsets, chances = _NORMAL[..., None, None]
                values = true[name] + offsets * sigmas[name]
            readings[name], weights = np.vstack(values[picks]), weights * chances[picks]
        members = np.tile(np.arange(len(phi)), len(weights))
        many = problem.take(members)
        again = eliminate(
            replace(many, values=many.values | readings, members=len(members)), phi[members]
        )
        scores = (again.jacobian()[0] * again.multipliers[0]).reshape(-1, *weights.shape)
        return packed(inner, 0.0, -(scores * weights).sum((1, 3)).T)


def _poisson_rule(means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same rule for counts, from the Jacobi matrix of Charlier's polynomials."""
    means = np.nan_to_num(np.fmax(means, LEAST_MEAN), posinf=0.0)[..., None, None]
    degrees = np.arange(3.0)
    jacobi = np.diag(degrees) + np.sqrt(means * np.diag(degrees[1:], -1))
    offsets, vectors = np.linalg.eigh(jacobi)
    counts = np.maximum(means[..., 0] + offsets, 0.0)
    return np.moveaxis(counts, -1, 0), np.moveaxis(vectors[..., 0, :] ** 2, -1, 0)
