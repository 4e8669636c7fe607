"""The error model and the shapes of data that a fit takes, against closed forms."""

import pickle

import numpy as np
import pytest
import sympy
from scipy import linalg, optimize, sparse

import xlsmodel as xm
from tests import oracle

LINE = xm.models.line()
SIGMA = {"x": 0.2, "y": 0.3}
BALANCES = ["f1 = f2 + f3", "f2 = f4", "f3 = f5", "f4 + f5 = f6"]
FLOWS = {"f1": 101.9, "f2": 64.4, "f3": 34.7, "f4": 64.2, "f5": 36.4, "f6": 98.9}


def line_data(n=30, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 5, n)
    return {"x": x + 0.2 * rng.normal(size=n), "y": 1 + 2 * x + 0.3 * rng.normal(size=n)}


def series(n=40, seed=0):
    rng = np.random.default_rng(seed)
    return {"u": rng.normal(size=n), "y": np.cumsum(rng.normal(size=n))}


def deming(x, y, ratio):
    (xx, xy), (_, yy) = np.cov(x, y)
    slope = (yy - ratio * xx + np.hypot(yy - ratio * xx, 2 * np.sqrt(ratio) * xy)) / (2 * xy)
    return [y.mean() - slope * x.mean(), slope]


@pytest.mark.parametrize("n", [30, 20_000, 80_000])
def test_a_line_is_demings_at_any_length(n):
    data = line_data(n)
    fit = LINE.fit(data, SIGMA)
    assert fit.theta == pytest.approx(deming(data["x"], data["y"], 2.25), rel=1e-9)
    assert fit.presumed["y"] == pytest.approx(fit.params["a"] + fit.params["b"] * fit.presumed["x"])
    assert fit.adjustments["x"] == pytest.approx(fit.presumed["x"] - data["x"])
    assert fit.cost == pytest.approx(
        sum(np.sum((fit.adjustments[v] / SIGMA[v]) ** 2) for v in "xy")
    )


@pytest.mark.parametrize(
    "errors",
    [
        {"sigma": {"x": np.full(30, 0.2), "y": "sy"}},
        {"sigma": {sympy.Symbol("x"): 0.2}, "equation_sigma": 0.3},
        {"sigma": {"x": 0.2}, "equation_sigma": {0: "sy"}},
        {"covariance": {"x": 0.04 * np.eye(30), "y": 0.09 * sparse.eye_array(30)}},
        {"weights": xm.Weights(x={"x": 25, "y": np.full(30, 1 / 0.09)})},
        {"weights": xm.Weights(g=1 / 0.09, x={"x": 25})},
    ],
)
def test_every_way_to_give_the_same_errors_agrees(errors):
    data = line_data() | {"sy": np.full(30, 0.3)}
    fit = LINE.fit(data, **errors)
    assert fit.theta == pytest.approx(deming(data["x"], data["y"], 2.25), rel=1e-9)


def test_a_banded_covariance_gives_generalised_least_squares():
    data = line_data(300)
    covariance = sparse.diags_array([0.3, 1.0, 0.3], offsets=[-1, 0, 1], shape=(300, 300))
    design, weight = np.c_[np.ones(300), data["x"]], np.linalg.inv(covariance.toarray())
    expected = np.linalg.inv(design.T @ weight @ design)
    for errors in ({"covariance": {"y": covariance}}, {"covariance": {0: covariance}}):
        fit = LINE.fit(data, **errors)
        assert fit.theta == pytest.approx(expected @ design.T @ weight @ data["y"])
        assert fit.cov == pytest.approx(expected)


def test_correlated_equations_give_seemingly_unrelated_regressions():
    rng = np.random.default_rng(1)
    data = dict(zip("xyzw", rng.normal(size=(4, 20)), strict=True))
    model = xm.Model(["y = a*x", "z = b*w"], "a b")
    fit = model.fit(data, equation_sigma={0: 1.0, 1: 2.0}, correlation={(0, 1): 0.7})
    weight = np.kron(np.linalg.inv([[1, 1.4], [1.4, 4]]), np.eye(20))
    design = linalg.block_diag(data["x"][:, None], data["w"][:, None])
    normal = design.T @ weight
    assert fit.theta == pytest.approx(
        np.linalg.solve(normal @ design, normal @ np.r_[data["y"], data["z"]])
    )


def test_rows_with_a_gap_do_not_count_and_are_filled_in():
    data = line_data()
    gapped = {name: values.copy() for name, values in data.items()}
    gapped["y"][0] = gapped["x"][1] = gapped["x"][2] = gapped["y"][2] = np.nan
    fit = LINE.fit(gapped, {"x": 0.2, "y": np.where(np.isnan(gapped["y"]), np.nan, 0.3)})
    (a, b), x, y = fit.theta, fit.presumed["x"], fit.presumed["y"]
    assert fit.theta == pytest.approx(deming(data["x"][3:], data["y"][3:], 2.25))
    assert (fit.dof, y[0], x[1]) == pytest.approx(
        (25, a + b * data["x"][0], (data["y"][1] - a) / b)
    )
    assert np.isnan([x[2], y[2], fit.adjustments["y"][0], fit.presumed_stderr["x"][2]]).all()


def test_a_gap_in_a_known_input_drops_the_rows_that_read_it():
    data = series()
    data["u"][10] = np.nan
    fit = xm.models.moving_average(2, "cos(u)").fit(data)
    design = np.cos(np.c_[data["u"][1:], data["u"][:-1]])
    kept = np.isfinite(design).all(1)
    assert fit.theta == pytest.approx(np.linalg.lstsq(design[kept], data["y"][1:][kept])[0])
    assert (fit.dof, np.isnan(fit.equation_errors[0]).tolist()) == (35, (~kept).tolist())


def test_records_share_parameters_and_no_rows():
    records = [series(n, seed) for seed, n in enumerate([12, 30, 7])]
    fit = xm.models.arx(2, 1).fit(records)
    design = np.vstack([np.c_[r["y"][1:-1], r["y"][:-2], r["u"][1:-1]] for r in records])
    target = np.concatenate([r["y"][2:] for r in records])
    assert fit.theta == pytest.approx(np.linalg.lstsq(design, target)[0])
    assert [len(errors) for errors in fit.equation_errors[0]] == [10, 28, 5]
    assert np.concatenate(fit.equation_errors[0]) == pytest.approx(target - design @ fit.theta)


@pytest.mark.parametrize("records", [1, 2])
def test_initial_samples_are_exact_and_add_rows(records):
    tables = [series(15, seed) for seed in range(records)]
    model, errors = xm.models.ar(2), {"equation_sigma": 1.0, "criterion": "xls"}
    fit = model.fit(tables, {"y": 0.5}, initial={"y": [0.3, -0.2]}, **errors)
    longer = [{"y": np.r_[0.3, -0.2, table["y"]]} for table in tables]
    same = model.fit(longer, {"y": [np.r_[0, 0, np.full(15, 0.5)]] * records}, **errors)
    assert fit.theta == pytest.approx(same.theta)
    assert fit.presumed["y"][-1] == pytest.approx(same.presumed["y"][-1][2:])


@pytest.mark.parametrize("n", [20, 400])
def test_a_noisy_scalar_is_one_entry_that_all_rows_share(n):
    data = line_data(n)
    fit = xm.Model("y = b*x + blank", "b").fit(data | {"blank": 0.8}, {"y": 0.3, "blank": 0.05})
    design = np.r_[np.c_[data["x"], np.ones(n)] / 0.3, [[0, 20]]]
    expected = np.linalg.lstsq(design, np.r_[data["y"] / 0.3, 16])[0]
    errors = np.sqrt(np.diag(np.linalg.inv(design.T @ design)))
    assert [fit.params["b"], fit.presumed["blank"]] == pytest.approx(expected)
    assert [fit.stderr["b"], fit.presumed_stderr["blank"]] == pytest.approx(errors)


def test_the_index_counts_from_zero():
    y = series()["y"]
    fit = xm.Model("y[t] = a*y[t-1] + b*t", "a b").fit({"y": y})
    assert fit.theta == pytest.approx(np.linalg.lstsq(np.c_[y[:-1], np.arange(1, 40)], y[1:])[0])


def test_a_fixed_parameter_stays_in_the_results_and_may_make_a_model_pseudo_linear():
    data = line_data()
    fit = xm.Model("y = a*b*x", "a b").fit(data, None, 1.0, fixed={"a": 2}, solver="acm")
    assert fit.theta == pytest.approx([2, data["x"] @ data["y"] / (data["x"] @ data["x"]) / 2])
    assert (fit.stderr["a"], fit.cov[0].tolist(), fit.dof) == (0, [0, 0], 29)


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_a_point_that_is_exact_in_both_variables_holds_the_line(unit):
    data = {name: unit * values for name, values in line_data().items()}
    sigma = {name: unit * np.r_[0, np.full(29, s)] for name, s in SIGMA.items()}
    fit = LINE.fit(data, sigma)
    x, y = ((data[name][1:] - data[name][0]) / unit for name in "xy")
    best = optimize.minimize_scalar(
        lambda b: np.sum((y - b * x) ** 2) / (0.09 + 0.04 * b * b), (1, 3)
    )
    assert (fit.params["b"], fit.cost, fit.dof) == pytest.approx((best.x, best.fun, 28), rel=1e-6)


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_a_redundant_balance_changes_nothing(unit):
    flows = {name: unit * value for name, value in FLOWS.items()}
    plain, redundant = (
        xm.Model(equations).fit(flows, {tuple(flows): unit})
        for equations in (BALANCES, [*BALANCES, "f1 = f6"])
    )
    assert redundant.dof == plain.dof == 4
    assert redundant.cost == pytest.approx(plain.cost)
    assert redundant.presumed == pytest.approx(plain.presumed)
    assert list(redundant.presumed_stderr.values()) == pytest.approx([unit / 3**0.5] * 6)


def test_unmeasured_flows_in_a_loop_are_undetermined():
    fit = xm.Model(BALANCES, latent="f2 f3 f4 f5").fit(FLOWS, {"f1 f6": 1.0})
    assert (fit.dof, fit.presumed["f1"]) == pytest.approx((1, 100.4))
    assert np.isnan([fit.presumed[name] for name in ("f2", "f3", "f4", "f5")]).all()


@pytest.mark.slow
def test_a_large_network_with_a_redundant_balance():
    rng = np.random.default_rng(2)
    nodes, streams = 600, 1500
    tails = np.r_[np.arange(nodes), rng.integers(nodes, size=streams - nodes)]
    heads = (tails + np.r_[np.ones(nodes, int), rng.integers(1, nodes, streams - nodes)]) % nodes
    incidence = np.zeros((nodes, streams))
    incidence[heads, np.arange(streams)], incidence[tails, np.arange(streams)] = 1, -1
    sums = [" ".join(f"{row[k]:+.0f}*f[{k}]" for k in np.flatnonzero(row)) for row in incidence]
    flows = rng.normal(size=streams)
    fit = xm.Model([f"{total} = 0" for total in sums]).fit({"f": flows}, {"f": 1.0})
    projector = np.eye(streams) - np.linalg.pinv(incidence) @ incidence
    assert fit.dof == nodes - 1
    assert fit.presumed["f"] == pytest.approx(projector @ flows, abs=1e-8)
    assert fit.presumed_stderr["f"] ** 2 == pytest.approx(np.diag(projector), abs=1e-5)


def test_a_missing_last_input_is_undetermined():
    data = series()
    data["u"][-1] = data["y"][20] = np.nan
    fit = xm.models.arx(1, 2).fit(data, {"u": 0.3, "y": 0.3}, 1.0, criterion="xls")
    assert np.isnan(fit.presumed["u"]).tolist() == [False] * 39 + [True]
    assert (np.isfinite(fit.presumed["y"]).all(), fit.dof) == (True, 34)


def test_presumed_errors_include_those_of_the_parameters():
    y = series(25)["y"]
    y[[5, 6, 24]] = np.nan
    model = xm.models.ar(2)
    fit = model.fit({"y": y}, {"y": 0.1}, 1.0, criterion="xls")
    dense = oracle.Problem([a.toarray() for a in model.compile(25).A], y, 0.01, 1.0)
    expected = np.sqrt(np.diag(dense.linearized_cov(fit.theta)[1]))
    assert fit.presumed_stderr["y"] == pytest.approx(expected, rel=0.03)


def test_a_seasonal_lag_takes_no_dense_band():
    rng = np.random.default_rng(3)
    y = rng.normal(size=3000)
    fit = xm.Model("y[t] = a*y[t-1] + b*y[t-365]", "a b").fit(
        {"y": y}, {"y": 0.1}, 1, criterion="xls"
    )
    slopes = sparse.diags_array([1, *-fit.theta], offsets=[365, 364, 0], shape=(2635, 3000))
    spread = (sparse.eye_array(2635) + 0.01 * slopes @ slopes.T).tocsc()
    assert fit.cost == pytest.approx(slopes @ y @ sparse.linalg.spsolve(spread, slopes @ y))
    assert fit.truth.inner.system.factor.name in ("sparse LU", "band Cholesky")


def test_sigmas_that_are_right_up_to_a_factor():
    data = line_data()
    given = LINE.fit(data, SIGMA)
    scaled = LINE.fit(data, {"x": 2.0, "y": 3.0}, absolute_sigma=False)
    assert scaled.cov == pytest.approx(given.cov * given.mswd)
    assert (scaled.pvalue, scaled.sigma["x"]) == (None, pytest.approx(0.2 * given.mswd**0.5))


def test_inputs_are_neither_changed_nor_kept():
    data = line_data()
    data["y"][3] = np.nan
    before = pickle.dumps(data)
    sigma = np.full(30, 0.2)
    fit, same = (LINE.fit(data, {"x": sigma, "y": 0.3}) for _ in range(2))
    assert pickle.dumps(data) == before
    expected = same.presumed["x"]
    data["x"][:] = sigma[:] = 7
    assert fit.presumed["x"] == pytest.approx(expected)


def test_a_fit_is_immutable_and_pickles():
    fit = LINE.fit({"x": np.arange(5, dtype=np.float32), "y": [1, 3, 4, 8, 9]}, SIGMA)
    with pytest.raises(AttributeError):
        fit.cost = 0
    with pytest.raises(TypeError):
        fit.params["a"] = 0
    with pytest.raises(ValueError, match="read-only"):
        fit.presumed["x"][0] = 0
    copy = pickle.loads(pickle.dumps(fit))
    assert (copy.params, copy.stderr[sympy.Symbol("b")]) == (fit.params, fit.stderr["b"])
    assert copy.presumed["y"] == pytest.approx(fit.presumed["y"])


@pytest.mark.parametrize("solver", [xm.Newton(max_iter=1, tol=1e-12), xm.ACM(max_iter=1)])
def test_an_unconverged_fit_raises_unless_asked_for(solver):
    arguments = {"sigma": {"y": 1.0}, "equation_sigma": 1.0, "criterion": "xls", "solver": solver}
    with pytest.raises(xm.ConvergenceError, match="used up its iterations") as caught:
        xm.models.ar(2).fit(series(), **arguments)
    last = xm.models.ar(2).fit(series(), **arguments, strict=False)
    assert (last.converged, len(last.history), last.params) == (False, 2, caught.value.fit.params)


def test_acm_takes_the_steps_of_the_paper():
    y, model = series()["y"], xm.models.ar(2)
    form, presumed, costs = model.compile(40, initial=0), y, []
    for _ in range(4):
        matrix = np.asarray(sparse.csr_array(form.matrix(presumed)).todense())
        theta = np.linalg.lstsq(matrix[:, 1:], -matrix[:, 0])[0]
        slopes = form.T(theta).toarray()
        presumed = np.linalg.solve(2 * slopes.T @ slopes + 3 * np.eye(40), 3 * y)
        costs.append(2 * np.sum((slopes @ presumed) ** 2) + 3 * np.sum((y - presumed) ** 2))
    fit = model.fit({"y": y}, weights=xm.Weights(g=2, x=3), initial=0, solver="acm")
    assert fit.history[:4] == pytest.approx(costs, rel=1e-10)


BAD = {"x": [1.0, 2, 3, 4], "y": [1.0, 3, 2, 5]}


@pytest.mark.parametrize(
    ("model", "data", "arguments", "error", "message"),
    [
        (LINE, BAD, {"sigma": {"Y": 1}}, xm.ModelError, "Did you mean 'y'"),
        (LINE, BAD, {"sigma": 0.1}, xm.ModelError, "must be a mapping"),
        (LINE, BAD, {"sigma": {"y": [1, 1, -2, 1]}}, xm.DataError, r"negative \(-2\) in row 2"),
        (LINE, BAD, {"sigma": {"y": [1, np.nan, 1, 1]}}, xm.DataError, "missing in row 1"),
        (LINE, BAD, {"sigma": {"y": [1, 1]}}, xm.DataError, "2 values, but needs 4"),
        (LINE, BAD, {"sigma": {"y": "sy"}}, xm.DataError, "no column 'sy'"),
        (LINE, BAD, {"equation_sigma": {1: 1}}, xm.ModelError, "numbered from 0 to 0"),
        (LINE, BAD, {"equation_sigma": 0}, xm.ModelError, "all exact"),
        (LINE, BAD, {"sigma": SIGMA, "correlation": {("x", "y"): 1.2}}, xm.DataError, "-1 to 1"),
        (
            LINE,
            BAD,
            {"sigma": {"y": 1}, "correlation": {"x y": 0.5}},
            xm.ModelError,
            "x has no sigma",
        ),
        (
            LINE,
            BAD,
            {"covariance": {"y": 2 - np.eye(4)}},
            xm.DataError,
            "not positive semi-definite",
        ),
        (LINE, BAD, {"covariance": {"y": np.tri(4)}}, xm.DataError, "not symmetric"),
        (LINE, BAD, {"covariance": {"y": np.eye(3)}}, xm.DataError, r"needs \(4, 4\)"),
        (LINE, BAD, {"sigma": SIGMA, "weights": xm.Weights(g=1)}, xm.ModelError, "one way only"),
        (LINE, BAD, {"criterion": "xsl"}, xm.ModelError, "Did you mean 'xls'"),
        (LINE, BAD, {"solver": "lm"}, xm.ModelError, "no solver 'lm'"),
        (LINE, BAD, {"criterion": "tls"}, xm.ModelError, "none has a sigma"),
        (LINE, BAD, {"sigma": SIGMA, "criterion": "ml"}, xm.ModelError, "x would have to be exact"),
        (LINE, BAD, {"criterion": "ml", "solver": "acm"}, xm.ModelError, 'solver="newton"'),
        (LINE, BAD, {"loss": xm.Huber()}, xm.ModelError, "equation_loss"),
        (LINE, BAD, {"fixed": {"c": 1}}, xm.ModelError, "'c', which is not a parameter"),
        (LINE, BAD, {"start": {"a": "one"}}, xm.DataError, "start"),
        (LINE, BAD | {"y": [1, 2, 3]}, {}, xm.DataError, "x has 4 and y has 3 rows"),
        (LINE, BAD | {"y": [1, np.inf, 3, 4]}, {}, xm.DataError, "infinite in row 1"),
        (LINE, BAD | {"y": np.ones((4, 2))}, {}, xm.DataError, r"shape \(4, 2\)"),
        (LINE, BAD | {"y": [np.nan] * 4}, {}, xm.DataError, "too few rows"),
        (LINE, {"x": [1, 2], "y": [1, 2]}, {}, xm.DataError, "too few rows"),
        (LINE, {"x": [], "y": []}, {}, xm.DataError, "too few rows"),
        (LINE, BAD | {"x": [2] * 4}, {}, xm.IdentifiabilityError, "a and b cannot be told apart"),
        (LINE, BAD | {"x": [2] * 4}, {"sigma": SIGMA}, xm.IdentifiabilityError, "a and b"),
        (LINE, BAD | {"x": [0] * 4}, {}, xm.IdentifiabilityError, "b has no effect"),
        (LINE, BAD, {"sigma": {"y": [0, 0, 0, 1]}}, xm.InfeasibleError, "contradict"),
        (xm.Model("y = a + b*c*x", "a b c"), line_data(), {}, xm.IdentifiabilityError, "b and c"),
        (xm.Model("a*x + b*y + c = 0", "a b c"), BAD, {}, xm.ModelError, "normalize='a b c'"),
        (xm.Model("y = a*log(x - 2)", "a"), BAD, {}, xm.DataError, "no finite value in row 0"),
        (xm.Model("y[t] = a*y[t-9]", "a"), BAD, {}, xm.DataError, "too few rows"),
        (xm.Model("y[t] = a*t", "a"), BAD | {"t": [0] * 4}, {}, xm.DataError, "model's index"),
        (xm.Model("y[7] = a*x[0]", "a"), BAD, {}, xm.DataError, "only 4 samples"),
        (xm.models.ar(2), BAD, {"initial": {"y": [0]}}, xm.DataError, "the 2 samples before"),
        (xm.Model(["x = y", "x = y + 1"]), BAD, {"sigma": SIGMA}, xm.InfeasibleError, "contradict"),
        (
            xm.Model("y[t] + u[t] = a*y[t-1]", "a"),
            series(),
            {"sigma": {"y": 1}, "equation_sigma": 1},
            xm.ModelError,
            "outputs=",
        ),
    ],
)
def test_bad_input_is_named(model, data, arguments, error, message):
    with pytest.raises(error, match=message):
        model.fit(data, **arguments)
