"""Missing entries: a number to start from in their place, and the rows that they leave empty."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from xlsmodel.blocks import Key
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.problem import Problem
from xlsmodel.symbolic.kernel import Roles, build_kernel


def neighbours(gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nearest measured place at or before each place, and at or after it; or one outside."""
    n = gaps.shape[1]
    before = np.maximum.accumulate(np.where(gaps, -1, np.arange(n)), axis=1)
    after = np.minimum.accumulate(np.where(gaps, n, np.arange(n))[:, ::-1], axis=1)[:, ::-1]
    return before, after


def filled(values: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Each gap as the mean of its nearest measured neighbours, or zero if there are none."""
    n, (before, after) = values.shape[1], neighbours(gaps)
    before, after = np.where(before < 0, after, before), np.where(after == n, before, after)
    left, right = (np.take_along_axis(values, at.clip(0, n - 1), 1) for at in (before, after))
    return np.nan_to_num(left / 2 + right / 2, nan=0.0)


def unrecoverable(problem: Problem) -> Vector:
    """The gaps of known variables, and of exact inputs that enter nonlinearly.

    Only normal readings leave the other rows unbiased by an input that is fitted to them.
    """
    spec, is_normal = problem.spec, not (problem.noise.counted or problem.limits)
    lost: Vector = {}
    for name in (spec.measured & problem.gaps.keys()) - problem.noise.noisy:
        roles = Roles(frozenset([name]), frozenset(problem.fixed))
        if name in spec.known or not (
            name in spec.outputs or (is_normal and build_kernel(spec, roles).linear_in_data)
        ):
            lost[name] = problem.gaps[name]
    return lost


def informative(problem: Problem, spared: frozenset[str] = frozenset()) -> Problem:
    """The problem without the rows that a missing entry of their own can always satisfy.

    They say nothing about the parameters. Leaving them out keeps a regression with gaps
    diagonal. The gaps of ``spared`` variables are not free to take any value, and stay.
    """
    if not problem.gaps:
        return problem
    layout, uses = problem.layout, defaultdict[Key, list[tuple[int, bool]]](list)
    for number, equation in enumerate(problem.spec.equations):
        for slot in equation.slots:
            uses[slot.variable].append((number, slot.fixed))
    idle: Vector = {}
    for name, gaps in problem.gaps.items():
        number, _ = uses[name][0]
        if set(uses[name]) != {(number, False)} or name not in {*layout.series} - spared:
            continue
        if len(uses[name]) == 1:
            idle[name] = gaps
            continue
        idle[name] = ends = np.zeros_like(gaps)
        for span in layout.spans(name):
            ends[:, span] = np.logical_and.accumulate(gaps[:, span][:, ::-1], axis=1)[:, ::-1]
            if name not in layout.preceded:
                ends[:, span] |= np.logical_and.accumulate(gaps[:, span], axis=1)
    idle = {name: mask for name, mask in idle.items() if mask.any()}
    used = problem.without_rows_of(idle) if idle else problem
    # Where the constraints or the penalty are all that the fit has, it still needs rows.
    is_bare = spared and all(np.all(used.masked.get(n, False)) for n in problem.equations)
    return problem if is_bare else used
