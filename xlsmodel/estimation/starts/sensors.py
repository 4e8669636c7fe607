"""First guesses of latent variables in a nonlinear model, from the sensors that read them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xlsmodel.blocks import Block, Kind
from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.counts import for_starts
from xlsmodel.problem.gaps import filled
from xlsmodel.problem.problem import Problem


def with_sensed_states(problem: Problem) -> Problem:
    """With a guess for each that equations without parameters determine at most samples."""
    spec, kernel = problem.spec, problem.kernel
    is_surveyed = spec.is_static and not kernel.linear_in_parameters
    is_wanted = is_surveyed or spec.states & kernel.curved_in
    names = (spec.states - problem.guesses.keys()) if is_wanted else ()
    others: Vector = {
        number: np.ones((1, problem.sizes[number]), bool)
        for number, (equation, binding) in enumerate(
            zip(spec.equations, kernel.bindings, strict=True)
        )
        if binding.template.jacobian or spec.measured.isdisjoint(s.variable for s in equation.slots)
    }
    if not names or len(others) == len(spec.equations):
        return problem
    rough = for_starts(problem)
    noise = rough.noise.frozen(np.ones((1, len(problem.noise.levels))))
    sensors = replace(rough, noise=noise, masked=problem.masked | others)
    inner = eliminate(sensors, np.ones((problem.members, len(kernel.free))))
    factor, entries, found = inner.system.factor, inner.entries(names), Vector()
    if inner.linearisation.hessian:
        entries = _reined_in(inner, entries)
    undetermined = factor.undetermined() if factor.deficient else {}
    for name in names:
        is_open = ~np.isfinite(entries[name]) | undetermined.get(Block(Kind.GAP, name), False)
        if is_open.mean() < 0.5:
            found[name] = np.where(
                problem.gaps[name], filled(entries[name], is_open), entries[name]
            )
    return problem.with_guesses(found)


def _reined_in(inner: InnerSolution, entries: Vector) -> Vector:
    """A sensor that turns, or a reading beyond its range, may fling states to far branches.

    Then each goes no further from the median than the sensors' tangent there would take it.
    """
    problem, here = inner.problem, inner.linearisation
    middles: Vector = {
        name: np.median(np.nan_to_num(values), -1, keepdims=True) * np.ones_like(values)
        for name, values in entries.items()
    }
    tangent = Linearisation(replace(problem, values=problem.values | middles), here.phi)
    slopes, usual = (each.data_jacobian.columns_in(entries).T for each in (here, tangent))
    is_flung = np.isnan(inner.cost)[:, None]
    for products in slopes.row_dots(usual).values():
        is_flung = is_flung | (products < 0).any(-1, keepdims=True)
    if not is_flung.any():
        return entries
    straight = InnerSolution(tangent).entries(entries.keys())
    return {
        name: np.where(
            is_flung & (np.abs(straight[name] - middle) < np.abs(entries[name] - middle)),
            straight[name],
            entries[name],
        )
        for name, middle in middles.items()
    }
