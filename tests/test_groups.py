"""Parameters for each label of a group, against R, statsmodels and dense least squares."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import least_squares

import xlsmodel as xm
from tests.reference.cases import published

ENZYME = xm.Model("rate = Vm[state]*conc/(K + conc)", parameters="Vm K")
DECAY = xm.Model("y = a*exp(-k[g]*x) + c[g]", parameters="a k c")
LINES = xm.Model("y = a[g] + b*x", parameters="a b")
# The entries of so few labels are in θ, and those of so many are eliminated.
BOTH_SIZES = pytest.mark.parametrize("labels", [3, 45])


def decays(labels, rng, rows=10):
    """Shuffled rows, and the true a, k and c."""
    g = rng.permutation(np.repeat(np.arange(labels), rows))
    x, k, c = rng.uniform(0, 4, len(g)), rng.uniform(0.6, 2, labels), rng.normal(size=labels)
    y = 2 * np.exp(-k[g] * x) + c[g] + 0.01 * rng.normal(size=len(g))
    return {"g": g, "x": x, "y": y}, np.r_[2, k, c]


def curve(theta, table):
    k, c = np.split(theta[1:], 2)
    return theta[0] * np.exp(-k[table["g"]] * table["x"]) + c[table["g"]]


def dense_fit(table, start):
    found = least_squares(lambda p: curve(p, table) - table["y"], start, "cs", xtol=1e-14)
    scale = 2 * found.cost / (len(table["y"]) - len(start))
    return found.x, scale * np.linalg.inv(found.jac.T @ found.jac)


def test_puromycin_has_the_answer_of_r():
    fit = ENZYME.fit(published("puromycin"))
    assert [*fit.params] == ["Vm[treated]", "Vm[untreated]", "K"]
    assert fit.theta == pytest.approx([208.63007, 166.60410, 0.05797183], rel=1e-6)
    assert [*fit.stderr.values()] == pytest.approx([5.80399, 5.80743, 0.00591018], rel=1e-5)
    assert fit.cost == pytest.approx(2240.89, rel=1e-5)


def test_theophs_subjects_come_out_on_one_branch():
    text = "conc = Dose*A/(V[Subject]*(A - E))*(exp(-E*Time) - exp(-A*Time))"
    model = xm.Model(f"A := ka[Subject]; E := ke[Subject]; {text}", parameters="ka ke V")
    fit = model.fit(published("theoph"))
    slow, fast = np.sort([fit.params["ka"], fit.params["ke"]], axis=0)
    assert len({*(fit.params["ka"] == fast)}) == 1
    assert [fast[0], slow[0], fast[6], slow[6]] == pytest.approx(
        [1.77741, 0.0539546, 0.679737, 0.102246], rel=1e-4
    )


@BOTH_SIZES
def test_a_global_fit_is_dense_least_squares(labels):
    rng = np.random.default_rng(labels)
    table, true = decays(labels, rng)
    fit, (theta, covariance) = DECAY.fit(table), dense_fit(table, true)
    assert bool(fit.task.spec.groups.inner) == (labels > 3)
    assert fit.theta == pytest.approx(theta, abs=1e-6)
    assert fit.cov == pytest.approx(covariance, rel=1e-4, abs=1e-10)
    errors = np.sqrt(np.diag(covariance))
    assert [*fit.stderr.values()] == pytest.approx(errors, rel=1e-4)
    assert fit.dof == 10 * labels - len(theta)
    assert np.mean(fit.conf_int()["k"], axis=0) == pytest.approx(theta[1 : 1 + labels], abs=1e-6)

    slopes = np.r_[0, 1 / theta[2], -theta[1] / theta[2] ** 2]
    for ratio in ("k[0]/k[1]", lambda p: p["k[0]"] / p["k[1]"]):
        spread = np.sqrt(slopes @ covariance[:3, :3] @ slopes)
        assert fit.derived(ratio).stderr == pytest.approx(spread, rel=1e-4)
    lives = fit.derived("1/k")
    assert lives.stderr == pytest.approx((errors / theta**2)[1 : 1 + labels], rel=1e-4)

    new = {"g": np.array([2, 0, 2]), "x": np.array([0.5, 1.0, 5.0])}
    jacobian = np.array([curve(theta + 1e-20j * e, new).imag * 1e20 for e in np.eye(len(theta))])
    found = fit.predict(new)["y"]
    assert found.value == pytest.approx(curve(theta, new), abs=1e-6)
    assert found.stderr**2 == pytest.approx(np.diag(jacobian.T @ covariance @ jacobian), rel=1e-3)
    assert fit.score(table).cost == pytest.approx(fit.dof, rel=1e-6)
    assert pickle.loads(pickle.dumps(fit)).theta == pytest.approx(fit.theta)


@BOTH_SIZES
def test_crossed_groups_are_a_regression_on_dummies(labels):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"g": np.repeat(range(labels), 6), "h": list("pqr") * 2 * labels})
    frame["x"], frame["y"] = rng.normal(size=(2, len(frame)))
    model = xm.Model("y = a[g] + d[h] + b*x", parameters="a d b")
    fit, peer = model.fit(frame, fixed={"d[p]": 0}), smf.ols("y ~ 0 + C(g) + h + x", frame).fit()
    free = [name for name in fit.params if name != "d[p]"]
    assert [fit.params[name] for name in free] == pytest.approx(peer.params.values)
    assert [fit.stderr[name] for name in free] == pytest.approx(peer.bse.values)
    assert (fit.loglike, fit.aic - 2) == pytest.approx((peer.llf, peer.aic))
    with pytest.raises(xm.IdentifiabilityError, match="cannot be told apart"):
        model.fit(frame)


def test_nested_groups_have_an_entry_for_each_pair():
    frame = pd.DataFrame({"site": list("NNNNSS"), "plot": [1, 1, 2, 2, 1, 1], "y": range(6)})
    fit = xm.Model("y = m[site, plot]", parameters="m").fit(frame)
    assert fit.params == pytest.approx({"m[N, 1]": 0.5, "m[N, 2]": 2.5, "m[S, 1]": 4.5})
    assert fit.derived("m[S, 1] - m[N, 1]").value == pytest.approx(4)
    assert fit.groups["site, plot"] == (("N", 1), ("N", 2), ("S", 1))


@BOTH_SIZES
def test_noisy_inputs_give_demings_line_within_the_groups(labels):
    rng = np.random.default_rng(1)
    g, true = np.repeat(range(labels), 8), rng.normal(size=8 * labels)
    x, y = true + 0.3 * rng.normal(size=(2, len(g))) + [0 * g, g + true]
    centred = np.array([(v.reshape(-1, 8).T - v.reshape(-1, 8).mean(1)).ravel() for v in (x, y)])
    axis = np.linalg.svd(centred)[0][:, 0]
    fit = LINES.fit({"g": g, "x": x, "y": y}, sigma={"x y": 0.3})
    assert fit.params["b"] == pytest.approx(axis[1] / axis[0])


def test_many_short_records_have_no_nickell_bias():
    model, rng = xm.Model("y[t] = c[id] + a*y[t-1]", parameters="c a"), np.random.default_rng(0)
    levels, y = rng.normal(size=400), np.zeros((30, 400))
    for t in range(1, 30):
        y[t] = levels + 0.4 * y[t - 1] + rng.normal(size=400)
    table = {"id": np.repeat(range(400), 10), "y": y[-10:].T.ravel()}
    fit, plain = (model.fit(table, by="id", criterion=name) for name in ("auto", "ls"))
    assert abs(fit.params["a"] - 0.4) < 2 * fit.stderr["a"] < (0.4 - plain.params["a"]) / 3


def test_labels_of_a_definition_move_with_it():
    """Months with autoregressive errors: generalised least squares, given the first sample."""
    rng = np.random.default_rng(0)
    month, y = np.arange(60) % 3, rng.normal(size=60).cumsum() / 3
    model = xm.Model("d := y - m[month]; d[t] = rho*d[t-1]", parameters="m rho", outputs="y")
    fit = model.fit({"month": month, "y": y}, time=False)
    peer = least_squares(lambda p: (d := y - p[month])[1:] - p[3] * d[:-1], np.r_[0, 0, 0, 0.5])
    assert fit.theta == pytest.approx(peer.x, abs=1e-4)


def test_each_peak_is_found_at_a_place_of_its_own():
    rng = np.random.default_rng(0)
    g, x, places = np.repeat(range(30), 40), np.tile(np.linspace(0, 20, 40), 30), rng.random(30)
    y = 3 * np.exp(-(((x - 2 - 16 * places[g]) / 0.9) ** 2)) + 0.05 * rng.normal(size=len(g))
    model = xm.Model("y = a[g]*exp(-((x - m[g])/w)**2)", parameters="a m w")
    fit = model.fit({"g": g, "x": x, "y": y})
    assert fit.params["m"] == pytest.approx(2 + 16 * places, abs=0.1)
    assert abs(fit.params["w"]) == pytest.approx(0.9, abs=0.02)


@BOTH_SIZES
def test_entries_are_fixed_bounded_and_measured_by_name(labels):
    table, _ = decays(labels, np.random.default_rng(2))
    table["g"] = np.array([f"run {k}" for k in range(labels)])[table["g"]]
    free, is_first = LINES.fit(table), table["g"] == "run 0"
    held = LINES.fit(table, fixed={"a": {"run 0": 9}})
    assert (held.params["a[run 0]"], held.stderr["a[run 0]"], held.dof) == (9, 0, free.dof + 1)
    for bound in ("a[run 0] >= 9", "a['run 0'] >= 9"):
        assert LINES.fit(table, constraints=bound).theta == pytest.approx(held.theta)
    assert LINES.fit(table, constraints="a <= 0").params["a"].max() == 0
    measured = LINES.fit(table, {"y": 1}, prior={"a[run 0]": (9, 1)}, fixed={"b": 0})
    assert measured.params["a[run 0]"] == pytest.approx(np.r_[table["y"][is_first], 9].mean())


@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([3, 25]), st.sampled_from([1e-6, 1e5]))
def test_row_order_units_and_the_kind_of_label_change_nothing(seed, labels, unit):
    rng = np.random.default_rng(seed)
    table, _ = decays(labels, rng)
    other = pd.DataFrame(table).sample(frac=1, random_state=seed)
    other = other.assign(
        g=pd.Categorical(other.g.astype(float)), x=other.x / unit, y=other.y * unit
    )
    fit, same = DECAY.fit(table), DECAY.fit(other)
    assert [*same.params] == [*fit.params]
    assert same.theta / unit == pytest.approx(fit.theta, abs=1e-5)


def test_records_tables_and_headers_carry_labels():
    table, _ = decays(3, np.random.default_rng(3))
    frame, expected = pd.DataFrame(table), LINES.fit(table).params
    tables = [{"g": g, "x": part.x.values, "y": part.y.values} for g, part in frame.groupby("g")]
    assert LINES.fit(tables).params == pytest.approx(expected)
    assert LINES.fit(frame, by="g").params == pytest.approx(expected)
    renamed = LINES.fit(frame.rename(columns={"g": "run"}), columns={"g": "run"})
    assert renamed.params == pytest.approx(expected)
    assert LINES.fit(table, solver="acm").params == pytest.approx(expected)
    assert LINES.compile(table).v.shape == (5, 1)


def test_each_of_many_fits_has_its_own_labels():
    table, _ = decays(3, np.random.default_rng(4))
    frames = [frame := pd.DataFrame(table), frame[frame.g > 0]]
    fits = LINES.fit_many(frames)
    for k, alone in enumerate(map(LINES.fit, frames)):
        for name, (low, _) in alone.conf_int().items():
            assert fits.conf_int()[name][0][k] == pytest.approx(low)
    assert np.isnan(fits.params["a[0]"][1])


def test_a_simulation_gives_each_label_its_value():
    inputs = {"g": ["b", "a", "b"], "x": [1, 2, 3]}
    for a in ({"a": [10, 20]}, {"a": {"b": 20, "a": 10}}, {"a[a]": 10, "a[b]": 20}):
        data = LINES.simulate(a | {"b": 1}, inputs).data
        assert ([*data["y"]], [*data["g"]]) == ([21, 12, 23], inputs["g"])


def test_a_vector_has_entries_for_each_label():
    model = xm.Model("y = b[g] @ [1, x]", parameters="b", shapes={"b": 2})
    inputs = {"g": list("ppqq"), "x": [0, 1, 0, 1]}
    fit = model.fit(model.simulate({"b": [[1, 2], [3, 4]]}, inputs).data, {"y": 1})
    assert fit.params == pytest.approx({"b[p, 0]": 1, "b[p, 1]": 2, "b[q, 0]": 3, "b[q, 1]": 4})


def test_sympy_declares_the_same_and_it_prints_back():
    (state, rate, conc, K), Vm = sympy.symbols("state rate conc K"), sympy.IndexedBase("Vm")
    model = xm.Model(sympy.Eq(rate, Vm[state] * conc / (K + conc)), [Vm, K])
    assert model.spec.equations[0].residual == ENZYME.spec.equations[0].residual
    assert (model.variables, model.parameters) == (("conc", "rate"), ("Vm", "K"))
    assert repr(LINES) == "Model('y = a[g] + b*x', parameters='a b', groups='g')"
    assert "a_{g}" in LINES._repr_latex_()


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("y = a[g] + a", {}, "elsewhere is indexed by g"),
        ("y = a[g] + a[h]", {}, "elsewhere is indexed by g"),
        ("y = a[g]*x[g]", {"groups": "g"}, "indexes x by the group g"),
        ("y = a[g + 1]", {"groups": "g"}, "counts with the group g"),
        ("y = a*x", {"groups": "g"}, "indexes no parameter or noise term"),
        ("y[t] = a[t]*y[t-1]", {}, "needs a whole number"),
    ],
)
def test_a_model_that_misuses_a_group_is_refused(text, options, words):
    with pytest.raises(xm.ModelError, match=words):
        xm.Model(text, "a", **options)


@BOTH_SIZES
def test_bad_labels_are_named(labels):
    table, _ = decays(labels, np.random.default_rng(5))
    frame = pd.DataFrame(table)
    with pytest.raises(xm.DataError, match="no column 'g'"):
        DECAY.fit(frame.drop(columns="g"))
    with pytest.raises(xm.DataError, match="Row 4 has no label in 'g'"):
        DECAY.fit(frame.assign(g=frame.g.where(frame.index != 4)))
    with pytest.raises(xm.DataError, match="too few rows for g '99': 1 "):
        DECAY.fit(frame.assign(g=frame.g.where(frame.index != 4, 99)))
    with pytest.raises(xm.DataError, match="no label '99' in 'g'"):
        LINES.fit(frame).predict({"g": [99], "x": [1]})
    blank = pd.concat([frame, pd.DataFrame({"g": [None]})], ignore_index=True)
    assert LINES.fit(blank).params == pytest.approx(LINES.fit(frame).params)


def test_what_cannot_be_eliminated_has_a_limit():
    table, _ = decays(301, np.random.default_rng(6), rows=3)
    with pytest.raises(xm.ModelError, match=r"a\[g\] is in constraints=, which limits"):
        LINES.fit(table, constraints="a[0] = a[1]")


def test_the_starts_keep_to_the_bounds():
    """From the other side, both lifetimes were moved to the bound between them, and stuck."""
    g, x = np.repeat(range(4), 30), np.tile(np.linspace(0, 12, 30), 4)
    y = (0.8 - 0.2 * g) * np.exp(-x / 1.2) + (0.2 + 0.2 * g) * np.exp(-x / 3)
    model = xm.Model("y = A[g]*exp(-x/p) + B[g]*exp(-x/q)", parameters="A B p q")
    for bounds, expected in (("p <= 2; q >= 2", [1.2, 3]), ("p >= 2; q <= 2", [3, 1.2])):
        fit = model.fit({"g": g, "x": x, "y": y}, {"y": 0.01}, constraints=bounds)
        assert fit.theta[-2:] == pytest.approx(expected)
