"""Inputs that answer the outputs."""

import numpy as np
import pytest
from scipy import signal

import xlsmodel as xm

PLANT = xm.Model("y[t] = a*y[t-1] + b*u[t-1]", "a b")


def loop(seed, n, gain=0.5, seen=0.0, input_noise=0.0):
    """A controller that sees this share of the sensor's noise, and follows a slow set point."""
    rng = np.random.default_rng(seed)
    e, v, w = rng.normal(size=(3, n))
    v, y, u = 0.5 * v, np.zeros(n), signal.lfilter([1], [1, -0.7], w)
    for t in range(1, n):
        y[t] = 0.8 * y[t - 1] + u[t - 1] + e[t]
        u[t] -= gain * (y[t] + seen * v[t])
    return {"y": y + v, "u": rng.normal(u, input_noise)}


def scores(fit):
    return np.abs(fit.theta - [0.8, 1]) / np.sqrt(np.diag(fit.cov))


@pytest.mark.parametrize("input_noise", [0, 0.4])
@pytest.mark.parametrize("seen", [0, 1])
def test_the_plant_is_found_whatever_the_controller_saw(seen, input_noise):
    fit = PLANT.fit(loop(0, 20_000, 0.5, seen, input_noise), {"y": 0.5, "u": input_noise}, 1.0)
    assert scores(fit).max() < 3
    assert fit.stderr["b"] < 0.03


def test_a_named_criterion_keeps_its_bias_and_says_so():
    data = loop(0, 20_000)
    named, fit = (PLANT.fit(data, {"y": 0.5}, 1.0, criterion=c) for c in ("ml", "auto"))
    assert scores(named).max() > 6
    assert "Biased: the inputs answer the outputs" in named.summary()
    assert "with a closed loop" in fit.summary()


def test_an_open_loop_is_left_as_it_is():
    tables = [loop(seed, 500, gain=0, input_noise=0.4) for seed in range(30)]
    auto, named = (
        PLANT.fit_many(tables, {"y": 0.5, "u": 0.4}, 1.0, criterion=criterion, progress=False)
        for criterion in ("auto", "debiased")
    )
    assert auto.params["b"] == pytest.approx(named.params["b"])
    assert "loop" not in auto[0].summary()


@pytest.mark.slow
def test_gaps_records_an_unknown_level_and_units():
    rng, records = np.random.default_rng(0), [loop(seed, 4000) for seed in range(3)]
    for record in records:
        record["y"][rng.random(4000) < 0.1] = np.nan
    fit = PLANT.fit(records, {"y": 0.5}, xm.ESTIMATE)
    assert scores(fit).max() < 3
    other = PLANT.fit(
        [{"y": 1e3 * r["y"], "u": r["u"] / 1e3} for r in records], {"y": 500}, xm.ESTIMATE
    )
    assert other.theta == pytest.approx(fit.theta * [1, 1e6], rel=1e-4)
    assert fit.conf_int(method="profile")["b"] == pytest.approx(fit.conf_int()["b"], abs=0.01)


def test_a_record_with_no_reading_of_the_output_changes_nothing():
    data = loop(0, 2000)
    empty = {"u": data["u"][:9], "y": np.full(9, np.nan)}
    fit, other = (PLANT.fit(records, {"y": 0.5}, 1.0) for records in (data, [data, empty]))
    assert "with a closed loop" in other.summary()
    assert other.theta == pytest.approx(fit.theta, rel=1e-5)


def test_a_loss_on_the_readings_keeps_the_remedy():
    fit = PLANT.fit(loop(0, 5000), {"y": 0.5}, 1.0, loss=xm.Huber())
    assert "and a closed loop" in fit.summary()
    assert scores(fit).max() < 3
