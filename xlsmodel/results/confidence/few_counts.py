"""Which standard errors cannot be trusted, because they rest on few counts."""

from __future__ import annotations

import numpy as np

from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.whitening import rotated
from xlsmodel.results.uncertainty import Uncertainty

# That of a single count whose mean is 25.
_MOST_SKEWNESS = 0.2


def skewed(fits: Uncertainty) -> np.ndarray:
    """Marks the parameters whose estimates, as weighted sums of the counts, are far from normal."""
    problem, (basis, tangent) = fits.task.objective.problem, fits.steps
    inner = eliminate(problem, fits.run.phi)
    columns = rotated(inner.jacobian(), basis @ tangent @ basis.mT)
    influences = inner.system.solve(columns).steps_in(problem.noise.blocks)
    second = sum(np.square(each).sum(-1) for each in influences.values())
    third = sum(
        (influences[name] ** 3 / np.where(sigmas > 0, sigmas, np.inf)).sum(-1)
        for name, sigmas in problem.noise.root.diagonal_of(problem.noise.counted).items()
    )
    return np.transpose(np.abs(third) > _MOST_SKEWNESS * np.power(second, 1.5))
