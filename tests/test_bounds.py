"""The Cramér–Rao bound, against closed forms, dense Gaussian algebra and simulation."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg, signal

import xlsmodel as xm

LINE, AR = xm.models.line(), xm.Model("y[t] = a*y[t-1]", "a")
X = np.linspace(0.5, 3, 25)
DESIGN = np.column_stack([np.ones(25), X])


def dense_bound(law, point, count):
    """Slepian and Bangs's formula for a law (mean, covariance), of the first entries of a point."""
    point = np.array(point, float)
    precision = np.linalg.inv(law(point)[1])
    slopes = [
        [(a - b) / 2e-5 for a, b in zip(law(point + step), law(point - step), strict=True)]
        for step in 1e-5 * np.eye(len(point))
    ]
    information = [
        [m @ precision @ n + np.trace(precision @ C @ precision @ D) / 2 for n, D in slopes]
        for m, C in slopes
    ]
    return np.linalg.inv(information)[:count, :count]


def assert_same(found, expected, tolerance=1e-5):
    sizes = np.sqrt(np.diag(expected))
    assert_allclose(
        found / np.outer(sizes, sizes), expected / np.outer(sizes, sizes), atol=tolerance
    )


@pytest.mark.parametrize(
    ("errors", "variance"),
    [
        ({"sigma": {"y": 0.1 * X}}, 0.01 * X**2),
        ({"equation_sigma": 0.3, "sigma": {"y": 0.4}}, 0.25),
        ({"sigma": {"x": 0.2, "y": 0.3}}, 0.25),
        ({"sigma": {"x": 0.2, "y": 0.3}, "correlation": {("x", "y"): 0.5}}, 0.13),
        ({"sigma": {"y": xm.Poisson()}}, 1 + 2 * X),
        ({"sigma": {"y": xm.Relative(0.3)}}, (1 + 2 * X) ** 2 / (1 / 0.09 + 2)),
    ],
)
def test_a_line(errors, variance):
    bound = LINE.cramer_rao([1, 2], {"x": X}, **errors)
    assert_same(bound.cov, np.linalg.inv(DESIGN.T / variance @ DESIGN), 1e-10)
    assert_allclose([*bound.stderr.values()], np.sqrt(np.diag(bound.cov)))
    assert ("unknown constants" in repr(bound)) == ("x" in errors["sigma"])


def test_the_frequency_of_a_complex_tone_is_rife_and_boorstyns():
    tone = xm.Model("y[t] = (a + 1j*b)*exp(1j*w*t)", "a b w")
    found = tone.cramer_rao([2, 0, 0.7], 64, {"y": 0.5}, real="a b w").stderr["w"]
    assert found**2 == pytest.approx(6 * 0.25 / (4 * 64 * (64**2 - 1)))


def test_a_complex_gain():
    bound = xm.Model("y = b*x", "b").cramer_rao([1 + 2j], {"x": np.exp(1j * X)}, {"y": 0.5})
    assert bound.stderr["b"] == pytest.approx(0.1)
    assert_allclose(bound.cov, np.eye(2) * 0.005, atol=1e-12)


def test_a_circle_is_chan_and_thomass():
    angles, circle = np.linspace(0, 2, 25), xm.Model("(x - a)**2 + (y - b)**2 = r**2", "a b r")
    points = {"x": 1 + 3 * np.cos(angles), "y": 3 * np.sin(angles)}
    rows = np.column_stack([np.cos(angles), np.sin(angles), np.ones(25)])
    bound = circle.cramer_rao([1, 0, 3], points, {"x": 0.1, "y": 0.1})
    assert_same(bound.cov, 0.01 * np.linalg.inv(rows.T @ rows))


@pytest.mark.parametrize("a", [0.0, 0.6, -0.99])
@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_an_autoregression_from_each_start(a, scale):
    n, variance = 50, 1 / (1 - a**2)
    expected = {
        None: (n - 1) * variance,
        0: sum(variance * (1 - a ** (2 * np.arange(n)))),
        "stationary": (n - 1) * variance + 2 * (a * variance) ** 2,
    }
    for initial, information in expected.items():
        found = AR.cramer_rao([a], n, equation_sigma=scale, initial=initial).cov[0, 0]
        assert 1 / found == pytest.approx(information, rel=1e-5)


def test_records_add_their_information():
    found = AR.cramer_rao([0.6], [20, 30, 11], equation_sigma=1.0).cov[0, 0]
    assert 1 / found == pytest.approx(58 / 0.64, rel=1e-5)


def test_a_random_walk_has_information_of_the_order_of_n_squared():
    found = AR.cramer_rao([1.0], 2000, equation_sigma=1.0, initial=0).cov[0, 0]
    assert 1 / found == pytest.approx(2000 * 1999 / 2, rel=1e-4)


def test_a_vector_autoregression_with_correlated_errors():
    A, Q = np.array([[0.5, 0.3], [-0.2, 0.6]]), np.array([[1, 1.2], [1.2, 4]])
    truth, errors = {"const": 0, "A1": A}, {"equation_sigma": [1, 2], "correlation": {(0, 1): 0.6}}
    bound = xm.models.var(1, 2).cramer_rao(truth, 31, fixed="const", **errors)
    assert_same(
        bound.cov[2:, 2:], np.kron(Q, np.linalg.inv(linalg.solve_discrete_lyapunov(A, Q))) / 30
    )
    assert_allclose(bound.stderr["const"], 0)


def test_an_arma_model_tends_to_box_and_jenkinss_formula():
    arma = xm.Model("y[t] = a*y[t-1] + e[t] + c*e[t-1]", "a c", noise="e")
    a, c = 0.7, 0.4
    expected = [[1 / (1 - a * a), 1 / (1 + a * c)], [1 / (1 + a * c), 1 / (1 - c * c)]]
    for initial in (None, "stationary"):
        bound = arma.cramer_rao([a, c], 4000, {"e": 2.0}, initial=initial)
        assert_same(bound.cov, np.linalg.inv(expected) / 4000, 2e-3)


@settings(derandomize=True, deadline=None, max_examples=12)
@given(st.integers(0, 999), st.booleans(), st.sampled_from([0, 0.6]))
def test_a_noisy_arx_model_agrees_with_dense_algebra(seed, is_input_noisy, rho):
    rng, n = np.random.default_rng(seed), 16
    theta, u = [*rng.uniform(-0.45, 0.45, 2), *rng.normal(size=2)], rng.normal(size=n)
    (se, sy, su), rho = rng.uniform(0.2, 1, 3), rho * is_input_noisy

    def law(point):
        response = signal.lfilter([1], [1, *-point[:2]], np.eye(n), axis=0)
        true = point[4:] if is_input_noisy else u
        mean = response @ signal.lfilter(point[2:4], 1, true)
        within = np.kron([[sy * sy, rho * sy * su], [rho * sy * su, su * su]], np.eye(n))
        return np.r_[mean, true], within + linalg.block_diag(
            se**2 * response @ response.T, 0 * response
        )

    errors = {"sigma": {"y": sy, "u": su * is_input_noisy}, "equation_sigma": se, "initial": 0}
    errors |= {"correlation": {("u", "y"): rho}} if rho else {}
    bound = xm.models.arx(2, 2, 0).cramer_rao(theta, {"u": u}, **errors)
    assert_same(bound.cov, dense_bound(law, [*theta, *u] if is_input_noisy else theta, 4))


def test_a_stationary_hidden_state_agrees_with_dense_algebra():
    def law(point):
        c, a, d = point
        state = linalg.toeplitz(a ** np.arange(12)) / (1 - a * a)
        within = np.kron(np.diag([0.25, 0.49]), np.eye(12))
        return np.repeat([1, d], 12) * c / (1 - a), np.kron([[1, d], [d, d * d]], state) + within

    model = xm.Model("s[t] = c + a*s[t-1]; y[t] = s[t]; w[t] = d*s[t]", "c a d", latent="s")
    errors = {"sigma": {"y": 0.5}, "equation_sigma": {0: 1, 2: 0.7}, "initial": "stationary"}
    assert_same(model.cramer_rao([1, 0.8, 2], 12, **errors).cov, dense_bound(law, [1, 0.8, 2], 3))


def test_simultaneous_equations_agree_with_dense_algebra():
    def law(point):
        mixing = np.kron(np.linalg.inv([[1, -point[0]], [-point[1], 1]]), np.eye(25))
        return mixing @ np.r_[point[2] * X, 0 * X], mixing @ mixing.T

    model = xm.Model("y = a*w + c*x; w = b*y", "a b c")
    bound = model.cramer_rao([0.3, -0.5, 2], {"x": X}, equation_sigma=1.0)
    assert_same(bound.cov, dense_bound(law, [0.3, -0.5, 2], 3))


def test_a_wave_whose_first_samples_are_unknown():
    def law(point):
        values = [*point[2:]]
        for _ in range(28):
            values.append(point[0] * values[-1] + point[1] * values[-2])
        return np.array(values), 0.01 * np.eye(30)

    bound = xm.models.ar(2).cramer_rao([1.6, -0.95], 30, {"y": 0.1}, truth={"y": [1.0, 0.5]})
    assert_same(bound.cov, dense_bound(law, [1.6, -0.95, 1, 0.5], 2))


def test_a_transformed_output():
    bound = xm.Model("log(y) = a + b*x", "a b").cramer_rao([1, 2], {"x": X}, {"x": 0.2}, 0.3)
    assert_same(bound.cov, 0.25 * np.linalg.inv(DESIGN.T @ DESIGN), 1e-10)


def test_a_nonlinear_recursion_agrees_with_its_long_run_mean():
    y, rng = np.zeros(200_000), np.random.default_rng(1)
    for _ in range(30):
        y = 0.8 * np.tanh(y) + 0.5 * rng.normal(size=len(y))
    bound = xm.Model("y[t] = a*tanh(y[t-1])", "a").cramer_rao([0.8], 400, equation_sigma=0.5)
    assert bound.cov[0, 0] == pytest.approx(0.25 / (399 * np.mean(np.tanh(y) ** 2)), rel=0.015)
    assert "simulated records" in bound.assumptions


def test_a_parameter_on_the_output_counts_its_jacobian():
    # k·log(y) is standard normal, so the information is that on a normal sigma: 2n/k².
    model = xm.Model("k*log(y) = x", "k", outputs="y")
    bound = model.cramer_rao([1.5], {"x": 0 * X}, equation_sigma=1.0)
    assert bound.cov[0, 0] == pytest.approx(1.5**2 / 50, rel=0.01)


GROUPS = {"x": X, "g": np.arange(25) % 4}
MEMBERS = 1.0 * (GROUPS["g"][:, None] == np.arange(4))


def test_a_parameter_for_each_label():
    model, design = xm.Model("y = a[g] + b*x", "a b"), np.c_[MEMBERS, X]
    bound = model.cramer_rao({"a": [1, 2, 3, 4], "b": 1}, GROUPS, {"y": 0.5})
    assert_same(bound.cov, 0.25 * np.linalg.inv(design.T @ design))
    assert bound.stderr["a"].shape == (4,)
    with pytest.raises(xm.ModelError, match="400 entries"):
        model.cramer_rao({"a": 1, "b": 1}, {"x": np.ones(400), "g": np.arange(400)}, {"y": 1})


@pytest.mark.parametrize(
    ("text", "spread"),
    [
        ("y = a + b*x + u[g]", lambda mean: MEMBERS @ MEMBERS.T),
        ("y = (a + b*x)*(1 + u[g])", lambda mean: np.outer(mean, mean) * (MEMBERS @ MEMBERS.T)),
        ("y = (a + b*x)*(1 + u)", lambda mean: np.diag(mean**2)),
        ("y = (a + b*x)*(1 + u[0])", lambda mean: np.outer(mean, mean)),
    ],
)
def test_noise_terms_agree_with_dense_algebra(text, spread):
    def law(point):
        return DESIGN @ point, 0.09 * spread(DESIGN @ point) + 0.25 * np.eye(25)

    bound = xm.Model(text, "a b", noise="u").cramer_rao([1, 2], GROUPS, {"u": 0.3, "y": 0.5})
    assert_same(bound.cov, dense_bound(law, [1, 2], 2))


@pytest.mark.parametrize("initial", [0, "stationary"])
def test_a_panel_agrees_with_dense_algebra(initial):
    def law(point):
        lags = np.subtract.outer(np.arange(6), np.arange(6))
        response = np.tril(point[1] ** abs(lags))
        state = point[1] ** abs(lags) / (1 - point[1] ** 2) if initial else response @ response.T
        return np.full(6, point[0]), state + 0.25

    text = "y[t] = a + u[id] + s[t]; s[t] = rho*s[t-1] + e[t]"
    panel = xm.Model(text, "a rho", noise="u e", latent="s")
    table, errors = {"id": np.arange(30) // 6}, {"sigma": {"u": 0.5, "e": 1}, "initial": initial}
    bound = panel.cramer_rao([1, 0.6], table, by="id", **errors)
    assert_same(bound.cov, dense_bound(law, [1, 0.6], 2) / 5)


def test_a_random_effect_in_a_recursion_needs_its_start():
    model, arguments = (
        xm.Model("y[t] = a*y[t-1] + u[g]", "a", noise="u"),
        ([0.5], GROUPS, {"u": 1}, 1),
    )
    assert "unknown" not in model.cramer_rao(*arguments, by="g", initial=0).assumptions
    with pytest.raises(xm.ModelError, match="u drives a recursion"):
        model.cramer_rao(*arguments, by="g")


def test_a_distant_origin_loses_no_digits():
    bound = LINE.cramer_rao([1, 2], {"x": 1e9 + X}, {"y": 1.0})
    assert bound.stderr["b"] == pytest.approx(1 / (5 * X.std()), rel=1e-5)


@pytest.mark.parametrize(
    ("text", "options", "error", "message"),
    [
        ("y = a + b*x", {}, xm.ModelError, "needs errors"),
        ("y = a + b*x", {"equation_sigma": xm.ESTIMATE}, xm.ModelError, "needs a number"),
        ("y = a + b*x", {"equation_sigma": 1, "fixed": {"a": 1}}, xm.ModelError, "values are in"),
        ("y = a + b*x", {"equation_sigma": 1, "fixed": "a b"}, xm.ModelError, "no free param"),
        (
            "y = a + b*x",
            {"sigma": {"y": xm.Relative(0.1)}, "equation_sigma": 1},
            xm.ModelError,
            "grow",
        ),
        ("y[t] = a*b*tanh(y[t-1])", {"equation_sigma": 1}, xm.IdentifiabilityError, "a and b"),
        ("y = a*b*x", {"sigma": {"y": 1}}, xm.IdentifiabilityError, "determine a and b"),
        ("y[t] = a*b*y[t-1]", {"equation_sigma": 1}, xm.IdentifiabilityError, "determine a and b"),
        ("y[t] = a*y[t-1] + b*y[t-2]", {"sigma": {"y": 1}}, xm.IdentifiabilityError, "a and b"),
        (
            "y[t] = a + b*tanh(y[t-1])",
            {"sigma": {"y": 1}, "equation_sigma": 1},
            xm.ModelError,
            "seen",
        ),
    ],
)
def test_refusals(text, options, error, message):
    with pytest.raises(error, match=message):
        xm.Model(text, "a b").cramer_rao([0.5, 0.4], {"x": X, "y": X}, **options)
