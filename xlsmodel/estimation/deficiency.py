"""Dependent rows and undetermined entries: whether they contradict, and how they are counted."""

from __future__ import annotations

import numpy as np

from xlsmodel.blocks import error_key
from xlsmodel.errors import (
    InfeasibleError,
    XLSError,
    listed,
)
from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.objective import Objective
from xlsmodel.linalg.vectors import Vector, combine

# Dependent rows are strained if they make this share of the cost, and one of them if it makes this.
_ALL_STRAINED, _ONE_STRAINED = 1e-3, 1e-4
# A cost is clear of rounding at this multiple of its floor, and a miss at this share of its terms.
_ABOVE_FLOOR, _ROUNDING = 1e6, 1e-13
# A miss above this share of the data is a contradiction whatever it costs.
_GROSS = 1e-3
# An equation is named if its multipliers reach this share of the largest.
_INVOLVED = 1e-3
# A dependent row holds the parameters if this share of its Jacobian cannot be adjusted away.
_HOLDS = 1e-4


def _left_over(inner: InnerSolution, residual: Vector) -> Vector:
    """What no adjustment can remove of a residual, or of a stack of them."""
    return combine(residual, inner.linearisation.whitened(inner.system.solve(residual).steps))


def contradiction(objective: Objective, phi: np.ndarray, floor: float) -> XLSError | None:
    """The error, if exact equations and exact data of one member cannot all hold."""
    problem = objective.problem
    if not problem.kernel.linear_in_data:
        return None
    inner = InnerSolution(Linearisation(problem, phi))
    linearisation, broken = inner.linearisation, []
    left, variances = _left_over(inner, linearisation.residual), linearisation.row_variances()
    sizes = linearisation.term_sizes()
    deficient = {row: mask for row, mask in inner.system.factor.deficient.items() if row in left}
    # A dependent row yields so little that it adds next to nothing to the cost, unless it must.
    strains = {
        row: mask * np.abs(left[row] * inner.multipliers[row]) for row, mask in deficient.items()
    }
    total = sum(strain.sum() for strain in strains.values())
    is_strained = total > _ALL_STRAINED * (inner.cost[0] + _ABOVE_FLOOR * floor)
    for row, equation in enumerate(problem.spec.equations):
        if row not in strains:
            continue
        readings = (problem.values[slot.variable] for slot in equation.slots)
        largest = max((np.abs(values).max() for values in readings), default=0)
        is_real = np.abs(left[row]) > _ROUNDING * sizes.get(row, 0.0)
        # It yields more as the parameters grow, so a miss as large as the data also counts.
        is_gross = deficient[row] & (np.abs(left[row]) > _GROSS * (largest or np.inf))
        is_forced = is_strained & (strains[row] > _ONE_STRAINED * inner.cost[0])
        broken += [(row, at) for at in np.flatnonzero(is_real & (is_forced | is_gross))]
    if not broken:
        return None
    forces = {
        row: np.abs(inner.multipliers[row] * np.sqrt(variances[row])).max()
        for row in problem.equations
        if row in inner.multipliers
    }
    least = _INVOLVED * max(forces.values())
    guilty = [problem.spec.equations[row].text for row, force in forces.items() if force > least]
    where = problem.layout.row_name(error_key(broken[0][0]), int(broken[0][1]))
    has_zeros = any(
        (problem.values[n] == 0).any() for n in problem.noise.noisy & problem.spec.sensors
    )
    return InfeasibleError(
        f"no true values satisfy {listed(guilty, 6)} in {where}: exact equations and exact data "
        "contradict each other. Give them a sigma or an equation_sigma, or remove one."
        + " If the sigmas are the roots of counts, give xm.Poisson() instead."
        * has_zeros
    )


def surplus_of_deficiency(objective: Objective, phi: np.ndarray) -> np.ndarray:
    """The degrees of freedom that undetermined entries give back, less the redundant rows."""
    entries = eliminate(objective.problem, phi).linearisation.entries
    inner = InnerSolution(Linearisation(objective.problem, phi, entries))
    deficient, surplus = inner.system.factor.deficient, np.zeros(len(phi), int)
    jacobian = inner.jacobian()
    left = _left_over(inner, jacobian) if objective.plan.count else jacobian
    for block, mask in deficient.items():
        if block not in jacobian:
            surplus += mask.sum(-1)
            continue
        # A dependent row that still holds the parameters is no repetition.
        size = np.abs(jacobian[block]).max(-1, keepdims=True)
        surplus -= (mask & ~(np.abs(left[block]) > _HOLDS * size).any(0)).sum(-1)
    return surplus
