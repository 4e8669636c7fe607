"""Fits of exact dynamics, beside published answers, closed forms and shooting."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import xlsmodel as xm
from tests import dynamics
from tests.dynamics import errors_of, within_a_factor
from tests.reference.cases import published

ABSORPTION = "gut' = -ka*gut; conc' = ka*gut/V - ke*conc; gut(0) = Dose; conc(0) = 0"


def model_of(system):
    return xm.Model(system.text, [*system.parameters], latent=system.latent)


def test_pinene():
    model = xm.Model(
        "A' = -(k1 + k2)*A; B' = k1*A; C' = k2*A - (k3 + k4)*C + k5*E; D' = k3*C;"
        "E' = k4*C - k5*E; A(0) = 100; B(0) = 0; C(0) = 0; D(0) = 0; E(0) = 0",
        "k1 k2 k3 k4 k5",
    )
    fit = model.fit(published("pinene"), {tuple("ABCDE"): xm.ESTIMATE})
    assert 1e5 * fit.theta == approx([5.925849, 2.963402, 2.047284, 27.44679, 3.99795], rel=1e-3)
    assert (fit.stderr["k1"], fit.stderr["k4"]) == approx((0.0507e-5, 2.321e-5), rel=2e-3)
    assert 35 * fit.sigma["A"] ** 2 == approx(19.872167, rel=1e-3)


def test_lynx_and_hare():
    model = xm.Model("hare' = a*hare - b*hare*lynx; lynx' = d*hare*lynx - c*lynx", "a b c d")
    fit = model.fit(published("lynx-hare"), {("hare", "lynx"): xm.ESTIMATE}, time="year")
    assert fit.theta == approx([0.481199, 0.0248318, 0.926018, 0.0275330], rel=1e-3)
    assert fit.stderr["a"] == approx(0.0351, rel=2e-3)
    assert 36 * fit.sigma["hare"] ** 2 == approx(594.7446, rel=1e-3)


@pytest.mark.parametrize(
    ("subject", "answer"),
    [(1, (1.77741, 0.0539546, 0.369264)), (7, (0.679737, 0.102246, 0.504612))],
)
def test_theoph_equals_its_closed_form(subject, answer):
    table = published("theoph").query("Subject == @subject")
    fit = xm.Model(ABSORPTION, "ka ke V", latent="gut").fit(table, time="Time")
    closed = xm.Model("conc = Dose*ka/(V*(ka - ke))*(exp(-ke*Time) - exp(-ka*Time))", "ka ke V")
    same = closed.fit(table, start=dict(fit.params))
    assert fit.theta == approx(answer, rel=1e-3)
    assert [*fit.stderr.values()] == approx([*same.stderr.values()], rel=2e-3)
    assert fit.loglike == approx(same.loglike, abs=0.01)
    assert "equally" in str(fit.summary())


@pytest.mark.parametrize("name", ["EPIDEMIC", "PENDULUM", "VAN_DER_POL", "ROBERTSON", "LORENZ"])
def test_from_no_start_to_the_answer_of_tight_shooting(name):
    true, table, sigma = getattr(dynamics, name).drawn(np.random.default_rng(3))
    fit = model_of(true).fit(table, sigma)
    shot = true.shooting(table, sigma, given="(0)" in true.text)
    count = len(fit.theta)
    errors = errors_of(shot)[:count]
    assert np.abs(fit.theta - shot.x[:count]) / errors == approx(0, abs=0.01)
    assert [*fit.stderr.values()] == approx(errors, rel=0.01)
    assert fit.cost == approx(2 * shot.cost, abs=0.1)


@pytest.mark.parametrize("system", dynamics.OSCILLATORS.values(), ids=dynamics.OSCILLATORS)
def test_a_rough_start_does_as_well_as_the_truth(system):
    true, table, sigma = system.drawn(rng := np.random.default_rng(11), noise=0.1)
    fit = model_of(true).fit(table, sigma, start=within_a_factor(rng, true.parameters))
    assert fit.cost < cost_of_truth(true, table, sigma)


def cost_of_truth(true, table, sigma):
    path = dict(zip(true.states, true.path(true.parameters.values(), true.first), strict=True))
    return sum(np.sum(np.square((table[n] - path[n]) / sigma[n])) for n in true.read)


@pytest.mark.parametrize(
    ("system", "seed"),
    [
        (dynamics.ROBERTSON._replace(read=("A", "C")), 1),
        (dynamics.ROBERTSON._replace(read=("A", "C")), 6),
        (dynamics.PREDATORS._replace(read=("x",), text="x' = a*x - b*x*y; y' = d*x*y - c*y"), 6),
    ],
)
def test_a_hidden_state_does_not_settle_on_a_false_course(system, seed):
    true, table, sigma = system.drawn(np.random.default_rng(seed))
    scale = {name: true.parameters[name] for name in {"k2", "b"} & true.parameters.keys()}
    fit = model_of(true).fit(table, sigma, fixed=scale)
    assert fit.cost < cost_of_truth(true, table, sigma)


@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(-8, 8), st.integers(-8, 8), st.sampled_from([0, -7, 1e6]))
def test_units_offsets_and_the_order_of_rows_change_nothing(seed, seconds, size, offset):
    rng, seconds, size = np.random.default_rng(seed), 10.0**seconds, 10.0**size
    true, table, _ = dynamics.PREDATORS.drawn(rng)
    rows = rng.permutation(len(table["t"]))
    other = {"t": (table["t"] + offset) * seconds, "x": table["x"] * size, "y": table["y"]}
    model = model_of(true)
    fit, same = model.fit(table), model.fit({name: each[rows] for name, each in other.items()})
    errors = np.array([*fit.stderr.values()])
    units = seconds * np.array([1, 1, 1, size])
    assert (same.theta * units - fit.theta) / errors == approx(0, abs=0.02)
    assert [*same.stderr.values()] * units == approx(errors, rel=0.01)
    assert same.presumed["x"] / size == approx(fit.presumed["x"], rel=1e-3)


@pytest.mark.parametrize(
    ("text", "latent"),
    [
        ("x'' = -c*x' - k*x", ""),
        ("diff(x, t, 2) + c*diff(x, t) + k*x = 0", ""),
        ("x' = v; v' = -c*v - k*x", "v"),
        ("x''/k + x'*c/k = -x", ""),
        ("force = -c*x' - k*x; x'' = force", "force"),
        ("exp(x'') = exp(-c*x' - k*x)", ""),
        ("s'' = -c*s' - k*s; x = s", "s"),
        ("s'' = -c*s' - k*s; x = s'", "s"),
    ],
)
def test_every_spelling_of_an_oscillator_has_the_answer_of_its_closed_form(text, latent):
    t = np.sort(np.random.default_rng(0).uniform(0, 12, 80))
    table = {
        "t": t,
        "x": np.random.default_rng(1).normal(np.exp(-0.15 * t) * np.cos(1.4 * t), 0.04),
    }
    closed = xm.Model(
        "w := sqrt(k - c**2/4); x = exp(-c*t/2)*(A*cos(w*t) + B*sin(w*t))", "c k A B"
    ).fit(table, start={"c": 0.3, "k": 2, "A": 1, "B": 0})
    fit = xm.Model(text, "c k", latent=latent).fit(table)
    for name in "ck":
        assert fit.params[name] == approx(closed.params[name], abs=0.01 * closed.stderr[name])
        assert fit.stderr[name] == approx(closed.stderr[name], rel=2e-3)
    assert fit.presumed["x"] == approx(table["x"] - closed.equation_errors[0], abs=2e-4)
