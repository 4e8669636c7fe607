"""True values that satisfy the equations, for given parameters and equation errors."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xlsmodel.estimation.inner.generated import Generated
from xlsmodel.estimation.inner.kkt import KKTSystem
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.linalg.factors.choice import factorise
from xlsmodel.linalg.vectors import Vector, combine
from xlsmodel.problem.conditional import given_groups
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.transition import MOST_PASSES, TOLERANCE, Transition, noiseless

# A row holds when it is off by this share of its terms, which is some hundreds of roundings.
_ROUNDING = 1e-13
# Terms that have decayed below this have lost their digits to underflow.
_UNDERFLOW = 1e-290
# A long recursion is cut into stretches of so many samples, and swept up to so many times.
_STRETCH, _FEWEST_STRETCHES, _MOST_SWEEPS = 100, 10, 8


def generate(problem: Problem, theta: np.ndarray, entries: Vector, errors: Vector) -> Vector:
    """The entries, with the output of every row that counts such that g = ``errors``.

    ``theta`` has one row. A member that fails holds NaN.
    """
    problem = replace(problem, blur=()) if problem.blur else problem
    bare = noiseless(problem, problem.spec.outputs)
    errors = {n: np.where(problem.masked.get(n, False), 0.0, v) for n, v in errors.items()}
    if bare.kernel.linear_in_data and (found := _solve(bare, theta, entries, errors)):
        return found
    # Pivoting takes a recursion that explodes for a singular one, so that too comes here.
    return _march(Transition(problem, theta), entries, errors)


def with_group_noise(problem: Problem, entries: Vector, errors: Vector) -> tuple[Problem, Vector]:
    """The problem once its groups' noise is drawn, and the errors of the other equations."""
    values: Vector = {name: entries[name] for name in problem.spec.by_label}
    for name in values.keys() & problem.spec.noise:
        number = problem.spec.noise_numbers[str(name)]
        is_kept = problem.masked.get(number, False)
        values[name] = np.where(is_kept, values[name], errors.get(number, 0.0))
    problem = given_groups(problem, values)
    return problem, {n: each for n, each in errors.items() if n in problem.equations}


def project(problem: Problem, theta: np.ndarray, entries: Vector, errors: Vector) -> Vector:
    """The same with no outputs: each step moves the entries least, as the noise measures it."""
    moved = problem.kernel.roles.uncertain
    problem = replace(problem, tracked=problem.spec.variable_set - problem.spec.known)
    theta = theta.repeat(_members(entries, errors), 0)
    for _ in range(MOST_PASSES):
        linearisation = Linearisation(problem, theta, entries)
        misfit = combine(linearisation.residual, errors, -1)
        sizes = {name: np.abs(v).max(-1, keepdims=True) + 0 * v for name, v in entries.items()}
        failed = _fails(misfit, linearisation.data_jacobian.map(abs)(sizes), _ROUNDING)
        if not failed.any():
            break
        steps = KKTSystem(problem, linearisation.whitened).solve(misfit).steps
        entries = combine(entries, linearisation.root(steps))
    return entries | {name: np.where(failed, np.nan, entries[name]) for name in moved}


def _members(*vectors: Vector) -> int:
    return max(len(values) for vector in vectors for values in vector.values())


def _fails(misfit: Vector, sizes: Vector, share: float) -> np.ndarray:
    """The members (members, 1) in which some row is off by more than a share of its terms."""
    holds = (np.abs(v) <= share * sizes.get(n, 0.0) + _UNDERFLOW for n, v in misfit.items())
    failed = np.zeros((1, 1), bool)
    for rows in holds:
        failed = failed | ~rows.all(-1, keepdims=True)
    return failed


def _solve(bare: Problem, theta: np.ndarray, entries: Vector, errors: Vector) -> Vector | None:
    """Linear equations, by one factorisation of Ty; None if that proves inaccurate."""
    generated = Generated(bare)
    is_generated = generated.placement.row_sums()
    rest = entries | {n: np.where(mask, 0.0, entries[n]) for n, mask in is_generated.items()}
    linearisation = Linearisation(bare, theta.repeat(_members(entries), 0), rest)
    matrix = generated.jacobian(linearisation.data_jacobian)
    right = combine(errors, linearisation.residual, -1)
    ones: Vector = {number: np.ones((1, bare.sizes[number])) for number in bare.equations}
    outputs = factorise(matrix, scales=(ones, ones)).solve(right)
    sizes = matrix.map(abs)({number: np.abs(values) for number, values in outputs.items()})
    if _fails(combine(matrix(outputs), right, -1), sizes, TOLERANCE).any():
        return None
    return combine(rest, generated.placement(outputs))


def _march(transition: Transition, entries: Vector, errors: Vector) -> Vector:
    """By Newton's method, for all members at once: sample by sample, if they depend on another."""
    problem, depth, count = transition.problem, transition.depth, len(transition.outputs)
    series = np.zeros(
        (_members(entries, errors), depth + problem.sizes[transition.outputs[0]], count)
    )
    shocks = np.zeros_like(series[:, depth:])
    for number, (name, read) in problem.layout.output_reads.items():
        series[:, depth:, number], shocks[:, read, number] = entries[name], errors.get(number, 0.0)
    length = shocks.shape[1]
    if not depth:
        transition.solve(entries, np.arange(length), series[:, :, None], shocks)
    elif length < _FEWEST_STRETCHES * _STRETCH or not _side_by_side(
        transition, entries, series, shocks
    ):
        for place in range(length):
            recent = series[:, None, place : place + depth + 1][:, :, ::-1]
            transition.solve(entries, np.array([place]), recent, shocks[:, None, place])
    return entries | {name: series[:, depth:, k] for k, name in enumerate(transition.outputs)}


def _side_by_side(
    transition: Transition, entries: Vector, series: np.ndarray, shocks: np.ndarray
) -> bool:
    """March through all stretches of the record at once, each from where the one before had ended.

    A recursion that forgets its start soon repeats its last sweep. Only then is ``series`` changed.
    """
    depth, length, trial = transition.depth, shocks.shape[1], series.copy()
    for _ in range(_MOST_SWEEPS):
        before = trial.copy()
        for first in range(_STRETCH):
            places = np.arange(first, length, _STRETCH)
            recent = trial[:, places[:, None] + np.arange(depth, -1, -1)]
            transition.solve(entries, places, recent, shocks[:, places])
            trial[:, places + depth] = recent[:, :, 0]
        rounding = np.nan_to_num(_ROUNDING * np.abs(trial).mean(1, keepdims=True))
        if np.allclose(trial, before, 0, rounding, equal_nan=True):
            series[:] = trial
            return True
    return False
