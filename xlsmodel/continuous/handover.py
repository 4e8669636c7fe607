"""From the course that the search found to the engine's first φ."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xlsmodel.blocks import Key
from xlsmodel.continuous import radau
from xlsmodel.continuous.options import has_process_noise
from xlsmodel.continuous.schedule import Schedule
from xlsmodel.continuous.search import Found
from xlsmodel.continuous.system import value_of
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.solvers.loop import estimate
from xlsmodel.estimation.solvers.newton import Newton

# The factors by which a variance and a parameter are moved, and the most of such moves in a row.
_LEVEL_FACTOR, _PARAMETER_FACTOR, _MOST_MOVES = 10.0, 4.0, 60
_ROUGH = Newton(30, 1e-2)
_INNER_TOLERANCE = 1e-3
# A move must gain one in χ², and this share of it.
_SLIGHT = 1e-3


def first_levels(schedule: Schedule, found: Found) -> np.ndarray:
    """Each unknown variance, from what the search left over."""
    table, system, (course, target, *_) = schedule.problem, schedule.system, found
    noise, lengths = table.noise, course.mesh.lengths[:, None]
    squares = noise.unit_root.columns_in(noise.blocks).row_squares()
    # While the equations err, readings and equations each show a part of their errors.
    share = 0.4 if has_process_noise(table) else 1.0
    sigmas = target.sigmas if share == 1 else target.fitted_to(target.misses(course)).sigmas
    draws = schedule.constants.variables(course.values, table.values)
    outputs = {number: system.unknowns.index(name) for name, number in system.numbers.items()}

    def variance(key: Key) -> float:
        number, units = table.layout.errors.get(key), squares.get(key, np.ones((1, 1)))[0]
        if key in system.inputs:
            return float(np.var(np.diff(table.values[key][0], 2)) / 12 / np.mean(units))
        if number in system.differential:
            row = course.jet[..., state := outputs[number], :]
            white = np.nansum((row[..., -1] ** 2 * radau.WEIGHTS / lengths)[lengths[:, 0] > 0])
            # Enough for a hidden state to wander by its size: far below, the likelihood is flat.
            wander = found.hidden_sizes[state] * row[..., course.field.size + state]
            least = np.mean(wander**2) * len(course.mesh.firsts) / lengths.sum()
            return float(max(white / len(sigmas) / share, least) / np.mean(units))
        output = None if number is None else table.spec.equations[number].output
        name = output.variable if output else key
        if name in draws:
            return float(np.mean(draws[name] ** 2) / np.mean(units))
        if name in table.spec.noise:
            reads = (n for n in system.unknowns if system.residuals[n].has(value_of(str(name))))
            name = next(reads)
        own = sigmas[:, system.unknowns.index(name)]
        ratios = (own**2 / units)[np.isfinite(own) & (units > 0)]
        return float(np.median(ratios) / share) if len(ratios) else np.nan

    levels = [np.nanmean([variance(key) for key in keys]) for keys in noise.levels]
    return np.where(np.greater(levels, 0), levels, 1.0)


def likeliest(
    objective: Objective, phi: np.ndarray, sizes: np.ndarray, keep_sign: np.ndarray
) -> np.ndarray:
    """φ near the top of a likelihood, given the parameters' typical ``sizes``.

    The search has no determinant to charge for a smooth path. So it takes a hidden disturbance for
    a constant: it runs its time constant to infinity, and its level to zero. Newton's method would
    come back from there slowly, or through the pole.
    """

    def value(phi: np.ndarray) -> float:
        found = objective.gradient(objective.nearest(phi[None]), (), _INNER_TOLERANCE).value
        return float(np.nan_to_num(found[0], nan=np.inf))

    def walked(phi: np.ndarray, least: float, k: int, factor: float) -> tuple[np.ndarray, float]:
        for way in factor, 1 / factor:
            factors = np.where(np.arange(len(phi)) == k, way, 1.0)
            for _ in range(_MOST_MOVES):
                if not (found := value(phi * factors)) < least - 1 - _SLIGHT * abs(least):
                    break
                phi, least = phi * factors, found
        return phi, least

    least, levels = value(phi), range(count := len(sizes), len(phi))
    for k in np.flatnonzero(phi[:count] < 0).tolist():  # under a square, a sign is lost
        if (found := value(mirrored := np.where(np.arange(len(phi)) == k, -phi, phi))) < least + 1:
            phi, least = mirrored, found
    for k in reversed(levels):
        phi, least = walked(phi, least, k, _LEVEL_FACTOR)
    for k in np.flatnonzero(
        abs(np.log(abs(phi[:count] / sizes))) > np.log(_PARAMETER_FACTOR)
    ).tolist():
        for sign in [np.sign(phi[k]) or 1] if keep_sign[k] else [1, -1]:
            reset = np.where(np.arange(len(phi)) == k, sign * sizes[k], phi)
            if (other := walked(reset, value(reset), k, _PARAMETER_FACTOR))[1] < least + 1:
                phi, least = other
    signs = np.r_[np.sign(phi[:count]) * keep_sign, np.zeros(len(levels))]
    bounds = np.where(signs == [[1], [-1]], 0.0, objective.region.box(len(phi)))
    within = replace(objective, region=replace(objective.region, bounds=bounds))
    return estimate(within, _ROUGH, phi[None]).phi[0]
