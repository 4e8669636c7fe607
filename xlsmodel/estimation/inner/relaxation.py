"""Exact equations as ones that may err."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from xlsmodel.blocks import error_key
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.problem.problem import Problem


def relaxation(linearisation: Linearisation) -> dict[int, np.ndarray]:
    """For each exact equation, the sigma of an error that weighs as much as its measurements."""
    variances, members = linearisation.row_variances(), len(linearisation.phi)
    return {
        row: np.broadcast_to(np.sqrt(variances[row]), (members, variances[row].shape[1]))
        for row in linearisation.problem.exact_equations
    }


def relaxed(problem: Problem, sigmas: Mapping[int, np.ndarray]) -> Problem:
    """The problem with errors of these sigmas in these equations."""
    noise = problem.noise.with_equation_errors({error_key(row): s for row, s in sigmas.items()})
    return replace(problem, noise=noise, members=max(map(len, sigmas.values())))
