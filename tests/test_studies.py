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
    a, b = np.sqrt([np.mean(X**2), 1] / (len(X) * X.var()))
    assert repr(pickle.loads(pickle.dumps(found))).splitlines() == [
        "5 runs; Cramer-Rao bound on the std; coverage of 95% intervals",
        "parameter  estimator  true  bias  std  bound   mse  coverage  failures",
        f"a          <b>$^$        1   0.5    0  {a:5.3g}  0.25      0.0%         0",
        f"a          stuck         1     -    -  {a:5.3g}     -         -         5",
        f"b          <b>$^$        2     0    0  {b:5.3g}     0    100.0%         0",
        f"b          stuck         2     -    -  {b:5.3g}     -         -         5",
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


LINE, INPUTS = xm.models.line(), {"x": np.linspace(0, 3, 20)}


def polyfit(table):
    slope, intercept = np.polyfit(table["x"], table["y"], 1)
    table["y"][:] = 0  # which no other estimator may see
    return {"a": intercept, "b": slope, "note": "by numpy"}


def test_a_function_gets_the_same_records_as_a_fit():
    namespace = {}
    exec(LINE.export({"y": 0.5}), namespace)
    estimators = {
        "numpy": polyfit,
        "fit": {},
        "exported": namespace["estimate"],
        "called": lambda table: LINE.fit(table, {"y": 0.5}),
        "slope alone": lambda table: {"b": table["y"][-1] / 3},
    }
    study = xm.monte_carlo(
        LINE, [0, 2], INPUTS, sigma={"y": 0.5}, estimators=estimators, runs=60, rng=0
    )
    for name in ("numpy", "exported", "called"):
        np.testing.assert_allclose(study.estimates[name]["b"], study.estimates["fit"]["b"])
    assert study.coverage["exported"] == study.coverage["called"] == study.coverage["fit"]
    assert np.isnan([study.coverage["numpy"]["b"], study.mse["slope alone"]["a"]]).all()
    assert set(study.failures.values()) == {0}
    assert "nan" not in repr(study)


def test_a_function_may_give_a_vector_and_may_fail():
    def estimator(table):
        if table["y"][0] > 1:
            raise ArithmeticError
        return {"a": [0.5, np.nan if table["y"][0] < -1 else 0.1]}

    estimators = {"mine": estimator, "first": lambda table: {"a[1]": table["y"][0]}}
    options = {"equation_sigma": 1.0, "estimators": estimators, "runs": 50, "rng": 0}
    study = xm.monte_carlo(xm.models.ar(2), [0.5, 0.2], 10, **options)
    assert study.failures["mine"] == np.sum(np.abs(study.estimates["first"]["a[1]"]) > 1) > 0
    assert study.bias["mine"] == pytest.approx({"a[1]": 0, "a[2]": -0.1})


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda table: table["z"], "'mine' failed in every run, with KeyError: 'z'"),
        (lambda table: [1, 2], "'mine': it gives no estimate of a and b"),
        (lambda table: {"a": [1, 2]}, "but a is 1 number"),
    ],
)
def test_a_broken_function_is_refused(function, message):
    with pytest.raises(xm.ModelError, match=message):
        xm.monte_carlo(LINE, [0, 2], INPUTS, sigma={"y": 1}, estimators={"mine": function}, runs=5)


def test_the_likelihood_of_a_noisy_recursion_reaches_the_bound():
    errors = {"sigma": {"y": 1.0}, "equation_sigma": 1.0}
    study = xm.monte_carlo(xm.models.ar(1), [0.7], 1000, runs=800, rng=0, **errors)
    bound = study.bound.stderr["a[1]"]
    # Over 800 runs, a standard deviation has an error of 2.5%.
    assert study.variance["auto"]["a[1]"] ** 0.5 == pytest.approx(bound, rel=0.07)
    assert repr(study).splitlines()[2].split()[5] == f"{bound:.3g}"


def test_a_study_goes_without_a_bound_where_there_is_none():
    errors = {"sigma": {"y": xm.Relative(0.1)}, "equation_sigma": 0.1}
    study = xm.monte_carlo(LINE, [1, 2], INPUTS, runs=5, rng=0, **errors)
    assert study.bound is None
    assert "bound" not in repr(study)
