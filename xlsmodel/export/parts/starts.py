"""Points to start from."""

import numpy as np

from xlsmodel.export.parts.band import Record, true_values, without_multipliers
from xlsmodel.export.parts.given import LINEAR, following
from xlsmodel.export.parts.solver import minimise, regression


def direct(record: Record, given: np.ndarray) -> list[np.ndarray]:
    """Least squares, with the readings held exact."""
    return [regression(record, np.zeros_like(given), given)[1]]


def relaxed(record: Record, given: np.ndarray) -> list[np.ndarray]:
    """Least squares; the answer for equations that may err, less and less; and a few draws."""
    variance, p = regression(record, np.zeros_like(given), given)
    points = [p, *np.random.default_rng(0).uniform(-0.5, 1, (3, len(p)))]
    for share in (1.0, 1e-2, 1e-4):
        weights = record.weights - share * variance * (record.weights < 0)
        p = minimise(record._replace(weights=weights), p)[1]
    return [*points, p]


def survey(record: Record, given: np.ndarray) -> list[np.ndarray]:
    """The best of many draws, in sizes that the readings suggest."""
    rng, readings = np.random.default_rng(0), record.readings
    spans = np.array([1.0, len(readings), *np.ptp(readings, axis=0)])
    sizes = np.outer([1, 10], 1 / spans[spans > 0]).ravel().tolist() + spans[spans > 0].tolist()
    shape = 200 * min(len(given) - len(LINEAR), 5) ** 2, len(given)
    draws = rng.choice(sizes, shape) * rng.lognormal(-1, 1.5, shape) * rng.choice([-1, 1, 1], shape)
    draws = np.where(rng.random(shape) < 0.3, rng.choice(readings[readings != 0], shape), draws)
    found = sorted((regression(record, p, given) for p in draws), key=lambda each: each[0])
    return [p for _, p in found[:4]]


def sensed(record: Record, given: np.ndarray) -> list[np.ndarray]:
    """The search, with what is not measured as the equations have it where each parameter is 1."""
    z = true_values(record, np.nan_to_num(given, nan=1.0))
    moves = np.nan_to_num(without_multipliers(z)) * (record.weights < 1)
    return following(record._replace(readings=record.readings + moves), given)


def screened(record: Record, given: np.ndarray) -> list[np.ndarray]:
    """For many independent rows, the best minimum of some of them."""
    (length, width), equations = record.readings.shape, []
    if (step := length // 1000) < 2:
        return following(record, given)
    for function, t, own, at in record.equations:
        place, skipped = np.divmod(own // width, step)
        kept, shift = skipped == 0, place * (step - 1) * width
        equations.append((function, t[kept], (own - shift)[kept], (at - shift)[:, kept]))
    few = Record(
        record.readings[::step], record.sigmas[::step], record.weights[::step], equations, 0
    )
    return [min((minimise(few, p) for p in following(few, given)), key=lambda found: found[0])[1]]
