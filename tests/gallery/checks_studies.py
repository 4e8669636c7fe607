"""The gallery's simulation study, against a dense simulation and the limit of a long record."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar


def xls_limit(pole):
    """Where the cost of an endless record is least, from the spectrum of the measurements."""
    delay = np.exp(1j * np.linspace(0, 2 * np.pi, 4000, endpoint=False))
    spectrum = 1 + np.abs(1 - pole * delay) ** -2

    def cost(a):
        gain = np.abs(1 - a * delay) ** 2
        return np.mean(spectrum * gain / (1 + gain))

    return minimize_scalar(cost, bounds=(0, 1), method="bounded").x


def dense_estimates(y):
    """XLS and ML for each column, minimised over a grid."""
    n, grid, costs = len(y), np.linspace(-1.5, 1.5, 601), []
    for a in grid:
        recursion = np.eye(n) - a * np.eye(n, k=-1)
        root = np.linalg.cholesky(np.eye(n) + recursion @ recursion.T)
        cost = np.square(np.linalg.solve(root, recursion) @ y).sum(0)
        costs.append([cost, cost + 2 * np.log(np.diag(root)).sum()])
    return grid[np.argmin(costs, axis=0)]


def check_short_and_long_records(namespace):
    short, long, medium = (namespace[name] for name in ("short", "long", "medium"))
    e, noise = np.random.default_rng(0).normal(size=(2, 50, 4000))
    y = np.linalg.solve(np.eye(50) - 0.9 * np.eye(50, k=-1), e) + noise
    # A few wild estimates make a mean squared error too unsteady to compare; quartiles are not.
    for name, dense in zip(("XLS", "ML"), dense_estimates(y), strict=True):
        found = np.percentile(short.estimates[name]["a"], [25, 50, 75])
        assert found == pytest.approx(np.percentile(dense, [25, 50, 75]), abs=0.01)
    assert short.mse["XLS"]["a"] < 0.6 * short.mse["ML"]["a"]
    assert 0.9 + long.bias["XLS"]["a"] == pytest.approx(xls_limit(0.9), abs=0.004)
    assert abs(long.bias["ML"]["a"]) < 0.004 < 0.04 < long.bias["XLS"]["a"]
    assert medium.mse[namespace["best"]]["a"] < 0.7 * medium.mse["XLS"]["a"]


def check_two_thermocouples(ns):
    study = ns["study"]
    for name in "rk":
        assert study.mse["XLS"][name] ** 0.5 == pytest.approx(study.bound.stderr[name], rel=0.15)
        assert study.mse["XLS"][name] < min(
            study.mse[e][name] for e in ns["estimators"] if e != "XLS"
        )
    assert study.bound.stderr["k"] == pytest.approx(0.001, rel=0.5)
    assert np.all(np.abs(ns["lags"].value + 1 / np.log([0.75, 0.9])) < 3 * ns["lags"].stderr)
    assert ns["result"]["params"] == pytest.approx(ns["fit"].params, rel=1e-6)
    assert ns["result"]["stderr"] == pytest.approx(ns["fit"].stderr, rel=1e-6)
