"""True values that satisfy the equations, for given parameters and equation errors."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from xlsmodel.estimation.inner.kkt import KKTSystem
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.linalg.factors.choice import factorise
from xlsmodel.linalg.stencil import Stencil, between
from xlsmodel.linalg.vectors import Vector, combine
from xlsmodel.problem.problem import Problem
from xlsmodel.simulation.transition import (
    MOST_PASSES,
    TOLERANCE,
    Transition,
    noiseless,
    output_reads,
)


def generate(problem: Problem, theta: np.ndarray, entries: Vector, errors: Vector) -> Vector:
    """The entries, with the output of every row that counts such that g = ``errors``.

    ``theta`` has one row. A member that fails holds NaN.
    """
    bare = noiseless(problem, problem.spec.outputs)
    errors = {n: np.where(problem.masked.get(n, False), 0.0, own) for n, own in errors.items()}
    if bare.kernel.linear_in_data and (found := _solve(bare, theta, entries, errors)):
        return found
    # Pivoting takes a recursion that explodes for a singular one, so that too comes here.
    return _march(Transition(problem, theta), entries, errors)


def project(problem: Problem, theta: np.ndarray, entries: Vector, errors: Vector) -> Vector:
    """The same with no outputs: each step moves the entries least, as the noise measures it."""
    moved = problem.kernel.roles.uncertain
    problem = replace(problem, tracked=problem.spec.variable_set - problem.spec.known)
    theta = theta.repeat(_members(entries, errors), 0)
    for _ in range(MOST_PASSES):
        linearisation = Linearisation(problem, theta, entries)
        misfit = combine(linearisation.residual, errors, -1)
        sizes = {
            name: np.abs(own).max(-1, keepdims=True) + 0 * own for name, own in entries.items()
        }
        failed = _fails(misfit, linearisation.data_jacobian.map(abs)(sizes), 1e-13)
        if not failed.any():
            break
        entries = combine(
            entries,
            linearisation.root(KKTSystem(problem, linearisation.whitened).solve(misfit).steps),
        )
    return entries | {name: np.where(failed, np.nan, entries[name]) for name in moved}


def _members(*vectors: Vector) -> int:
    return max(len(own) for vector in vectors for own in vector.values())


def _fails(misfit: Vector, sizes: Vector, share: float) -> Any:
    """The members (members, 1) in which some row is off by more than a share of its terms."""
    holds = (np.abs(own) <= share * sizes.get(n, 0.0) + 1e-290 for n, own in misfit.items())
    return sum((~own.all(-1, keepdims=True) for own in holds), np.zeros((1, 1))) > 0


def _solve(bare: Problem, theta: np.ndarray, entries: Vector, errors: Vector) -> Vector | None:
    """Linear equations, by one factorisation of Ty; None if that proves inaccurate."""
    pieces = []
    for number, (name, read) in output_reads(bare).items():
        size, live = bare.sizes[number], 1.0 * ~bare.masked[number] if number in bare.masked else 1
        pieces.append(between(name, number, read, slice(0, size), size, live))
    generated = Stencil(pieces, bare.sizes)
    rest = entries | {n: np.where(own, 0.0, entries[n]) for n, own in generated.row_sums().items()}
    linearisation = Linearisation(bare, theta.repeat(_members(entries), 0), rest)
    idle = Stencil.diagonal({n: 1.0 * masked for n, masked in bare.masked.items()}, bare.sizes)
    matrix, right = (
        linearisation.data_jacobian @ generated + idle,
        combine(errors, linearisation.residual, -1),
    )
    ones = {number: np.ones((1, bare.sizes[number])) for number in bare.equations}
    outputs = factorise(matrix, scales=(ones, ones)).solve(right)
    sizes = matrix.map(abs)({number: np.abs(own) for number, own in outputs.items()})
    if _fails(combine(matrix(outputs), right, -1), sizes, TOLERANCE).any():
        return None
    return combine(rest, generated(outputs))


def _march(transition: Transition, entries: Vector, errors: Vector) -> Vector:
    """By Newton's method, for all members at once: sample by sample, if they depend on another."""
    problem, depth, count = transition.problem, transition.depth, len(transition.outputs)
    series = np.zeros(
        (_members(entries, errors), depth + problem.sizes[transition.outputs[0]], count)
    )
    shocks = np.zeros_like(series[:, depth:])
    for number, (name, read) in output_reads(problem).items():
        series[:, depth:, number], shocks[:, read, number] = entries[name], errors.get(number, 0.0)
    places = np.arange(shocks.shape[1])
    for place in places if depth else ():
        recent = series[:, None, place : place + depth + 1][:, :, ::-1]
        transition.solve(entries, np.array([place]), recent, shocks[:, None, place])
    if not depth:
        transition.solve(entries, places, series[:, :, None], shocks)
    return entries | {name: series[:, depth:, k] for k, name in enumerate(transition.outputs)}
