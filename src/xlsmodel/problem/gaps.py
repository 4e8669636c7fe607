"""Missing entries: a number to start from in their place, and the rows that they leave empty."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.problem import Problem
from xlsmodel.symbolic.kernel import Roles, build_kernel


def filled(values: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Each gap as the mean of its nearest measured neighbours, or zero if there are none."""
    n = values.shape[1]
    before = np.maximum.accumulate(np.where(gaps, -1, np.arange(n)), axis=1)
    after = np.minimum.accumulate(np.where(gaps, n, np.arange(n))[:, ::-1], axis=1)[:, ::-1]
    before, after = np.where(before < 0, after, before), np.where(after == n, before, after)
    left, right = (np.take_along_axis(values, at.clip(0, n - 1), 1) for at in (before, after))
    return np.nan_to_num(left / 2 + right / 2, nan=0.0)


def unrecoverable(problem: Problem) -> Vector:
    """The gaps of known variables, and of exact inputs that enter nonlinearly."""
    spec = problem.spec
    lost = {}
    for name in problem.gaps.keys() - problem.noise.noisy - spec.latent:
        roles = Roles(frozenset([name]), frozenset(problem.fixed))
        if name in spec.known or not (
            name in spec.outputs or build_kernel(spec, roles).linear_in_data
        ):
            lost[name] = problem.gaps[name]
    return lost


def informative(
    problem: Problem, spared: frozenset[str] = frozenset(), is_diffuse: bool = False
) -> Problem:
    """The problem without the rows that a missing entry of their own can always satisfy.

    They say nothing about the parameters. Leaving them out keeps a regression with gaps
    diagonal, and a likelihood bounded when a record begins with a gap. The gaps of ``spared``
    variables are not free to take any value, and stay.

    A likelihood ``is_diffuse`` in the first samples of an output, and is unbounded wherever their
    effect on the first measurements vanishes. So its rows begin where few samples are missing.
    """
    if not problem.gaps:
        return problem
    layout, uses = problem.layout, defaultdict(list)
    for number, equation in enumerate(problem.spec.equations):
        for slot in equation.slots:
            uses[slot.variable].append((number, slot.fixed))
    idle = {}
    for name, gaps in problem.gaps.items():
        number, fixed = uses[name][0]
        if set(uses[name]) != {(number, False)} or fixed or name not in {*layout.series} - spared:
            continue
        if len(uses[name]) == 1:
            idle[name] = gaps
            continue
        idle[name] = ends = np.zeros_like(gaps)
        for span in layout.spans(name):
            ends[:, span] = np.logical_and.accumulate(gaps[:, span][:, ::-1], axis=1)[:, ::-1]
            if name not in layout.preceded:
                depth = (
                    problem.spec.depths[name] if is_diffuse and name in problem.spec.outputs else 0
                )
                ends[:, span] |= _before_start(gaps[:, span], depth)
    idle = {name: mask for name, mask in idle.items() if mask.any()}
    return problem.without_rows_of(idle) if idle else problem


def _before_start(gaps: np.ndarray, depth: int) -> np.ndarray:
    """The samples before the first measured one that has at most one gap among the next ``depth``.

    If that would cost half the record, only the gaps that it begins with.
    """
    missed = np.pad(gaps, [(0, 0), (0, depth)], constant_values=True).cumsum(-1)
    is_start = ~gaps & (missed[:, depth:] - missed[:, : gaps.shape[1]] <= 1)
    leading, late = (np.logical_and.accumulate(own, axis=1) for own in (gaps, ~is_start))
    is_costly = 2 * (late & ~gaps).sum(-1, keepdims=True) > (~gaps).sum(-1, keepdims=True)
    return np.where(is_costly, leading, late)
