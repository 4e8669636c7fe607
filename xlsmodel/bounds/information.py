"""Fisher's information on the parameters, for the readings that an experiment would give."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xlsmodel.bounds.spread import STEP, Spread
from xlsmodel.errors import DataError, ModelError, listed
from xlsmodel.estimation.criteria import likelihood
from xlsmodel.estimation.generate import generate, with_group_noise
from xlsmodel.estimation.inner.kkt import KKTSystem
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.inner.recursion import with_outputs
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.whitening import rotated
from xlsmodel.linalg import small
from xlsmodel.linalg.vectors import Vector, combine
from xlsmodel.problem.build import magnitudes
from xlsmodel.problem.noise import Noise
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.stationary import as_stationary, refusal
from xlsmodel.problem.steady import SteadyState
from xlsmodel.simulation.draws import draw_errors
from xlsmodel.simulation.experiment import Experiment

# A mean over simulated records takes about so many rows, which leaves some 0.2% of chance in it.
_SIMULATED_ROWS = 400_000
_NO_THETA = np.zeros((1, 0))


class Information(NamedTuple):
    """``along(basis)`` is the matrix in those coordinates; ``norms`` are near its diagonal's roots.

    ``problem`` is the one that a fit would solve. ``runs`` is the number of simulated records that
    it is a mean over, or zero if it is exact.
    """

    along: Callable[[np.ndarray], np.ndarray]
    norms: np.ndarray
    problem: Problem
    runs: int = 0


def information(experiment: Experiment, held: Collection[str]) -> Information:
    """On the parameters that are not ``held``."""
    planned, rng = experiment.problem, np.random.default_rng(0)
    has_scatter = not planned.noise.noisy.isdisjoint(planned.layout.errors)
    _require_a_law(experiment, has_scatter)
    quiet = planned.with_noise(planned.noise.only(lambda _: False))
    mean = experiment._replace(problem=quiet).true_values({}, rng, 1)
    problem = _as_fitted(experiment, mean, held, has_scatter)
    theta = np.array([[planned.fixed[name] for name in problem.kernel.free]])
    if not has_scatter:
        return _of_normal_readings(problem, theta)
    problem = with_outputs(problem)
    if not _is_normal(problem):
        return _simulated(experiment, problem, theta)
    problem = as_stationary(problem) if experiment.needs_law else problem
    if problem.kernel.coupled.isdisjoint(problem.spec.outputs):
        return _of_normal_readings(problem, theta)
    errors = draw_errors(planned, planned.noise, rng, 1)[0]
    starts = [*_random_starts(experiment, problem, mean)]
    return _of_normal_readings(problem, theta, starts, experiment.true_values(errors, rng, 1))


def unknown_starts(experiment: Experiment) -> set[str]:
    """The variables whose samples before a record are read, and neither given nor under a law."""
    layout = experiment.problem.layout
    names = () if experiment.needs_law else layout.preceded.difference(experiment.initial)
    return {name for name in names if layout.spec.depths[name]}


def _require_a_law(experiment: Experiment, has_scatter: bool) -> None:
    """Refuse readings whose law the model leaves open, or whose information has no formula here."""
    spec, noise = experiment.problem.spec, experiment.problem.noise
    if not (noise.noisy or noise.counted):
        raise ModelError("a bound needs errors to follow from. Give sigma or equation_sigma.")
    if has_scatter and not experiment.are_generated:
        why = spec.doubt or "these equations read single samples."
        raise ModelError(f"with equation errors, a bound needs the output of each equation: {why}")
    if has_scatter and (names := sorted(spec.outputs & {*noise.magnitudes, *noise.counted})):
        raise ModelError(
            f"the errors of {listed(names)} grow with true values that the equation errors "
            "make random. Such readings have no bound in closed form: give absolute sigmas."
        )
    if experiment.needs_law and (spec.inputs & noise.noisy or not has_scatter):
        raise refusal("is part of a likelihood, which needs equation errors and exact inputs")
    drawn = spec.recursive & spec.noise & spec.by_label.keys()
    if drawn and unknown_starts(experiment) & (spec.outputs - spec.noise):
        raise ModelError(
            f"{listed(sorted(drawn))} drives a recursion, and so is in the first sample of each "
            "record in a way that the model does not say. Give the samples before them in initial."
        )
    is_linked = any(
        p.row != p.column
        for p in noise.root.rows_in(noise.magnitudes).pieces
        if p.column in noise.error_blocks
    )
    if noise.magnitudes and (is_linked or experiment.pairing.parts):
        raise ModelError("a bound takes relative errors only if they are real and independent.")


def _as_fitted(
    experiment: Experiment, mean: Vector, held: Collection[str], has_scatter: bool
) -> Problem:
    """With readings that have no errors, and without the rows that read unknown earlier samples."""
    planned = experiment.problem
    spec, layout = planned.spec, planned.layout
    gaps: Vector = {name: layout.measured(name)[None] for name in spec.latent}
    noise = _at_true_values(planned.noise, mean, experiment).with_gaps(gaps)
    fixed = {name: planned.fixed[name] for name in held}
    # Outputs whose true values were given obey exact equations, but are no draws of erring ones.
    masked = planned.masked if has_scatter else layout.joins
    problem = replace(planned, values=mean, gaps=gaps, noise=noise, fixed=fixed, masked=masked)
    before: Vector = {name: ~layout.measured(name)[None] for name in unknown_starts(experiment)}
    return problem.without_rows_of(before)


def _at_true_values(noise: Noise, mean: Vector, experiment: Experiment) -> Noise:
    """Normal errors of fixed sizes that carry the information of counts and of relative errors."""
    sizes = magnitudes(mean, noise.magnitudes, experiment.pairing)
    for name, share in noise.root.diagonal_of(sizes).items():
        sizes[name] = sizes[name] / np.sqrt(1 + 2 * share**2)  # the scatter tells of the mean too
    for name in noise.counted:
        if (mean[name] < 0).any():
            raise DataError(f"the equations give the count {name} a mean below zero.")
        sizes[name] = np.sqrt(mean[name])
    return replace(noise, root=noise.root.scaled(sizes, {}), losses={}, magnitudes={})


def _is_normal(problem: Problem) -> bool:
    """Whether the readings are, or become so by a change of variables that holds no parameter."""
    spec, kernel = problem.spec, problem.kernel
    pairs = [
        {equation.slots[slot].variable for slot in pair}
        for equation, binding in zip(spec.equations, kernel.bindings, strict=True)
        for pair in binding.template.data_hessian
    ]
    bent = {name for pair in pairs if pair & spec.outputs for name in pair}
    if not bent:
        return True
    uncertain = problem.noise.uncertain & spec.variable_set
    is_plain = kernel.coupled.isdisjoint(spec.outputs)
    if hidden := sorted(uncertain & (bent | spec.outputs) if is_plain else uncertain):
        raise ModelError(
            f"the equations have errors and are nonlinear in {listed(sorted(bent))}, and the true "
            f"values of {listed(hidden)} are not seen. Such readings have no likelihood in closed "
            "form, and so no bound. Use monte_carlo to see what a fit would give."
        )
    return is_plain


def _random_starts(experiment: Experiment, problem: Problem, mean: Vector) -> Iterator[Vector]:
    """The true values after each independent cause of a record's first ones, one sigma strong.

    Those are the state before the record, and the errors of the rows that do not count.
    """
    planned, layout = with_group_noise(experiment.problem, mean, {})[0], problem.layout
    if not (drawn := unknown_starts(experiment) & planned.spec.outputs):
        return
    law = SteadyState(planned, _NO_THETA, mean)
    outputs = law.transition.outputs
    for column in law.root[0].transpose(2, 1, 0):
        entries = mean | {name: mean[name].copy() for name in drawn}
        for place, shifts in enumerate(column):
            lag, k = divmod(place, len(outputs))
            if outputs[k] in drawn:
                entries[outputs[k]][0, law.starts - 1 - lag] += shifts
        if column.any():
            yield generate(planned, _NO_THETA, entries, {})
    for key, number in planned.layout.errors.items():
        for time in range(layout.padding) if key in planned.noise.blocks else ():
            is_lost = problem.masked.get(number, False) & (np.r_[layout.rows[number].times] == time)
            if np.any(is_lost):
                errors = planned.noise.root.rows_in(layout.errors)({key: 1.0 * is_lost})
                rows: Vector = {layout.errors[each]: values for each, values in errors.items()}
                yield generate(planned, _NO_THETA, mean, rows)


def _of_normal_readings(
    problem: Problem, theta: np.ndarray, starts: Sequence[Vector] = (), noisy: Vector | None = None
) -> Information:
    """J'PJ, as a mean over any ``starts``; and the Spread, given a ``noisy`` draw to size it by."""
    at = Linearisation(problem, theta)
    factor = KKTSystem(at.problem, at.whitened).factor
    centre = at.derivatives(at.entries).jacobian

    def change(entries: Vector) -> Vector:
        return combine(at.derivatives(entries).jacobian, centre, -1)

    squares = small.diagonal(factor.gram(centre))[0]
    if noisy is not None:
        squares = squares + small.diagonal(factor.gram(change(noisy)))[0]
    norms, nearby, jacobian = np.sqrt(np.abs(squares)), [], centre
    if problem.is_stationary:  # its mean and its covariance move with θ
        jacobian = {row: columns.copy() for row, columns in centre.items()}
        for k, step in enumerate(STEP / np.where(norms > 0, norms, 1.0)):
            moves = (side * step * np.eye(len(norms))[k] for side in (-1, 1))
            low, high = (Linearisation(problem, theta + move) for move in moves)
            nearby.append((float(step), low, high))
            for row, shift in at.data_jacobian(combine(high.entries, low.entries, -1)).items():
                jacobian[row][k] += shift / (2 * step)
    spread = None if noisy is None else Spread(at, nearby)

    def along(basis: np.ndarray) -> np.ndarray:
        found = factor.gram(rotated(jacobian, basis[None]))[0]
        for entries in starts:
            found = found + factor.gram(rotated(change(entries), basis[None]))[0]
        return found + spread(basis) if spread else found

    return Information(along, norms, problem)


def _simulated(experiment: Experiment, problem: Problem, theta: np.ndarray) -> Information:
    """The mean curvature of the likelihood, over pairs of records with opposite errors."""
    planned, rng = experiment.problem, np.random.default_rng(0)
    if experiment.needs_law:
        as_stationary(problem)  # which refuses these equations
    pairs = -(-_SIMULATED_ROWS // (2 * problem.rows))
    errors = draw_errors(planned, planned.noise, rng, pairs)[0]
    total = np.zeros((theta.size, theta.size))
    for sign in (-1, 1):
        true = experiment.true_values({n: sign * e for n, e in errors.items()}, rng, pairs)
        drawn = replace(problem, values=true, members=pairs, tracked=frozenset())
        local = Objective(drawn, likelihood(drawn))(theta.repeat(pairs, 0))
        total += small.congruent(local.whole_curvature, small.inverse(local.basis)).mean(0) / 2
    total = (total + total.T) / 2
    norms = np.sqrt(np.abs(total.diagonal()))
    return Information(lambda basis: basis.T @ total @ basis, norms, problem, 2 * pairs)
