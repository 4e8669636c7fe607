import numpy as np
import pytest
import sympy

import xlsmodel as xm

rng = np.random.default_rng(2)
x = rng.normal(size=8)
y = 1 + 2 * x + 0.3 * rng.normal(size=8)
DATA = {"x": x, "y": y}


def estimates(derivation, values):
    return {name: derivation.evaluate(f, values) for name, f in derivation.closed_form.items()}


def test_a_line_gives_demings_slope():
    derivation = xm.models.line().derive({"x": "sx", "y": "sy"})
    b, sx, sy = sympy.symbols("b sx sy")
    assert sympy.denom(derivation.cost) == sy**2 + b**2 * sx**2
    normal = np.linalg.svd(np.c_[(x - x.mean()) / 0.2, (y - y.mean()) / 0.3])[2][-1]
    slope = -normal[0] / normal[1] * 0.3 / 0.2
    values = {**DATA, "sx": 0.2, "sy": 0.3}
    found = estimates(derivation, values)
    assert found == pytest.approx({"a": y.mean() - slope * x.mean(), "b": slope})
    for equation in derivation.stationarity:
        assert derivation.evaluate(equation.lhs, values | found) == pytest.approx(0, abs=1e-9)
    assert r"\tilde{x}" in derivation.latex()
    assert "Closed form" in str(derivation)


@pytest.mark.parametrize("degree", [1, 3])
def test_a_regression_gives_the_normal_equations(degree):
    derivation, expected = xm.models.polynomial(degree).derive(), np.polyfit(x, y, degree)[::-1]
    np.testing.assert_allclose(list(estimates(derivation, DATA).values()), expected)
    np.testing.assert_allclose(derivation.evaluate(derivation.theta_step, DATA)[:, 0], expected)


def test_a_lagged_model_against_dense_algebra():
    derivation = xm.models.ar(1).derive({"y": 0.5}, 2, n=4)

    def solve(a):
        T = np.eye(3, 4, 1) - a * np.eye(3, 4)
        presumed = np.linalg.solve(T.T @ T / 4 + 4 * np.eye(4), 4 * y[:4])
        return presumed, np.sum((T @ presumed) ** 2) / 4 + 4 * np.sum((y[:4] - presumed) ** 2)

    values, (presumed, cost) = {"y": y[:4], "a[1]": 0.6}, solve(0.6)
    assert derivation.evaluate(derivation.cost, values) == pytest.approx(cost)
    np.testing.assert_allclose(derivation.evaluate(derivation.x_step, values)[:, 0], presumed)
    slope = (solve(0.6 + 1e-6)[1] - solve(0.6 - 1e-6)[1]) / 4e-6
    assert derivation.evaluate(derivation.stationarity[0].lhs, values) == pytest.approx(slope, 1e-5)
    step = derivation.evaluate(derivation.theta_step, {"ytilde": presumed})
    assert step[0, 0] == pytest.approx(presumed[1:] @ presumed[:-1] / np.sum(presumed[:-1] ** 2))
    assert derivation.closed_form is None


def test_showing_the_formulas_inverts_nothing(monkeypatch):
    derivation = xm.models.ar(3).derive({"y": "s"}, "q")
    monkeypatch.setattr(sympy.MatrixBase, "inv", lambda *_, **__: pytest.fail("inverted"))
    assert "^{-1}" in sympy.latex(derivation.cost)
    assert "^{-1}" in derivation.latex()


def test_a_latent_variable_is_eliminated():
    model = xm.Model("y = b*z; x = z", "b", latent="z")
    derivation = model.derive({"x": 0.2, "y": 0.3})
    expected = np.sum((y - 2 * x) ** 2) / (0.09 + 4 * 0.04)
    assert derivation.evaluate(derivation.cost, {**DATA, "b": 2}) == pytest.approx(expected)


def test_the_formulas_reproduce_a_fit():
    line, sy = xm.models.line(), np.linspace(0.2, 0.5, 8)
    fit = line.fit(DATA, {"x": 0.2, "y": sy})
    derivation = line.derive({"x": 0.2, "y": sympy.IndexedBase("sy")})
    values = {**DATA, **fit.params, "sy": sy, "i": 3}
    assert derivation.evaluate(derivation.cost, values) == pytest.approx(fit.cost)
    presumed = [fit.presumed[name][3] for name in "xy"]
    np.testing.assert_allclose(derivation.evaluate(derivation.x_step, values)[:, 0], presumed, 1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n": 10**6}, "too large"),
        ({"n": 1}, "too few"),
        ({"sigma": {"yy": 1}}, "Did you mean 'y'"),
        ({"sigma": {"y": -1}}, "non-negative"),
        ({"equation_sigma": 0}, "no source of error"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(xm.XLSError, match=message):
        xm.models.ar(1).derive(**arguments)
