"""Monte Carlo studies against closed forms."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest

import xlsmodel as xm

LINE = xm.Model("y = a + b*x", "a b")
X = np.linspace(-1, 1, 10)
TRUE = {"a": 1.0, "b": 2.0}


def test_a_regression_has_its_textbook_figures():
    estimators = {
        "given": {},
        "estimated": {"sigma": None},
        "too sure": {"sigma": {"y": 0.25}},
        "weights": {"weights": xm.Weights(g=4)},
        "wrong": {"fixed": {"b": 2.5}},
    }
    found = xm.monte_carlo(
        LINE, TRUE, {"x": X}, sigma={"y": 0.5}, estimators=estimators, runs=20_000, rng=0
    )
    for name in ("given", "estimated", "weights"):
        assert found.variance[name] == pytest.approx({"a": 0.025, "b": 0.25 / (X @ X)}, rel=0.04)
        assert found.bias[name] == pytest.approx({"a": 0, "b": 0}, abs=0.006)
        assert found.coverage[name] == pytest.approx({"a": 0.95, "b": 0.95}, abs=0.006)
        assert found.estimates[name]["b"] == pytest.approx(found.estimates["given"]["b"])
    assert found.coverage["too sure"]["b"] == pytest.approx(0.673, abs=0.012)
    assert (found.bias["wrong"]["b"], found.mse["wrong"]["b"]) == (0.5, 0.25)
    assert set(found.failures.values()) == {0}


def test_a_complex_mean():
    found = xm.monte_carlo(xm.Model("y = c", "c"), {"c": 1j}, 8, sigma={"y": 2}, runs=8000, rng=0)
    assert found.mse["auto"]["c"] == pytest.approx(4 / 8, rel=0.04)
    assert found.coverage["auto"]["c"] == pytest.approx(0.95, abs=0.008)
    assert found.plot().get_xlabel() == "error of c"
    plt.close("all")


def test_the_table_and_the_plot():
    stuck = {"solver": xm.Newton(max_iter=0), "start": {"a": 0, "b": 0}}
    estimators = {"<b>$^$": {"fixed": TRUE | {"a": 1.5}}, "stuck": stuck}
    found = xm.monte_carlo(LINE, TRUE, {"x": X}, sigma={"y": 1}, estimators=estimators, runs=5)
    assert repr(pickle.loads(pickle.dumps(found))).splitlines() == [
        "5 runs; coverage of 95% intervals",
        "parameter  estimator  true  bias  std   mse  coverage  failures",
        "a          <b>$^$        1   0.5    0  0.25      0.0%         0",
        "a          stuck         1   nan  nan   nan      nan%         5",
        "b          <b>$^$        2     0    0     0    100.0%         0",
        "b          stuck         2   nan  nan   nan      nan%         5",
    ]
    assert "<td>&lt;b&gt;$^$</td>" in found._repr_html_()
    axes = found.plot()
    axes[0].figure.canvas.draw()
    assert [own.get_xlabel() for own in axes] == ["a", "b"]
    plt.close("all")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"estimators": ["ml"]}, "must map names"),
        ({"estimators": {"mine": {"critrion": "ml"}}}, "estimator 'mine': fit has no option"),
        ({"runs": 1}, "runs"),
        ({"runs": 10**12}, "runs"),
        ({"level": 95}, "level"),
        ({"sigma": {"y": xm.ESTIMATE}}, "needs a number"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(xm.XLSError, match=words):
        xm.monte_carlo(LINE, TRUE, {"x": X}, **{"sigma": {"y": 1}, "runs": 4} | options)
