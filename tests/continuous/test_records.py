"""Records as they come: times that differ by rounding, labels, doses and vectors."""

import numpy as np
import pytest
from pytest import approx
from scipy.integrate import solve_ivp

import xlsmodel as xm

T = np.arange(10.0)


@pytest.mark.parametrize("share", [1e-15, 1e-9])
def test_times_that_differ_by_rounding_count_as_one(share):
    model = xm.Model("s' = -k*s; y' = s - 0.5*y; s(0) = 1; y(0) = 0", "k", latent="s")
    t = np.linspace(0.1, 5, 30).repeat(2)
    y, near = 2 * (np.exp(-0.5 * t) - np.exp(-t)), t * np.resize([1, 1 + share], len(t))
    same, fit = (model.fit({"t": each, "y": y}, {"y": 0.01}) for each in (t, near))
    assert fit.presumed["s"] == approx(np.exp(-t), abs=1e-6)
    assert fit.presumed_stderr["s"] == approx(same.presumed_stderr["s"], rel=1e-4)
    assert fit.predict({"t": near / 2}, target="s")["s"].value == approx(np.exp(-t / 2), abs=1e-5)


def test_a_forecast_under_new_inputs_of_a_state_that_began_at_zero():
    x = 2 * (1 - np.exp(-0.5 * T))
    fit = xm.Model("x' = u - k*x; x(0) = 0", "k").fit({"t": T, "u": 1.0, "x": x}, {"x": 0.01})
    ahead = fit.forecast([12, 13], {"u": [1, 1]})["x"].value
    assert ahead == approx(2 * (1 - np.exp([-6, -6.5])), rel=1e-4)


def test_a_label_of_two_columns_may_be_two_numbers():
    t, dose, brake = np.tile(T, 2), np.repeat([2.0, 10], 10), np.repeat([1.0, 3], 10)
    table = {"t": t, "dose": dose, "brake": brake, "x": dose * (1 - np.exp(-0.5 * t / brake))}
    model = xm.Model("x' = k*(dose - x)/brake; x(0) = 0", "k")
    fit = model.fit(table, {"x": 0.01}, by=["dose", "brake"])
    found = fit.predict({"t": T, "dose": 20, "brake": 2})["x"].value
    assert found == approx(20 * (1 - np.exp(-T / 4)), abs=1e-3)


def test_the_bound_of_a_vector_is_that_of_its_closed_form():
    model = xm.Model("x' = [[-k, 0], [k, 0]] @ x", "k", shapes={"x": 2})
    bound = model.cramer_rao({"k": 0.5}, {"t": T}, {"x": 0.01}, initial={"x": [1, 0]})
    slopes = T * np.exp(-0.5 * T)
    assert bound.stderr["k"] == approx(0.01 / np.sqrt(2 * slopes @ slopes), rel=1e-3)


def test_a_relative_level_over_decades_beside_an_absolute_one():
    rng, t, tables = np.random.default_rng(0), np.array([0, 1, 2, 4, 8, 12, 24, 48.0]), []

    def response(time, level, dose):
        return 20 * (1 - 0.9 / (1 + 15 / dose * np.exp(0.2 * time))) - 0.2 * level

    for dose in (10, 50, 250):
        level = solve_ivp(response, (0, 48), [100], t_eval=t, args=(dose,), rtol=1e-8).y[0]
        drug = np.where(t <= 12, dose / 5 * np.exp(-0.2 * t) * rng.normal(1, 0.08, 8), np.nan)
        tables.append({"t": t, "dose": dose, "C": drug, "R": rng.normal(level, 3)})
    text = "C' = -k*C; R' = q*(100 - 90*C/(h + C) - R); C(0) = dose/V; R(0) = 100"
    sigma = {"C": xm.Relative(xm.ESTIMATE), "R": xm.ESTIMATE}
    fit = xm.Model(text, "k V q h").fit(tables, sigma)
    assert (np.abs(fit.theta - [0.2, 5, 0.2, 3]) < 3 * np.sqrt(np.diag(fit.cov))).all()


def test_an_order_of_rates_chooses_the_mirror_answer():
    t = np.array([0.25, 0.5, 1, 2, 3, 5, 8, 12, 24])
    c = np.random.default_rng(0).normal(15 / 1.4 * (np.exp(-0.1 * t) - np.exp(-1.5 * t)), 0.2)
    text = "gut' = -ka*gut; c' = ka*gut/V - ke*c; gut(0) = 300; c(0) = 0"
    model = xm.Model(text, "ka ke V", latent="gut")
    fast, slow = (model.fit({"t": t, "c": c}, constraints=k) for k in ("ka >= ke", "ka <= ke"))
    assert slow.theta[:2] == approx(fast.theta[1::-1], rel=1e-3)


@pytest.mark.parametrize("is_started", [False, True])
def test_unknown_spectra_of_hidden_species(is_started):
    t, spectra = np.linspace(0.1, 20, 40), np.array([[1, 0.8, 0], [0.1, 0.5, 0.1], [0, 0.1, 0.9]])
    a, b = np.exp(-t), (np.exp(-0.25 * t) - np.exp(-t)) / 0.75
    y = np.random.default_rng(0).normal(np.c_[a, b, 1 - a - b] @ spectra, 0.003)
    text = "A' = -k*A; B' = k*A - m*B; y = p*A + q*B + r*(1 - A - B); A(0) = 1; B(0) = 0"
    model = xm.Model(text, "k m p q r", latent="A B", shapes=dict.fromkeys("ypqr", 3))
    start = dict(zip("kmpqr", [1, 0.25, *spectra], strict=True)) if is_started else None
    rates = model.fit({"t": t, "y": y}, {"y": 0.003}, start=start).theta[:2]
    assert (rates if is_started else np.sort(rates)[::-1]) == approx([1, 0.25], rel=0.05)
