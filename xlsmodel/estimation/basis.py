"""Latent states whose basis nothing fixes, so that many parameters fit any data alike.

A small change of basis, s → s + E s, is undone by a change δθ if the states' own equations only
become combinations M of each other, and their errors keep a law that the fit allows:

    J δθ + T E s = M g        M Λ + Λ M' = δΛ

These are linear in (δθ, E, M, δΛ), and must hold at any values of the variables.
"""

from __future__ import annotations

from itertools import combinations_with_replacement

import numpy as np

from xlsmodel.blocks import error_key
from xlsmodel.errors import IdentifiabilityError, listed
from xlsmodel.estimation.identifiability import declared_names
from xlsmodel.estimation.task import Task
from xlsmodel.problem.problem import Problem

# The work grows as the sixth power of the number of states.
_MOST_STATES = 16
# A singular value, or a part of its vector, below this is rounding error.
_ZERO = 1e-7


def require_basis(task: Task) -> None:
    problem = task.objective.problem
    states = [name for name in problem.layout.series if name in problem.spec.latent]
    if not (1 < len(states) <= _MOST_STATES and _may_turn(task)):
        return
    if not np.isfinite(matrix := _conditions(problem, states)).all():
        return
    lengths = np.linalg.norm(matrix, axis=0)
    _, strengths, directions = np.linalg.svd(
        np.linalg.qr(matrix / np.where(lengths > 0, lengths, 1), "r")
    )
    count, free = len(problem.kernel.free), directions[(strengths > _ZERO).sum() :]
    changes, turns = free[:, :count], free[:, count : count + len(states) ** 2]
    # What moves θ alone or the states alone is another fault, or none.
    ways = sum(np.linalg.matrix_rank(part, _ZERO) for part in (changes, turns) if part.size)
    if ways and (ways := ways - np.linalg.matrix_rank(np.hstack([changes, turns]), _ZERO)):
        is_turned = (abs(turns) > _ZERO).any(0).reshape(len(states), -1)
        turned = listed(np.compress(is_turned.any(0) | is_turned.any(1), states))
        changed = listed(declared_names(task, np.asarray((abs(changes) > _ZERO).any(0))), 8)
        raise IdentifiabilityError(
            f"the basis of the latent {turned} is not fixed, so the data cannot determine "
            f"{changed}: states in other units, or mixtures of them, fit equally well. Hold {ways} "
            "more of those parameters with fixed=, as a canonical form does."
        )


def _may_turn(task: Task) -> bool:
    """Whether nothing but the equations and their levels could fix a basis."""
    objective, problem = task.objective, task.objective.problem
    spec, noise = problem.spec, problem.noise
    errors = noise.unit_root.rows_in(problem.layout.errors).pieces
    return (
        bool(problem.kernel.coupled & spec.latent)
        and problem.kernel.linear_in_data  # a few random points could miss a bend
        and not (objective.constraints or objective.evidence or objective.region.sphere)
        and not (spec.doubt or task.options.correlation or task.options.covariance)
        and not any(slot.fixed for equation in spec.equations for slot in equation.slots)
        and all(p.row == p.column and np.ptp(p.values) == 0 for p in errors)
        and not any(p.column in noise.losses for p in errors)
        and not any(problem.values[name][:, : problem.layout.padding].any() for name in spec.latent)
    )


def _conditions(problem: Problem, states: list[str]) -> np.ndarray:
    """Their matrix, at random parameters and values."""
    spec, count, rng = problem.spec, len(problem.kernel.free), np.random.default_rng(0)
    own = [n for n, e in enumerate(spec.equations) if e.output and e.output.variable in states]
    size, levels = len(states), len(problem.noise.levels)
    # The equations are linear in the states, so a few points for each slot and parameter tell all.
    pairs = zip(spec.equations, problem.kernel.bindings, strict=True)
    points = 2 * max(len(equation.slots) + len(each.columns) for equation, each in pairs) + 41
    shares = np.linspace(0, 1, points)
    offsets = sorted({slot.offset for equation in spec.equations for slot in equation.slots})
    values = {(n, at): rng.uniform(0.5, 1.5, points) for n in spec.variables for at in offsets}
    for (name, _), drawn in values.items():  # a condition may hold only within the data's range
        if name not in states:
            drawn[::2] = rng.permutation(np.quantile(problem.values[name], shares[::2]))
    theta = problem.parameters(rng.uniform(0.2, 0.8, (1, count)))
    index = np.rint(shares * (problem.length - 1))

    shape = len(spec.equations), points
    residuals, jacobian = np.zeros(shape), np.zeros((*shape, count))
    turns, mixtures = np.zeros((*shape, size, size)), np.zeros((*shape, len(own), len(own)))
    for n, (equation, binding) in enumerate(
        zip(spec.equations, problem.kernel.bindings, strict=True)
    ):
        data = [values[slot.variable, slot.offset] for slot in equation.slots]
        residuals[n], slopes, _ = binding.in_data(data, theta, index)
        for k, column in binding.in_parameters(data, theta, index).jacobian.items():
            jacobian[n, :, k] = column
        for place, slope in slopes.items():
            if (slot := equation.slots[place]).variable in states:
                moves = [slope * values[name, slot.offset] for name in states]
                turns[n, :, states.index(slot.variable)] += np.transpose(moves)
    for place, n in enumerate(own):
        mixtures[n, :, place] = -residuals[own].T
    parts = jacobian, turns, mixtures, np.zeros((*shape, levels))
    of_equations = np.hstack([part.reshape(residuals.size, -1) for part in parts])
    of_errors = _conditions_on_errors(problem, own, rng.uniform(0.5, 1.5, (1, levels)))
    return np.vstack([of_equations, np.pad(of_errors, [(0, 0), (count + size**2, 0)])])


def _conditions_on_errors(problem: Problem, own: list[int], levels: np.ndarray) -> np.ndarray:
    """Over M and the logarithms of the levels. A level that other errors share cannot move."""
    noise, keys = problem.noise, [*map(error_key, own)]
    squares = noise.at(levels).row_squares()
    variances = np.array([np.max(squares.get(key, 0.0)) for key in keys])
    rows = []
    for i, j in combinations_with_replacement(range(len(own)), 2):
        mixture, moves = np.zeros((len(own), len(own))), np.zeros(levels.size)
        mixture[i, j], mixture[j, i] = variances[j], variances[i]
        level = noise.level_of.get(keys[i])
        if i == j and level is not None and {*noise.levels[level]} <= {*keys}:
            moves[level] = -variances[i]
        row = np.r_[mixture.ravel(), moves]
        rows.append(row / (abs(row).max() or 1))
    return np.reshape(rows, (len(rows), len(own) ** 2 + levels.size))
