"""Variables that are counts: their checks, and the sigmas that go with their means."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from xlsmodel.arrays import Numbers
from xlsmodel.blocks import Key
from xlsmodel.errors import DataError
from xlsmodel.linalg.pieces import Piece
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.problem import Problem

# The logarithm of a count plus this is nearly unbiased for that of its mean.
RAISE = 0.5


def require_counts(problem: Problem) -> None:
    for name in problem.noise.counted:
        values = np.where(problem.gaps.get(name, False), 0.0, problem.values[name])
        if len(wrong := np.argwhere((values < 0) & problem.layout.measured(name))):
            raise DataError(
                f"{name} is {values[*wrong[0]]:g} in {problem.layout.row_name(name, wrong[0, 1])}, "
                "but a count cannot be negative. If a background was subtracted, fit the raw "
                "counts and put the background in the equation."
            )


def with_means(problem: Problem, means: Mapping[Key, np.ndarray], least: Numbers) -> Problem:
    """The same, with each count's sigma the root of its mean, or of ``least`` if that is more."""

    def rescaled(piece: Piece) -> Piece:
        if piece.column not in problem.noise.counted:
            return piece
        sigmas = np.sqrt(np.fmax(means[piece.row][:, -piece.size :], least))
        return piece._replace(values=sigmas * np.greater(piece.values, 0))

    root = Stencil([*map(rescaled, problem.noise.root.pieces)], problem.sizes)
    return problem.with_noise(replace(problem.noise, root=root))


def with_readings_as_means(problem: Problem) -> Problem:
    """Sigmas to start from, which change no estimate. Low readings get no more weight than most."""
    if not problem.noise.counted:
        return problem
    readings = {name: problem.values[name] for name in problem.noise.counted}
    means = {n: np.maximum(v, np.median(v, -1, keepdims=True)) for n, v in readings.items()}
    return with_means(problem, means, 1.0)


def for_starts(problem: Problem) -> Problem:
    """With each count as a normal reading, raised so that a zero has a logarithm."""
    if not problem.noise.counted:
        return problem
    raised = {name: problem.values[name] + RAISE for name in problem.noise.counted}
    if problem.noise.levels:  # sigmas on the small side, so that no level starts at zero
        problem = with_means(problem, {name: means / 100 for name, means in raised.items()}, 0.0)
    return replace(problem.without_losses, values=problem.values | raised)


def readings_in_use(problem: Problem) -> Vector:
    """For each noisy variable, the measured entries that a row reads."""
    read = problem.entries_read()
    sigmas = problem.noise.root.columns_in(problem.noise.blocks).row_squares()
    return {
        name: read[name] & (sigmas[name] > 0) & ~problem.gaps.get(name, np.False_)
        for name in problem.noise.noisy & read.keys()
    }


def with_proper_starts(problem: Problem) -> Problem:
    """With half a count for a zero among those that start a record, which is Jeffreys' prior.

    Under a flat one, a zero leaves the logarithm of its mean no lower bound, and a likelihood that
    integrates over it would be greatest where the recursion forgets it.
    """
    if not problem.noise.counted or problem.layout.preceded:
        return problem
    spec, used = problem.spec, readings_in_use(problem)
    depth = max((spec.depths[name] for name in spec.outputs - spec.noise), default=0)
    values = dict(problem.values)
    for name in problem.noise.counted if depth else ():
        ranks = np.zeros(used[name].shape, int)
        for span in problem.layout.spans(str(name)):
            ranks[:, span] = used[name][:, span].cumsum(-1)
        is_first = used[name] & (ranks <= depth)
        values[name] = np.where(is_first & (values[name] == 0), RAISE, values[name])
    return replace(problem, values=values)


def fitted_starts(problem: Problem) -> np.ndarray:
    """For each member, how many true values are left free, such as the first of a recursion."""
    return np.asarray(
        sum(used.sum(-1) for used in readings_in_use(problem).values()) - problem.surplus
    )
