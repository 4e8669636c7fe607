"""Fits in which the constraints or the penalty do all the work, against plain cvxpy."""

import cvxpy as cp
import numpy as np
import pytest

import xlsmodel as xm

LEVEL = xm.Model("y = level", latent="level")
Y = np.repeat([0, 2, 1, 4], 10) + np.random.default_rng(0).normal(0, 0.3, 40)
GAPPED = np.where(np.isin(np.arange(40), [9, 10, 11]), np.nan, Y)


def smoothed(y, penalty=lambda _: 0, constraints=lambda _: []):
    true, seen = cp.Variable(len(y)), np.isfinite(y)
    cost = cp.sum_squares(y[seen] - true[seen]) / 0.3**2 + penalty(true)
    cp.Problem(cp.Minimize(cost), constraints(true)).solve("CLARABEL")
    return true.value


@pytest.mark.parametrize("name", ["y", "level"])
@pytest.mark.parametrize("weight", [2, 20])
def test_total_variation(name, weight):
    fit = LEVEL.fit({"y": Y}, {"y": 0.3}, penalty=f"{weight}*abs({name}[t] - {name}[t-1])")
    expected = smoothed(Y, lambda true: weight * cp.tv(true))
    assert fit.presumed["level"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("name", ["y", "level"])
def test_a_roughness_penalty_fills_gaps(name):
    penalty = f"200*({name}[t] - 2*{name}[t-1] + {name}[t-2])**2"
    fit = LEVEL.fit({"y": GAPPED}, {"y": 0.3}, penalty=penalty)
    expected = smoothed(GAPPED, lambda true: 200 * cp.sum_squares(cp.diff(true, 2)))
    assert fit.presumed["level"] == pytest.approx(expected, abs=1e-5)
    assert fit.presumed["y"] == pytest.approx(expected, abs=1e-5)


def test_a_gap_that_is_only_confined_stays_open():
    fit = LEVEL.fit({"y": GAPPED}, {"y": 0.3}, constraints="y[t] >= y[t-1]")
    expected = smoothed(GAPPED, constraints=lambda true: [cp.diff(true) >= 0]) + 0 * GAPPED
    assert fit.presumed["y"] == pytest.approx(expected, abs=1e-4, nan_ok=True)


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_a_constraint_splits_an_unmeasured_flow(unit):
    feed = unit * np.array([10.0, 10.0, 11.0])
    model = xm.Model("F = D + B", latent="D B")
    fit = model.fit({"F": feed}, {"F": 0.3 * unit}, constraints="D == 0.4*F")
    assert fit.presumed["D"] == pytest.approx(0.4 * feed, rel=1e-5)
    assert fit.presumed["B"] == pytest.approx(0.6 * feed, rel=1e-5)
