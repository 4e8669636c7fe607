"""Normal errors for a mean that no formula gives."""

from __future__ import annotations

import numpy as np

from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.problem import Problem


def seeded_draws(problem: Problem, records: int, members: int, seed: int = 0) -> Vector:
    """u for each record, the same for all members. Independent rows get theirs by their rank."""
    rng, found = np.random.default_rng(seed), Vector()
    for block in problem.noise.blocks:
        found[block] = rng.normal(size=(records, 1, problem.sizes[block]))
    if problem.is_separable:
        ranks = np.lexsort(np.broadcast_arrays(*problem.values.values())).argsort()
        found = {block: u[:, 0, ranks] for block, u in found.items()}
    return {
        block: (u + np.zeros((members, 1))).reshape(records * members, -1)
        for block, u in found.items()
    }
