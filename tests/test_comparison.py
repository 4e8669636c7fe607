"""Ranking models, against statsmodels and under changes of units."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.signal import lfilter

import xlsmodel as xm
from tests.reference.cases import published

RNG = np.random.default_rng(0)
Y = lfilter([1], [1, -1.2, 0.5], RNG.normal(size=300))
NOISY = Y + RNG.normal(0, 0.4, 300)
ORDERS = {p: xm.models.ar(p) for p in (1, 2, 3, 4)}
X, Z, E = RNG.normal(size=(3, 60))
REGRESSIONS = [xm.Model("y = a + b*x", "a b"), xm.Model("y = a + b*x + c*z", "a b c")]


def test_autoregressions_match_statsmodels_with_its_first_rows_held_back():
    found = xm.compare(ORDERS, {"y": Y})
    assert (found.best, found.rows) == (2, 296)
    for p in ORDERS:
        peer = sm.tsa.AutoReg(Y, p, trend="n", hold_back=4).fit()
        assert (found.aic[p], found.bic[p]) == pytest.approx((peer.aic, peer.bic))
        assert_allclose(found.fits[p].theta, peer.params)


def test_noisy_autoregressions_have_the_likelihood_of_the_shared_samples():
    found = xm.compare(ORDERS, {"y": NOISY}, {"y": 0.4}, 1.0)
    for p, fit in found.fits.items():
        model = sm.tsa.SARIMAX(NOISY[4 - p :], order=(p, 0, 0), measurement_error=True)
        model.ssm.initialize("diffuse")
        shared = model.filter([*fit.theta, 0.16, 1.0]).llf_obs[p:]
        assert found.aic[p] == pytest.approx(2 * p - 2 * shared.sum())


@pytest.mark.parametrize("sigma", [0.0, 0.4])
def test_units_do_not_change_the_differences(sigma):
    y = (NOISY if sigma else Y).copy()
    y[[0, 2, 50, 51, 299]] = np.nan
    models = {0: xm.Model("y = a", "a"), 1: ORDERS[1], 2: ORDERS[2], 3: ORDERS[3]}
    found = [
        xm.compare(models, [{"y": y * unit}, {"y": y[100:] * unit}], {"y": sigma * unit}, unit)
        for unit in (1e-6, 1e6)
    ]
    assert found[0].best == found[1].best == 2
    assert_allclose(*(np.diff([*own.bic.values()]) for own in found), rtol=1e-6)


def test_a_gap_in_one_regressor_drops_its_row_for_all():
    z, y = np.where(np.arange(60) % 7, Z, np.nan), 1 + 2 * X + E
    found, kept = xm.compare(REGRESSIONS, {"x": X, "y": y, "z": z}, by="aic"), np.isfinite(z)
    for position, columns in enumerate([X, np.c_[X, z]]):
        peer = sm.OLS(y[kept], sm.add_constant(columns[kept])).fit()
        assert found.aic[position] == pytest.approx(peer.aic + 2)  # it does not count the sigma


def test_noisy_inputs_are_ranked_by_cost_and_may_be_known_to_one_model():
    data = {"x": X, "y": 1 + 2 * X + Z + 0.3 * E, "z": Z}
    found = xm.compare(REGRESSIONS, data, {("x", "z"): 0.1, "y": 0.3}, start={"c": 1})
    (a, b), misses = found.fits[0].theta, data["y"]
    assert (found.best, found.measure) == (1, "cost")
    assert found.aic[0] == pytest.approx(
        np.sum((misses - a - b * X) ** 2) / (0.09 + 0.01 * b**2) + 4
    )


def test_the_table_is_in_order_and_escaped():
    found = xm.compare({"<b>": ORDERS[1], "two": ORDERS[2]}, {"y": Y})
    title, header, first, second, *_ = repr(found).splitlines()
    assert title == "Ranked by BIC, from -2 log-likelihood on 298 shared rows"
    assert header.split() == ["model", "unknowns", "AIC", "BIC", "dBIC"]
    assert (first.split()[:2], first.split()[-1], second.split()[0]) == (
        ["two", "3"],
        "0.00",
        "<b>",
    )
    assert "&lt;b&gt;" in found._repr_html_()
    assert "<b>" not in found._repr_html_()
    assert r"two & \textless{}b\textgreater{} &" in found.latex()


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ([], {}, "models must be"),
        (REGRESSIONS, {"by": "r2"}, "by is"),
        (REGRESSIONS, {"sigmas": {}}, "Did you mean 'sigma'"),
        (REGRESSIONS, {"sigma": {"w": 1}}, "model 0: sigma names 'w'"),
        ([REGRESSIONS[0], xm.Model("x = a*y", "a")], {}, "different variables"),
        (REGRESSIONS, {"sigma": {"x": 0.1}, "equation_sigma": xm.ESTIMATE}, "no likelihood"),
    ],
)
def test_what_cannot_be_ranked_is_refused(models, options, message):
    with pytest.raises(xm.ModelError, match=message):
        xm.compare(models, {"x": X, "y": X + E, "z": Z}, **options)


def test_a_model_with_dummies_is_tested_as_in_r_under_other_parameters():
    table = published("puromycin").assign(z=lambda table: 1.0 * (table.state == "treated"))
    models = {
        "shared": xm.Model("rate = (V + dV*z)*conc/(K + conc)", "V dV K"),
        "own": xm.Model("rate = z*V1*conc/(K1 + conc) + (1 - z)*conc/(p + q*conc)", "V1 K1 p q"),
    }
    found = xm.compare(models, table)
    against, kind, statistic, dof, pvalue = found.tests["own"]
    assert (against, kind, dof) == ("shared", "F", (1, 19))
    assert (statistic, pvalue) == pytest.approx((1.718, 0.2056), 3e-4)
    assert repr(found).endswith("shared  F(1, 19) = 1.718  0.2056")


@settings(derandomize=True, deadline=None, max_examples=10)
@given(st.integers(0, 10**6), st.booleans())
def test_regressions_are_nested_if_their_columns_are_and_are_tested_as_by_statsmodels(seed, known):
    rng = np.random.default_rng(seed)
    columns = rng.normal(size=(5, 30)) * 10 ** rng.uniform(-4, 4, (5, 1))
    data = {f"x{k}": column for k, column in enumerate(columns)} | {"y": rng.normal(size=30)}
    large = rng.permutation(5)[:4]
    small = rng.permutation(5)[: rng.integers(1, 4)]
    models = [
        xm.Model("y = " + " + ".join(f"b[{j}]*x{k}" for j, k in enumerate(chosen)), "b")
        for chosen in (small, large)
    ]
    found = xm.compare(models, data, {"y": 2.0} if known else None)
    if not {*small} <= {*large}:
        assert not found.tests
        with pytest.raises(xm.ModelError, match="special case of the other"):
            found.test(0, 1)
        return
    few, many = (sm.OLS(data["y"], columns[chosen].T).fit() for chosen in (small, large))
    statistic, pvalue, added = many.compare_f_test(few)
    if known:
        statistic = (few.ssr - many.ssr) / 4
        pvalue = stats.chi2(added).sf(statistic)
    test = found.test(1, 0)
    assert (test.statistic, test.pvalue, test.dof[0]) == pytest.approx((statistic, pvalue, added))


def test_each_model_is_tested_against_the_largest_one_in_it():
    models = ORDERS | {"skips": xm.Model("y[t] = a*y[t-1] + b*y[t-2] + c*y[t-4]", "a b c")}
    found = xm.compare(models, {"y": Y})
    assert {name: test.against for name, test in found.tests.items() if name != 4} == {
        2: 1,
        3: 2,
        "skips": 2,
    }
    few, many = (sm.OLS(Y[4:], sm.tsa.lagmat(Y, p)[4:]).fit() for p in (2, 4))
    assert found.test(2, 4).pvalue == pytest.approx(many.compare_f_test(few)[1])


def test_counts_and_noisy_recursions_have_likelihood_ratios():
    n = np.random.default_rng(1).poisson(np.exp(1 + 0.5 * X + 0.1 * Z))
    models = [xm.Model("n = A*exp(b*x)", "A b"), xm.Model("n = exp(a + b*x + c*z)", "a b c")]
    test = xm.compare(models, {"x": X, "z": Z, "n": n}, {"n": xm.Poisson()}).tests[1]
    few, many = (sm.Poisson(n, sm.add_constant(x)).fit(disp=0) for x in (X, np.c_[X, Z]))
    assert (test.kind, test.dof) == ("chi-square", (1,))
    assert test.pvalue == pytest.approx(stats.chi2(1).sf(2 * (many.llf - few.llf)), 1e-5)

    found = xm.compare({p: ORDERS[p] for p in (2, 3)}, {"y": NOISY}, {"y": 0.4}, 1.0)
    likelihoods = []
    for p in (2, 3):
        model = sm.tsa.SARIMAX(NOISY[3 - p :], order=(p, 0, 0), measurement_error=True)
        model.ssm.initialize("diffuse")
        likelihoods.append(model.filter([*found.fits[p].theta, 0.16, 1.0]).llf_obs[p:].sum())
    assert found.tests[3].statistic == pytest.approx(2 * np.diff(likelihoods)[0])


@pytest.mark.parametrize(
    ("larger", "names", "is_nested"),
    [
        ("y = top/(1 + (half/x)**n)", "top half n", True),
        ("y = c + x/(p + q*x)", "c p q", True),
        ("y = c + A*(1 - exp(-k*x))", "c A k", False),
        ("y = sum(a[k]*x**k for k in range(6))", "a", False),
    ],
)
def test_nesting_does_not_depend_on_how_a_curve_is_written(larger, names, is_nested):
    x = np.geomspace(0.1, 10, 60)
    models = [xm.Model("y = V*x/(K + x)", "V K"), xm.Model(larger, names)]
    assert bool(xm.compare(models, {"x": x, "y": 3 * x / (1 + x) + 0.1 * E}).tests) == is_nested


def test_no_test_is_given_under_a_prior_or_for_an_unknown_name():
    found = xm.compare(REGRESSIONS, {"x": X, "y": X + E, "z": Z}, prior={"c": (0, 1)})
    assert not found.tests
    with pytest.raises(xm.ModelError, match="there is no model 2"):
        found.test(0, 2)
