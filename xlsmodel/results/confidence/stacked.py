"""The intervals of a stack's members, from the little that ``fit_many`` keeps of their fits."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from xlsmodel.estimation.prepare import prepare
from xlsmodel.estimation.reviews.settle import settle
from xlsmodel.problem.input.stacks import Stack
from xlsmodel.problem.options import Options
from xlsmodel.results.confidence.limits import limits, wald
from xlsmodel.results.uncertainty import Uncertainty
from xlsmodel.results.unpack import by_parameter
from xlsmodel.symbolic.spec import Spec


class Kept(NamedTuple):
    """φ and its standard errors, and marks that a noise level is too weak for Wald's."""

    phi: np.ndarray
    errors: np.ndarray
    weak: np.ndarray


def stack_intervals(
    spec: Spec,
    options: Options,
    method: str,
    stack: Stack,
    kept: Kept,
    converged: np.ndarray,
    heights: np.ndarray,
) -> dict[str, np.ndarray]:
    """parameter → ends (members, 2). Only the fits that may need a profile are taken up again."""
    task = prepare(spec, [stack.table()], options)
    ends = wald(task, kept.phi, kept.errors, heights)
    if method == "profile":
        ends[~converged] = np.nan
    wanted = {"wald": False, "auto": kept.weak.any(-1), "profile": True}[method]
    if len(again := np.flatnonzero(converged & wanted)):
        task = task.take(again)
        parts = settle(task) if task.reviews else settle(task, kept.phi[again])
        for members, settled, run in parts:
            places = again[members]
            ends[places] = limits(
                Uncertainty(settled, run), heights[places], method, 1, progress=False
            )
    return by_parameter(task, np.moveaxis(ends, -1, 0), task.problem.fixed)
