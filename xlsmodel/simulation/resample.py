"""A batch of records drawn from a fitted problem."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from xlsmodel.estimation.generate import generate, project, with_group_noise
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.build import magnitudes
from xlsmodel.problem.counts import with_readings_as_means
from xlsmodel.problem.limits import limited_alike
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.stationary import settled
from xlsmodel.problem.transition import has_outputs
from xlsmodel.simulation.draws import as_measured, draw_counts, draw_errors, generator, movable
from xlsmodel.symbolic.complex_pairs import Pairing

if TYPE_CHECKING:
    from xlsmodel.arguments import Seed


@np.errstate(all="ignore")
def resample(
    problem: Problem,
    phi: np.ndarray,
    variances: np.ndarray,
    entries: Vector,
    rng: Seed | None,
    runs: int,
) -> Problem:
    """A batch drawn from a fitted problem of one member, whose true values are ``entries``.

    The inputs, the first samples and the gaps stay as they are. All errors are fresh, and so is
    whatever has a law before the record. A member whose outputs cannot be generated holds NaN.
    """
    spec, noise, theta = problem.spec, problem.noise, phi[:1, : len(problem.kernel.free)]
    fitted = problem.values | entries
    true = {n: np.where(np.isnan(fitted[n]), v, fitted[n]) for n, v in problem.values.items()}
    known = replace(noise, magnitudes={}).frozen(np.atleast_2d(variances))
    started = settled(problem.with_noise(known), theta)
    errors, shifts = draw_errors(started, started.noise, rng := generator(rng), runs)
    for name in {piece.row for piece in started.noise.root.columns_in(started.noise.starts).pieces}:
        before = started.values[name] + shifts[name]
        true[name] = np.where(problem.layout.measured(name), true[name], before)
    given, errors = with_group_noise(problem, true, errors)
    true |= {name: given.values[name] for name in spec.by_label}
    if (
        (errors or given is not problem)
        and has_outputs(spec)
        and not (spec.doubt and spec.is_lagged)
    ):
        true = generate(given, theta, true, errors)
    elif errors:
        moving = known.only(spec.variable_set.__contains__)
        moving = moving if moving.blocks else movable(problem, spec.outputs or spec.variable_set)
        true = project(given.with_noise(moving), theta, true, errors)
    halves = {n: (n, f"im{n[2:]}") for n in spec.variables if n.startswith("re(")}
    pairing = Pairing(spec, halves)
    means = {
        name: np.maximum(true[name], 0.0) for name in noise.counted
    }  # but for rounding they are
    values = as_measured(true, shifts, noise, pairing) | draw_counts(problem, means, rng, runs)
    noise = replace(noise, magnitudes=magnitudes(values, noise.magnitudes, pairing))
    values, limits = limited_alike(problem, values)
    drawn = replace(problem, values=values, noise=noise, members=runs, limits=limits)
    return with_readings_as_means(drawn)
