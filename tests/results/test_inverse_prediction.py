"""Calibration curves read backwards, beside groups and for tables of any shape."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import xlsmodel as xm

PLATE = np.repeat(np.arange(45), 6)


@pytest.mark.parametrize(("top", "noise"), [("T", ""), ("T[plate]", ""), ("(T + u[plate])", "u")])
def test_readings_in_any_shape_find_a_dose_in_molar_units(top, noise):
    rng, dose = np.random.default_rng(0), np.tile(np.geomspace(1e-9, 1e-6, 6), 45)
    y = rng.normal(rng.normal(100, 3, 45)[PLATE] / (1 + dose / 3e-8))
    model = xm.Model(f"y = {top}/(1 + (dose/c)**h)", parameters="T c h", noise=noise or ())
    fit = model.fit({"dose": dose, "y": y, "plate": PLATE})
    shapes = {"y": 40.0}, {"y": [40.0]}, {"y": [40.0, 40.0]}, {"y": [39, 41], "dose": np.nan}
    for table in shapes:
        found = fit.predict({**table, "plate": 7}, target="dose")["dose"].value
        assert_allclose(fit.predict({"dose": found, "plate": 7})["y"].value, 40)


@pytest.mark.parametrize("plates", [(3, 3, 3), (3, 3, 8)])
def test_one_value_from_several_plates_has_the_error_of_each(plates):
    x = np.tile(np.arange(6.0), 45)
    table = {"x": x, "y": np.random.default_rng(0).normal(PLATE + 2 * x), "plate": PLATE}
    fit = xm.Model("y = a[plate] + b*x", parameters="a b").fit(table, {"y": 1.0})
    found = fit.predict({"y": [9, 10, 14], "x": np.nan, "plate": plates}, target="x")["x"]
    by_hand = fit.derived("(11 - (a[{}] + a[{}] + a[{}])/3)/b".format(*plates))
    assert_allclose(found.value, by_hand.value)
    assert_allclose(found.stderr, np.hypot(by_hand.stderr, 3**-0.5 / fit.params["b"]))
