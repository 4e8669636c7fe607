"""Starts for a model with latent variables, on which no regression can be run.

The data say nothing yet of a coefficient of what nobody measured, but its units follow from
asking that the terms of each equation be of one size.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from xlsmodel.estimation.criteria import CRITERIA
from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.solvers.loop import estimate
from xlsmodel.estimation.solvers.newton import Newton
from xlsmodel.estimation.terms.traces import traces
from xlsmodel.linalg.vectors import dot
from xlsmodel.problem.problem import Problem


class _Sizes(NamedTuple):
    """Typical values (members, ...). ``hidden`` marks the coefficients of latent variables."""

    hidden: np.ndarray
    theta: np.ndarray
    variances: np.ndarray


def latent_starts(objective: Objective, count: int) -> np.ndarray:
    """θ, (starts, members, parameters): first a mild one, and then random ones.

    The hidden coefficients are guessed, and the other parameters are fitted to suit them.
    """
    problem, sizes = objective.problem, _sizes(objective.problem)
    guesses = np.random.default_rng(0).uniform(-0.9, 0.9, (count, 1, objective.count))
    guesses[0] = 0.5 / np.sqrt(np.maximum(np.cumsum(sizes.hidden), 1))
    theta = (guesses * sizes.hidden * sizes.theta).reshape(count * problem.members, -1)
    members = np.tile(np.arange(problem.members), count)
    plain = replace(objective, criterion=CRITERIA["xls"]).take(members)
    plain = plain.frozen(np.concatenate([theta, sizes.variances[members]], axis=1))
    held = replace(plain, region=plain.region.holding(sizes.hidden, plain.region.nearest(theta)))
    return estimate(held, Newton(4, 1e-2), theta).phi.reshape(count, problem.members, -1)


def latent_variances(problem: Problem, theta: np.ndarray) -> np.ndarray:
    """Typical variances, each then scaled by its observed over its expected sum of squares."""
    variances = _sizes(problem).variances
    for _ in range(4):
        inner = eliminate(problem, np.concatenate([theta, variances], axis=1))
        linearisation = inner.linearisation
        pulls = [slopes.T(inner.multipliers) for slopes in linearisation.level_jacobians]
        observed = np.stack([dot(own, own) + np.zeros(len(theta)) for own in pulls], axis=1)
        ratio = observed / traces(
            linearisation.system.factor, linearisation.level_covariances, len(theta)
        )
        variances = variances * np.where(ratio > 0, ratio, 1.0)
    return variances


def _sizes(problem: Problem) -> _Sizes:
    """Solve, in logarithms, for the sizes of the unknowns that make each equation's terms equal."""
    latent, noise, members = problem.spec.latent, problem.noise, problem.members
    count, levels = len(problem.kernel.free), range(len(noise.levels))
    at_rest = {name: own * (name not in latent) for name, own in problem.values.items()}
    linearisation = Linearisation(problem, np.zeros((members, count)), at_rest)
    # Each term: its equation, its known factor, and the powers of the unknown sizes in it.
    terms: list[tuple[int, Any, dict[Any, float]]] = [
        (row, residual.std(-1, keepdims=True), {})
        for row, residual in linearisation.residual.items()
    ]
    terms += [
        (p.row, p.values, {p.column: 1})
        for p in linearisation.data_jacobian.columns_in(latent).pieces
    ]
    hidden = np.zeros(count, bool)
    for k, change in enumerate(linearisation.mixed):
        for piece in change.columns_in(latent).pieces:
            terms.append((piece.row, piece.values, {piece.column: 1, ("theta", k): 1}))
            hidden[k] = True
    anchored = {row for row, factor, _ in terms[: len(linearisation.residual)] if np.any(factor)}
    for piece in linearisation.whitened.columns_in(noise.blocks).pieces:
        if piece.column in noise.level_of:
            terms.append(
                (piece.row, 2 * piece.values, {("level", noise.level_of[piece.column]): 0.5})
            )
        elif piece.row not in anchored:
            terms.append((piece.row, 2 * piece.values, {}))

    unknowns: list[Any] = [*(("theta", k) for k in range(count)), *(("level", j) for j in levels)]
    unknowns += [*sorted(latent), *problem.equations]
    powers, logs = np.zeros((len(terms), len(unknowns))), np.zeros((members, len(terms)))
    for position, (row, factor, own) in enumerate(terms):
        size = np.log(np.abs(np.atleast_2d(factor)).mean(-1))
        if np.isfinite(size).all():
            powers[position, [*map(unknowns.index, own), unknowns.index(row)]] = *own.values(), -1
            logs[:, position] = size
    sizes = np.exp(-logs @ np.linalg.pinv(powers).T)
    return _Sizes(hidden, sizes[:, :count], sizes[:, count : count + len(levels)])
