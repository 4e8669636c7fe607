"""Starts for a model with latent variables, on which no regression can be run.

The data say nothing yet of a coefficient of what nobody measured, but its units follow from
asking that the terms of each equation be of one size.
"""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from xlsmodel.arrays import Numbers
from xlsmodel.blocks import Key, error_key
from xlsmodel.estimation.criteria import CRITERIA
from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.solvers.loop import estimate
from xlsmodel.estimation.solvers.newton import Newton
from xlsmodel.estimation.terms.traces import traces
from xlsmodel.linalg.pieces import Piece
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import dot
from xlsmodel.problem.problem import Problem
from xlsmodel.symbolic.kernel import Kernel

# In typical sizes: the mild guess of a hidden coefficient, and the largest. Both are stable poles.
_MILD, _BOLD = 0.5, 0.9
# A start need only be rough.
_ROUGH, _RESCALINGS = Newton(4, 1e-2), 4
# Labels that differ by less than this share of their due differ by rounding. Their level is zero.
_ROUNDING = 1e-14
# The other terms of an equation are taken to be this many sigmas of its noise.
_SIGNAL_TO_NOISE = 2


class _Summand(NamedTuple):
    """A term of an equation: its known factor, and the powers of the unknown sizes, by position."""

    row: Key
    factor: Numbers
    powers: dict[int, float]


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
    guesses = np.random.default_rng(0).uniform(-_BOLD, _BOLD, (count, 1, objective.plan.count))
    guesses[0] = _MILD / np.sqrt(np.maximum(np.cumsum(sizes.hidden), 1))
    guesses[0, :, loadings(problem.kernel)] = 0.0  # from there, the data give them their signs
    theta = (guesses * sizes.hidden * sizes.theta).reshape(count * problem.members, -1)
    members = np.tile(np.arange(problem.members), count)
    plain = replace(objective, criterion=CRITERIA["xls"]).take(members)
    plain = plain.frozen(np.concatenate([theta, sizes.variances[members]], axis=1))
    held = replace(plain, region=plain.region.holding(sizes.hidden, plain.region.nearest(theta)))
    return estimate(held, _ROUGH, theta).phi.reshape(count, problem.members, -1)


@lru_cache(maxsize=256)
def loadings(kernel: Kernel) -> list[int]:
    """The coefficients by which sensors alone read latent variables that another reads directly."""
    spec, direct, reads = kernel.spec, set[str](), list[tuple[int, str, bool]]()
    for equation, (template, _, columns) in zip(spec.equations, kernel.bindings, strict=True):
        names = {s: slot.variable for s, slot in enumerate(equation.slots)}
        plain = {names[s] for s in names.keys() - {s for s, _ in template.mixed}} & spec.latent
        is_sensor = equation.output is not None and equation.output.variable in spec.sensors
        direct |= plain if is_sensor else set()
        reads += [(columns[k], names[s], is_sensor and not plain) for s, k in template.mixed]
    others = {k for k, name, is_loading in reads if not (is_loading and name in direct)}
    return sorted({k for k, _, _ in reads} - others)


def latent_variances(problem: Problem, theta: np.ndarray) -> np.ndarray:
    """Typical variances, each then scaled by its observed over its expected sum of squares."""
    spec = problem.spec
    is_plain = not spec.states and (spec.by_label or spec.is_static)
    variances = _equal_shares(problem, theta) if is_plain else _sizes(problem).variances
    draws = {error_key(spec.noise_numbers[name]) for name in spec.by_label.keys() & spec.noise}
    are_of_labels = np.array([draws.issuperset(keys) for keys in problem.noise.levels]) & (
        problem.kernel.is_pseudo_linear and not problem.noise.links
    )
    for _ in range(_RESCALINGS):
        inner = eliminate(problem, np.concatenate([theta, variances], axis=1))
        linearisation = inner.linearisation
        forces = [jacobian.T(inner.multipliers) for jacobian in linearisation.level_jacobians]
        observed = np.stack([dot(force, force) + np.zeros(len(theta)) for force in forces], axis=1)
        expected = traces(linearisation.system.factor, linearisation.level_covariances, len(theta))
        ratio = observed / expected
        is_idle = are_of_labels & (ratio < _ROUNDING * ratio.max(-1, keepdims=True))
        variances = variances * np.where(ratio > 0, ratio, 1.0) * ~is_idle
    return variances


def _equal_shares(problem: Problem, theta: np.ndarray) -> np.ndarray:
    """The variances at which each level explains as much of the residuals, with no noise drawn."""
    linearisation, noise = Linearisation(problem, theta), problem.noise
    terms = problem.spec.noise_numbers
    is_term = Stencil(
        [Piece(n, error_key(k), 0, 0, problem.sizes[k], 1) for n, k in terms.items()], problem.sizes
    )
    jacobian = linearisation.data_jacobian.rows_in(problem.spec.written)
    effects = (jacobian + jacobian @ is_term) @ noise.unit_root
    scatter = {row: np.square(r).mean(-1) for row, r in linearisation.residual.items()}
    found = np.ones((len(theta), len(noise.levels)))
    for level, direction in enumerate(noise.directions):
        squares = effects.columns_in({piece.row for piece in direction.pieces}).row_squares()
        shares = sum(each.mean(-1) / scatter[row] for row, each in squares.items())
        found[:, level] = np.where(shares > 0, 1 / (shares * len(noise.levels)), 1.0)
    return found


def _sizes(problem: Problem) -> _Sizes:
    """Solve, in logarithms, for the sizes of the unknowns that make each equation's terms equal."""
    latent, noise, members = problem.spec.latent, problem.noise, problem.members
    count = len(problem.kernel.free)
    size = count + len(noise.levels)
    # The unknowns are φ, and then the sizes of the latent variables and of the equations.
    keys: list[Key] = [*sorted(latent), *problem.equations]
    position = {key: size + k for k, key in enumerate(keys)}
    at_rest = {name: values * (name not in latent) for name, values in problem.values.items()}
    linearisation = Linearisation(problem, np.zeros((members, count)), at_rest)

    summands = [
        _Summand(row, residual.std(-1, keepdims=True), {})
        for row, residual in linearisation.residual.items()
    ]
    anchored = {summand.row for summand in summands if np.any(summand.factor)}
    for piece in linearisation.data_jacobian.columns_in(latent).pieces:
        summands.append(_Summand(piece.row, piece.values, {position[piece.column]: 1}))
    hidden = np.zeros(count, bool)
    for k, change in enumerate(linearisation.mixed):
        for piece in change.columns_in(latent).pieces:
            summands.append(_Summand(piece.row, piece.values, {position[piece.column]: 1, k: 1}))
            hidden[k] = True
    for piece in linearisation.whitened.columns_in(noise.blocks).pieces:
        signal = _SIGNAL_TO_NOISE * piece.values
        if piece.column in noise.level_of:
            summands.append(
                _Summand(piece.row, signal, {count + noise.level_of[piece.column]: 0.5})
            )
        elif piece.row not in anchored:
            summands.append(_Summand(piece.row, signal, {}))

    matrix, logs = np.zeros((len(summands), size + len(keys))), np.zeros((members, len(summands)))
    for i, (row, factor, powers) in enumerate(summands):
        log = np.log(np.abs(np.atleast_2d(factor)).mean(-1))
        if np.isfinite(log).all():
            matrix[i, [*powers, position[row]]], logs[:, i] = (*powers.values(), -1), log
    sizes = np.exp(-logs @ np.linalg.pinv(matrix).T)
    return _Sizes(hidden, sizes[:, :count], sizes[:, count:size])
