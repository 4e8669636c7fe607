"""Poles and state-space forms, against polynomial roots, eigenvalues and scipy's filters."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import signal

import xlsmodel as xm

U, W = np.random.default_rng(0).normal(size=(2, 60))


def held(model, params, inputs=60, **options):
    """A fit whose parameters are these."""
    data = model.simulate(params, inputs, equation_sigma=1.0, initial=0, rng=0).data
    return model.fit(data, equation_sigma=1.0, fixed=params, **options)


def same_roots(found, expected):
    assert len(found) == len(expected)
    assert_allclose(np.poly(found), np.poly(expected), atol=1e-10)


@settings(derandomize=True, deadline=None, max_examples=12)
@given(st.integers(0, 999), st.integers(1, 3), st.integers(1, 3), st.integers(0, 2))
def test_an_arx_model_is_its_transfer_function(seed, na, nb, delay):
    rng = np.random.default_rng(seed)
    a, b = rng.uniform(-0.3, 0.3, na), rng.normal(size=nb)
    fit = held(xm.models.arx(na, nb, delay), {"a": a, "b": b}, {"u": U})
    same_roots(fit.poles, np.roots(np.r_[1, -a]))
    assert np.all(np.diff(np.abs(fit.poles)) <= 0)
    expected = signal.lfilter(np.r_[np.zeros(delay), b], np.r_[1, -a], U)
    assert_allclose(signal.dlsim(fit.system(), U)[1][:, 0], expected, atol=1e-10)
    assert len(fit.system().A) == max(na, nb + delay - 1)


def test_a_vector_autoregression_is_driven_by_its_errors():
    A1, A2 = np.random.default_rng(1).uniform(-0.3, 0.3, (2, 3, 3))
    fit = held(xm.models.var(2, 3), {"const": 1.0, "A1": A1, "A2": A2})
    same_roots(fit.poles, np.linalg.eigvals(np.block([[A1, A2], [np.eye(3, 6)]])))
    responses = np.transpose(signal.dimpulse(fit.system(), n=3)[1], (1, 2, 0))
    assert_allclose(responses, [np.eye(3), A1, A1 @ A1 + A2], atol=1e-12)


def test_a_state_space_model_keeps_its_matrices():
    A, B, C = [[0.5, 0.3], [-0.2, 0.6]], [1.0, 2.0], [0.7, -0.4]
    model = xm.Model(
        "s[t+1] = A @ s[t] + B*u[t]; y[t] = C @ s[t] + d*u[t]",
        "A B C d",
        latent="s",
        shapes={"s": 2, "A": (2, 2), "B": 2, "C": 2},
    )
    fit = held(model, {"A": A, "B": B, "C": C, "d": 3.0}, {"u": U})
    found = fit.system()
    assert_allclose(np.block([[found.A, found.B], [found.C, found.D]]), np.c_[[*A, C], [*B, 3]])
    assert_allclose(fit.system(outputs="s").C, np.eye(2))
    same_roots(fit.poles, np.linalg.eigvals(A))


@pytest.mark.parametrize(
    ("text", "latent", "expected"),
    [
        ("y[t] = a*y[t-1] + e[t] + 0.4*e[t-1] + 0.2*e[t-2]; e[t] = 0", "e", [0.5]),
        ("y[t] = a*u[t-1] + u[t-3]", "", []),
        ("y[t] = a*y[t-1] + tanh(u[t-1]) + 0.1*t", "", [0.5]),
        ("a*(y[t] - y[t-1]) = dt*(u[t] - y[t])", "", [0.5 / 0.6]),
        ("y[t] = a*w[t-1]; w[t] = 0.5*y[t-1]", "", [0.5, -0.5]),
        ("y[t] = a*w[t] + 0.3*y[t-1]; w[t] = 0.4*y[t] + u[t]", "", [0.3 / 0.8]),
        ("y[t] = (a + 0.3j)*y[t-1]", "", [0.5 + 0.3j]),
    ],
)
def test_poles_of_other_recursions(text, latent, expected):
    model = xm.Model(text, "a", latent=latent)
    same_roots(held(model, {"a": 0.5}, {"u": U, "dt": 0.1, "y": W}).poles, expected)


def test_noise_terms_are_inputs_and_add_no_poles():
    arma, truth = xm.models.arma(2, 3), {"const": 1, "a": [0.5, -0.3], "c": [0.4, 0.2, 0.1]}
    fit = arma.fit(arma.simulate(truth, 60, {"e": 1}, rng=0).data, fixed=truth)
    same_roots(fit.poles, np.roots([1, -0.5, 0.3]))
    expected = signal.lfilter([1, 0.4, 0.2, 0.1], [1, -0.5, 0.3], U)
    for found in (fit.system(), fit.system("e")):
        assert_allclose(signal.dlsim(found, U)[1][:, 0], expected, atol=1e-12)


@pytest.mark.parametrize("labels", [3, 50])
def test_groups_share_poles_unless_they_are_in_the_coefficients(labels):
    y, u = np.random.default_rng(0).normal(size=(2, 20 * labels))
    table, options = {"y": y, "u": u, "id": np.arange(len(y)) // 20}, {"by": "id", "initial": 0}
    shifted = xm.Model("y[t] = c[id] + a*y[t-1] + b*u[t]", "c a b")
    drawn = xm.Model("y[t] = v[id] + a*y[t-1] + b*u[t]", "a b", noise="v")
    for fit in (shifted.fit(table, **options), drawn.fit(table, {"v": 1}, **options)):
        assert_allclose([*fit.poles, *fit.system().D[0]], [fit.params["a"], fit.params["b"]])
    fit = xm.Model("y[t] = a[id]*y[t-1]", "a").fit(table, criterion="xls", **options)
    with pytest.raises(xm.ModelError, match="from one label of a group to another"):
        fit.system()


def test_inputs_are_chosen_by_name_or_by_equation():
    model = xm.Model({"plant": "y[t] = a*y[t-1] + 2*u[t] + exp(w[t])"}, "a")
    fit = held(model, {"a": 0.5}, {"u": U, "w": W})
    assert_allclose(fit.system(["plant", "u"]).D, [[1, 2]])
    assert_allclose(fit.system(0).D, [[1]])
    with pytest.raises(xm.ModelError, match="nonlinear in the variable w"):
        fit.system()


@pytest.mark.parametrize(
    ("text", "call", "message"),
    [
        ("y = a*u", lambda fit: fit.poles, "recursion along the index"),
        ("y[t] = a*tanh(y[t-1]) + u[t]", lambda fit: fit.poles, "Only a linear recursion"),
        ("y[t] = a*u[t]*y[t-1]", lambda fit: fit.poles, "change with u"),
        ("y[t] = a*cos(t)*y[t-1] + u[t]", lambda fit: fit.poles, "change with t"),
        ("y[t] = a*y[t-1] + u[t]", lambda fit: fit.system("y"), "not a given variable"),
        ("y[t] = a*y[t-1] + u[t]", lambda fit: fit.system(1), "numbered from 0 to 0"),
        ("y[t] = a*y[t-1] + u[t]", lambda fit: fit.system("u u"), "twice"),
        ("y[t] = a*y[t-1] + u[t]", lambda fit: fit.system(outputs="u"), "not a generated"),
    ],
)
def test_refusals(text, call, message):
    fit = xm.Model(text, "a").fit({"u": U, "y": W})
    with pytest.raises(xm.ModelError, match=message):
        call(fit)
