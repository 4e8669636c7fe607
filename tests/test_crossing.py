"""Features crossed with each other: an answer that checks, or a refusal with a true reason."""

import contextlib
import pickle
import warnings
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytest
import sympy
from matplotlib import pyplot

import xlsmodel as xm


class Kind(NamedTuple):
    """A model, its equations again in numpy, and true values that satisfy them."""

    text: str
    params: dict[str, Any]
    residuals: Any
    truth: Any
    latent: str = ""


def recursion(pole, inputs):
    series = np.array(inputs)
    for t in range(1, len(series)):
        series[t] += pole * series[t - 1]
    return series


KINDS = {
    "static": Kind(
        "y = a + b*x",
        {"a": 1.0, "b": 2.0},
        lambda a, b, x, y: [y - a - b * x],
        lambda x: {"x": x, "y": 1 + 2 * x},
    ),
    "lagged": Kind(
        "y[t] = a*y[t-1] + b*x[t]",
        {"a": 0.5, "b": 1.0},
        lambda a, b, x, y: [y[1:] - a * y[:-1] - b * np.broadcast_to(x, y.shape)[1:]],
        lambda x: {"x": x, "y": recursion(0.5, x)},
    ),
    "system": Kind(
        "y = a*x; z = b*y + a",
        {"a": 2.0, "b": -1.0},
        lambda a, b, x, y, z: [y - a * x, z - b * y - a],
        lambda x: {"x": x, "y": 2 * x, "z": 2 - 2 * x},
    ),
    "latent": Kind(
        "s[t] = a*s[t-1] + b*x[t]; y[t] = s[t]",
        {"a": 0.5, "b": 1.0},
        lambda a, b, s, x, y: [s[1:] - a * s[:-1] - b * np.broadcast_to(x, s.shape)[1:], y - s],
        lambda x: {"x": x, "y": recursion(0.5, x)},
        latent="s",
    ),
    "nonlinear": Kind(
        "y = b*exp(a*x)",
        {"a": 0.5, "b": 2.0},
        lambda a, b, x, y: [y - b * np.exp(a * x)],
        lambda x: {"x": x, "y": 2 * np.exp(x / 2)},
    ),
    "implicit": Kind(
        "(x - a)^2 + y^2 = b",
        {"a": 1.0, "b": 4.0},
        lambda a, b, x, y: [(x - a) ** 2 + y**2 - b],
        lambda x: {"x": 1 + 2 * np.cos(2 * x), "y": 2 * np.sin(2 * x)},
    ),
    "complex": Kind(
        "y = a + b*x",
        {"a": 1.0, "b": 2j},
        lambda a, b, x, y: [y - a - b * x],
        lambda x: {"x": np.exp(2j * x), "y": 1 + 2j * np.exp(2j * x)},
    ),
    "no parameters": Kind(
        "y = x + z",
        {},
        lambda x, y, z: [y - x - z],
        lambda x: {"x": x, "y": x + x**2, "z": x**2},
    ),
    "free-form": Kind(
        "y[0] = a*x[0]; y[1] = a*x[1] + x[0]; y[2] = a*x[2] + x[1]",
        {"a": 2.0},
        lambda a, x, y: [y[0] - a * x[0], y[1] - a * x[1] - x[0], y[2] - a * x[2] - x[1]],
        lambda x: {"x": x[:3], "y": 2 * x[:3] + np.r_[0, x[:3]][:-1]},
    ),
}
SHAPES = ["plain", "gaps", "records", "scalar", "tiny"]
ERRORS = {
    "none": {},
    "output": {"sigma": {"y": 0.1}},
    "both": {"sigma": {"x y": 0.1}},
    "columns": {"sigma": {"x": 0.05, "y": "spread"}},
    "all": {"sigma": {"x y": 0.1}, "equation_sigma": 0.2},
    "relative": {"sigma": {"y": xm.Relative(0.05)}},
    "shared level": {"sigma": {("x", "y"): xm.ESTIMATE}},
    "equation level": {"sigma": {"y": 0.05}, "equation_sigma": xm.ESTIMATE},
    "common factor": {"sigma": {"x y": 0.1}, "absolute_sigma": False},
    "correlated": {"sigma": {"x y": 0.1}, "correlation": {("x", "y"): 0.5}},
    "covariance": {"covariance": {"y": 0.01}},
    "weights": {"weights": xm.Weights(g=25, x=100)},
}
EXTRAS = {
    "criterion": ["xls", "jmap", "ml", "debiased", "ls", "tls", "stls"],
    "solver": ["acm", "newton", "cvxpy"],
    "constraints": ["a <= 0.4", "a + b == 2", "y[t] <= 3"],
    "loss": [xm.Huber(1.0), xm.L1()],
    "equation_loss": [xm.Huber(1.0), xm.L1()],
    "penalty": ["0.5*abs(a)"],
    "fixed": [{"a": 0.4}],
    "initial": [0],
}
USES = {
    "summary": lambda fit, data: (str(fit.summary()), fit._repr_html_(), repr(fit)),
    "numbers": lambda fit, data: (fit.mswd, fit.pvalue, fit.aic, fit.bic, fit.history),
    "levels": lambda fit, data: (fit.sigma_stderr, fit.equation_sigma_stderr),
    "tables": lambda fit, data: (fit.to_frame(), fit.covariance("linearized")),
    "diagnose": lambda fit, data: str(fit.diagnose()),
    "derived": lambda fit, data: fit.derived("a/2").conf_int(),
    "predict": lambda fit, data: fit.predict(data),
    "inverse": lambda fit, data: fit.predict(data, target="x"),
    "free run": lambda fit, data: fit.predict(data, horizon=None),
    "forecast": lambda fit, data: fit.forecast(2, {"x": [1.0, 2.0]}),
    "score": lambda fit, data: str(fit.score(data)),
}
NEVER_REFUSED = ("summary", "numbers", "levels", "tables")
SLOW_USES = {
    "plot": lambda fit, data: fit.plot(),
    "residual plot": lambda fit, data: fit.plot("residuals"),
    "profile": lambda fit, data: fit.conf_int(method="profile"),
    "bootstrap": lambda fit, data: fit.conf_int(0.5, "bootstrap", runs=8),
    "half-steps": lambda fit, data: (fit.theta_step(), fit.x_step()),
}


@cache
def model_of(kind):
    return xm.Model(KINDS[kind].text, list(KINDS[kind].params), latent=KINDS[kind].latent)


def measure(kind, shape, rng):
    def record(n):
        truth = KINDS[kind].truth(rng.uniform(0.2, 3, n))
        table = {name: own + rng.normal(0, 0.05, len(own)) for name, own in truth.items()}
        return table | {"spread": rng.uniform(0.05, 0.2, len(table["y"]))}

    if shape == "records":
        return [record(9), record(6)]
    table = record(rng.integers(1, 5) if shape == "tiny" else 14)
    if shape == "gaps":
        for name in "xyy":
            table[name][rng.integers(len(table[name]))] = np.nan
    if shape == "scalar":
        table["x"] = table["x"][0]
    return table


def records(value):
    return [np.asarray(own) for own in (value if isinstance(value, list) else [value])]


def flat(value):
    return np.hstack([own.ravel() for own in records(value)])


def assert_close(found, expected, what):
    """NaN stands for a value that nothing determines, and agrees with anything."""
    assert not np.any(np.abs(found - expected) > 1e-4 * (1 + np.abs(expected))), what


def check_equations(fit, kind, tables, options):
    presumed = {name: records(own) for name, own in fit.presumed.items()}
    for r, table in enumerate(tables):
        true = {name: own[r] for name, own in presumed.items()}
        for name in true.keys() & table.keys():
            adjustment = records(fit.adjustments[name])[r]
            assert_close(adjustment, true[name] - table[name], "adjustments")
        if fit.criterion == "tls":  # each row has its own copy of a sample
            continue
        for number, g in enumerate(KINDS[kind].residuals(**fit.params, **true)):
            reported, g = records(fit.equation_errors[number])[r].ravel(), np.ravel(g)
            assert_close(reported[len(reported) - len(g) :], g, "equation errors")
            if not np.any(flat(fit.equation_sigma[number])):
                assert_close(g, 0.0, "an exact equation")
    if options.get("constraints") == "y[t] <= 3":
        assert not np.any(flat(fit.presumed["y"]).real > 3 + 1e-4)


def price(errors, loss):
    size = np.abs(errors[np.isfinite(errors)])
    if isinstance(loss, xm.Huber):
        return np.where(size < 1, size**2, 2 * size - 1).sum()
    return (size if loss else size**2).sum()


def check_cost(fit, errors, options):
    if errors not in ("output", "both", "columns", "all", "covariance", "weights"):
        return
    if fit.criterion == "tls" or fit.sigma_stderr or fit.equation_sigma_stderr:
        return
    cost = 0.5 * abs(fit.params["a"]) if "penalty" in options else 0.0
    for misfits, spreads, loss in (
        (fit.adjustments, fit.sigma, options.get("loss")),
        (fit.equation_errors, fit.equation_sigma, options.get("equation_loss")),
    ):
        for key, spread in spreads.items():
            if np.any(flat(spread)):
                standardised = flat(misfits[key]) / flat(spread)
                if np.iscomplexobj(standardised):  # each part has half of the variance
                    standardised = np.sqrt(2) * standardised.view(float)
                cost += price(standardised, loss)
            else:
                assert_close(flat(misfits[key]), 0.0, "what is exact has moved")
    assert fit.cost == pytest.approx(cost, rel=1e-4, abs=1e-5)


def check_parameters(fit, errors, options):
    params, constraint = fit.params, options.get("constraints")
    for name, value in options.get("fixed", {}).items():
        assert (params[name], fit.stderr[name]) == (value, 0)
    if constraint == "a <= 0.4":
        assert params["a"].real <= 0.4 + 1e-6
    if constraint == "a + b == 2":
        assert params["a"] + params["b"] == pytest.approx(2)
    for name, (low, high) in fit.conf_int().items():
        assert not low.real > params[name].real and not high.real < params[name].real
    if constraint or fit.criterion == "debiased" or errors == "relative":
        return
    best = fit.objective(params)
    for name in params.keys() - options.get("fixed", {}).keys():
        for step in (-0.01, 0.01):
            assert not fit.objective({name: params[name] + step}) < best - 1e-5 * (1 + abs(best))


def cross(kind, shape, errors, extras, slow_use, seed):
    """Fit and check one combination. Only the fit's own refusal is raised."""
    data = measure(kind, shape, np.random.default_rng(seed))
    before, options = pickle.dumps(data), ERRORS[errors] | extras
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        fit = model_of(kind).fit(data, **options)
        assert fit.converged and np.isfinite(fit.theta).all() and fit.cost > -1e-9
        check_equations(fit, kind, data if shape == "records" else [data], options)
        check_cost(fit, errors, options)
        check_parameters(fit, errors, options)
        assert not any(np.any(flat(own) < 0) for own in fit.presumed_stderr.values())
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(fit)).cov, fit.cov)
        for name, use in (*USES.items(), (slow_use, SLOW_USES[slow_use])):
            if name in NEVER_REFUSED:
                use(fit, data)
                continue
            with contextlib.suppress(xm.XLSError):
                use(fit, data)
    pyplot.close("all")
    assert pickle.dumps(data) == before


def drawn(seed):
    rng = np.random.default_rng(seed)

    def one_of(choices):
        return list(choices)[rng.integers(len(choices))]

    extras = [(name, value) for name, values in EXTRAS.items() for value in values]
    chosen = dict(one_of(extras) for _ in range(rng.integers(4)))
    return one_of(KINDS), one_of(SHAPES), one_of(ERRORS), chosen, one_of(SLOW_USES), seed


def reasons(kind, shape, errors, extras):
    """The refusals that may be true of a combination, as an error and some of its words."""
    criterion, text = extras.get("criterion"), extras.get("constraints", "")
    is_acm, is_nonlinear = extras.get("solver") == "acm", kind in ("nonlinear", "implicit")
    has_equation_error = errors in ("none", "all", "equation level", "weights")
    is_exact = not has_equation_error or criterion in ("tls", "stls")
    is_measured = errors != "none" and criterion != "ls"
    has_noisy_x = errors not in ("none", "output", "relative", "equation level", "covariance")
    names_a = "fixed" in extras or "penalty" in extras or text.startswith("a")
    is_short = shape == "tiny" or kind == "free-form"
    rules = [
        (kind == "no parameters" and names_a, xm.ModelError, "names 'a'"),
        (kind == "complex" and "<=" in text, xm.ModelError, "the constraint is complex"),
        (kind == "complex" and errors == "weights", xm.ModelError, "weights are for real data"),
        ("loss" in extras and not is_measured, xm.ModelError, "applies to measurement errors"),
        ("equation_loss" in extras and is_exact, xm.ModelError, "applies to equation errors"),
        (criterion in ("tls", "stls") and not is_measured, xm.ModelError, "none has a sigma"),
        (criterion == "tls" and shape == "records", xm.ModelError, "takes one record"),
        (criterion == "tls" and kind == "latent", xm.ModelError, "same lags"),
        (
            criterion == "tls" and errors in ("correlated", "covariance"),
            xm.ModelError,
            "independent",
        ),
        (criterion == "ml" and (has_noisy_x or shape == "gaps"), xm.ModelError, "no likelihood"),
        (criterion in ("ml", "jmap") and kind == "implicit", xm.ModelError, "linear in the"),
        (is_acm and criterion in ("ml", "jmap", "debiased"), xm.ModelError, "XLS cost alone"),
        (is_acm and is_nonlinear, xm.NotPseudoLinearError, "is nonlinear in"),
        (extras.get("solver") == "newton" and len(extras) > 1, xm.ModelError, "simple bounds"),
        (is_short, xm.DataError, "too few rows"),
        (kind == "free-form" and shape in ("tiny", "scalar"), xm.DataError, "the model reads"),
        (shape == "scalar" and errors == "correlated", xm.DataError, "differ in length"),
        (shape == "scalar", xm.IdentifiabilityError, "cannot be told apart"),
        (kind == "system" and is_exact, xm.InfeasibleError, "contradict each other"),
        (text == "y[t] <= 3" and not is_measured, xm.InfeasibleError, "break y[t] <= 3"),
    ]
    return [(error, words) for applies, error, words in rules if applies]


@pytest.mark.parametrize("kind", KINDS)
def test_the_plain_case_has_an_answer(kind):
    cross(kind, "plain", "both", {}, "plot", 0)


@pytest.mark.parametrize(
    "case",
    [
        ("lagged", "tiny", "both", {}, "half-steps", 25),  # finished in extended precision
        ("free-form", "gaps", "none", {}, "plot", 87),  # nothing is left to estimate a level
        ("free-form", "gaps", "none", {"fixed": {"a": 0.4}}, "plot", 17),  # no observations
        ("implicit", "gaps", "output", {"loss": xm.L1()}, "plot", 2),  # a gap starts far off
        ("implicit", "gaps", "correlated", {"loss": xm.L1()}, "plot", 13),
    ],
)
def test_rare_cases_have_an_answer(case):
    cross(*case)


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.slow
def test_every_combination_is_answered_or_refused_for_a_true_reason(seed):
    case = drawn(seed)
    try:
        cross(*case)
    except xm.XLSError as refusal:
        allowed = reasons(*case[:4])
        assert any(type(refusal) is error and words in str(refusal) for error, words in allowed), (
            case
        )


CONTRADICTION = xm.InfeasibleError, "exact equations and exact data contradict each other"


@pytest.mark.parametrize(
    ("case", "seed", "refusal"),
    [
        # log det Ty depends on the true values.
        (
            ("implicit", "plain", "output", {"criterion": "jmap"}),
            0,
            (xm.ModelError, "linear in their uncertain outputs"),
        ),
        # With a penalty, exact data contradict the equations.
        (("system", "plain", "output", {"penalty": "0.5*abs(a)"}), 68, CONTRADICTION),
        # A contradiction that a parameter of 1e10 would hide.
        (("system", "scalar", "common factor", {"constraints": "a <= 0.4"}), 10, CONTRADICTION),
        # ACM starts at an answer, which is one of many.
        (
            ("static", "scalar", "output", {"solver": "acm", "constraints": "a <= 0.4"}),
            14,
            (xm.IdentifiabilityError, "a and b cannot be told apart"),
        ),
    ],
)
def test_combinations_that_are_easy_to_get_wrong_are_refused(case, seed, refusal):
    error, words = refusal
    with pytest.raises(error, match=words):
        cross(*case, "plot", seed)


@pytest.mark.parametrize("seed", [1, 2, 3, 46])
def test_a_constraint_separates_what_one_shared_reading_cannot(seed):
    data = measure("complex", "scalar", np.random.default_rng(seed))
    fit = model_of("complex").fit(data, **ERRORS["columns"], constraints="a + b == 2")
    mean = np.average(data["y"], weights=data["spread"] ** -2.0)
    assert fit.params["b"] == pytest.approx((mean - 2) / (data["x"] - 1), rel=1e-5)


X = np.arange(1.0, 7.0)
TABLE = {"x": X, "y": np.array([3.1, 4.9, 7.2, 8.8, 11.1, 13.0])}
LINE, LAGGED = model_of("static"), xm.Model("y[t] = a*y[t-1] + b*y[t-2]", "a b")
VAST = np.broadcast_to(1.0, (10**6, 10**6))
REFUSALS = [
    (lambda: xm.Model(sympy.Symbol("x<1") - sympy.Symbol("a"), "a"), "none of <"),
    (lambda: xm.Model(np.array(2.0)), "expected text"),
    (lambda: xm.Model("y = a*x", np.array(2.0)), "not a name"),
    (lambda: xm.Model.from_matrices(LINE.compile(3).A[1].todia()), "give a list"),
    (lambda: xm.Model("y = exp(a) + 0*b", "a b").fit(TABLE, {"y": 1}), "b has no effect"),
    (lambda: LINE.fit(TABLE | {"y": VAST}), "GiB"),
    (lambda: LINE.fit(TABLE, {"y": VAST}), "GiB"),
    (lambda: LINE.fit(TABLE, covariance={"y": VAST}), "GiB"),
    (lambda: LINE.fit(TABLE, covariance={(): 1.0}), "pair of variables"),
    (lambda: LINE.fit(TABLE, {"y": 1}, absolute_sigma="False"), "True or False"),
    (lambda: LINE.fit(pd.DataFrame(TABLE), {"y": pd.Series(X)[::-1]}), "different indexes"),
    (lambda: LINE.fit(TABLE).covariance(X), "linearized"),
    (lambda: LAGGED.fit(TABLE, initial=1j), "complex value"),
    (lambda: LAGGED.simulate([0.5, 0.1], 5, initial=[[1], [1, 2]]), "ragged"),
    (lambda: LAGGED.simulate([0.5, 0.1], 10**9), "GiB"),
    (lambda: LAGGED.compile(10**8), "GiB"),
    (lambda: xm.compare([LINE], TABLE, by=X), "aic"),
]


@pytest.mark.parametrize(("call", "words"), REFUSALS)
def test_bad_input_is_named(call, words):
    with pytest.raises(xm.XLSError, match=words):
        call()


def test_new_data_may_use_the_header_or_the_name():
    fit = model_of("lagged").fit({"Flow": X, "y": TABLE["y"]}, columns={"x": "Flow"})
    (a, b), y = fit.theta, TABLE["y"]
    for header in ("Flow", "x"):
        table = {header: X, "y": y}
        assert fit.predict(table)["y"].value[1:] == pytest.approx(a * y[:-1] + b * X[1:])
        assert fit.forecast(1, {header: [2.0]})["y"].value == pytest.approx([a * y[-1] + 2 * b])
        assert fit.score(table).rmse["y"] == pytest.approx(np.sqrt(fit.cost / 5))


def test_labels_count_wherever_names_are_keys():
    fit, form, backwards = LINE.fit(TABLE), LINE.compile(6), pd.Series({"b": 2.0, "a": 1.0})
    assert fit.objective(backwards) == fit.objective([1.0, 2.0])
    assert form.t0(backwards) == pytest.approx(-np.ones(6))
    rows = form.matrix(pd.DataFrame(TABLE).to_records())
    assert rows @ [1, 1, 2] == pytest.approx(TABLE["y"] - 1 - 2 * X)
    assert fit.params.get(sympy.Symbol("b")) == pytest.approx(np.polyfit(X, TABLE["y"], 1)[0])
    assert sympy.Symbol("c") not in fit.params
