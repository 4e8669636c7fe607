"""Time series beside their peers, on inputs that are drawn at random."""

import warnings
from functools import cache, partial

import numpy as np
from scipy import linalg, signal, sparse

import xlsmodel as xm
from tests.benchmarks.peers import Row, fitting, signed


def coefficients(rng, order, radii=(0.75, 0.95)):
    """Of a recursion whose poles are complex pairs, each in its own band of frequencies."""
    pairs = order // 2
    angles = 0.2 + 2.4 * (np.arange(pairs) + rng.uniform(0.1, 0.9, pairs)) / pairs
    poles = rng.uniform(*radii, pairs) * np.exp(1j * angles)
    return -np.poly([*poles, *poles.conj()])[1:]


def noisy_ar(rng, order, n):
    """The readings and their sigma. The equation's is one."""
    a, sigma = coefficients(rng, order), rng.uniform(0.4, 1.2)
    return rng.normal(signal.lfilter([1], [1, *-a], rng.normal(size=n)), sigma), sigma


def lags(y, p):
    return [y[p - k : y.shape[0] - k] for k in range(p + 1)]


def least_squares_ar(y, p):
    present, *past = lags(y, p)
    return np.linalg.lstsq(np.column_stack(past), present)[0]


@cache
def ipopt(order, n):
    """Its parameters are the sigma and the readings. Building it takes seconds."""
    import casadi

    a, true, given = (casadi.SX.sym(*each) for each in (("a", order), ("y", n), ("p", n + 1)))
    present, *past = lags(true, order)
    cost = casadi.sumsqr(present - casadi.horzcat(*past) @ a)
    cost += casadi.sumsqr(true - given[1:]) / given[0] ** 2
    quiet = {"print_time": False, "ipopt": {"print_level": 0, "sb": "yes"}}
    problem = {"x": casadi.vertcat(a, true), "p": given, "f": cost}
    return casadi.nlpsol("xls", "ipopt", problem, quiet)


def xls(solver, target, rng):
    y, sigma = noisy_ar(rng, 4, 10_000)
    arguments = xm.models.ar(4), {"y": y}, {"y": sigma}, 1
    return Row(
        "CasADi with IPOPT, its solve alone",
        target,
        fitting(*arguments, criterion="xls", solver=solver),
        partial(ipopt(4, len(y)), x0=np.r_[least_squares_ar(y, 4), y], p=np.r_[sigma, y]),
        lambda ours, theirs: ours[0].cost <= float(theirs["f"]) * (1 + 1e-9),
        fitting(*arguments) if solver == "newton" else None,
    )


def by_statsmodels(declare):
    with warnings.catch_warnings(action="ignore"):
        fit = declare().fit(disp=False)
    return fit, fit.bse


def ml(target, rng):
    from statsmodels.tsa.statespace.sarimax import SARIMAX

    y, _ = noisy_ar(rng, 2, 100_000)
    return Row(
        "statsmodels SARIMAX",
        target,
        fitting(xm.models.ar(2), {"y": y}, {"y": xm.ESTIMATE}, xm.ESTIMATE),
        partial(by_statsmodels, partial(SARIMAX, y, order=(2, 0, 0), measurement_error=True)),
        lambda ours, theirs: np.allclose(ours[0].theta, theirs[0].params[:2], atol=1e-3),
    )


def local_level(n, target, rng):
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    sigma = 10 ** rng.uniform(-1, 2)
    steps = rng.normal(0, sigma * rng.uniform(0.2, 1), n)
    y = rng.normal(sigma * rng.uniform(-10, 10) + steps.cumsum(), sigma)
    declare = partial(UnobservedComponents, y, "local level", use_exact_diffuse=True)

    def agree(ours, theirs):
        variances = np.square([ours[0].sigma["y"], ours[0].equation_sigma[0]])
        return theirs[0].model.loglike(variances) >= theirs[0].llf - 1e-6

    return Row(
        "statsmodels UnobservedComponents",
        target,
        fitting(xm.Model("y[t] = y[t-1]"), {"y": y}, {"y": xm.ESTIMATE}, xm.ESTIMATE),
        partial(by_statsmodels, declare),
        agree,
    )


def arma(n, target, rng):
    from statsmodels.tsa.arima.model import ARIMA

    sign = rng.choice([-1, 1])  # so that the pole and the zero do not cancel
    a, c = sign * rng.uniform(0.2, 0.9), sign * rng.uniform(0.1, 0.8)
    y = rng.normal() + signal.lfilter([1, c], [1, -a], rng.normal(size=n + 100))[100:]

    def theirs():
        with warnings.catch_warnings(action="ignore"):
            fit = ARIMA(y, order=(1, 0, 1)).fit()
        return fit.llf, fit.bse

    return Row(
        "statsmodels ARIMA",
        target,
        fitting(xm.models.arma(1, 1), {"y": y}, initial="stationary"),
        theirs,
        lambda ours, theirs: ours[0].loglike >= theirs[0] - 1e-6,
    )


def stls(has_input, target, rng):
    n, sigma = 100_000, rng.uniform(0.2, 0.6)
    if has_input:
        a, b = coefficients(rng, 4), signed(rng, 0.2, 1, 4)
        u = signal.lfilter([1], [1, -0.5], rng.normal(size=n))
        true = {"y": signal.lfilter([0, *b], [1, *-a], u), "u": u}
        model, truth = xm.models.arx(4, 4), np.r_[a, b]
    else:
        model, truth = xm.models.ar(4), coefficients(rng, 4, radii=(1, 1))
        angles = np.sort(np.angle(np.roots([1, *-truth])))[2:, None]
        true = {"y": np.sin(angles * np.arange(n) + rng.uniform(0, 6, (2, 1))).sum(0)}
    data = {name: rng.normal(values, sigma) for name, values in true.items()}
    band, right = np.tile([[0.1], [0.2], [-0.5], [1.0], [5.0]], n), rng.normal(size=n)

    def is_true(ours, _):
        return (np.abs(ours[0].theta - truth) < 5 * np.sqrt(np.diag(ours[0].cov))).all()

    return Row(
        "10 calls of solveh_banded",
        target,
        fitting(model, data, dict.fromkeys(data, sigma), criterion="stls"),
        lambda: [linalg.solveh_banded(band, right) for _ in range(10)],
        is_true,
    )


def huber(solver, target, rng):
    import cvxpy as cp

    y, sigma = noisy_ar(rng, 2, n := 10_000)
    y += 10 * sigma * rng.normal(size=n) * (rng.random(n) < rng.uniform(0.01, 0.04))

    def theirs():
        true, a = cp.Variable(n), cp.Parameter(2)
        present, first, second = (sparse.eye_array(n - 2, n, k=2 - k) @ true for k in range(3))
        cost = cp.sum_squares(present - a[0] * first - a[1] * second) + cp.sum(
            cp.huber((true - y) / sigma, 1.345)
        )
        problem, presumed, before = cp.Problem(cp.Minimize(cost)), y, np.inf
        while True:
            a.value = least_squares_ar(presumed, 2)
            value, presumed = problem.solve(solver="CLARABEL"), true.value
            if before - value < 1e-8 * value:
                return value
            before = value

    ours = partial(fitting, xm.models.ar(2), {"y": y}, {"y": sigma}, 1, loss=xm.Huber())
    return Row(
        "ACM written in cvxpy",
        target,
        ours(criterion="xls", solver=solver),
        theirs,
        lambda ours, theirs: ours[0].cost <= theirs * (1 + 1e-7),
        ours() if solver == "auto" else None,
    )


def matrices(n, initial, target, rng):
    """Declared anew in each call, from a list of sparse arrays."""
    model, truth = xm.models.ar(2), coefficients(rng, 2)
    sigma, arrays = rng.uniform(0.3, 1.5), [*model.compile(n, initial=initial).A]
    y = model.simulate(truth, n, {"y": sigma}, 1.0, initial=initial, rng=rng).data["y"]
    return Row(
        "the same model with an index",
        target,
        lambda: fitting(xm.Model.from_matrices(arrays), {"x": y}, {"x": sigma}, 1.0)(),
        fitting(model, {"y": y}, {"y": sigma}, 1.0, initial=initial),
        lambda ours, theirs: np.allclose(ours[0].theta, theirs[0].theta, rtol=1e-5),
    )


ROWS = {
    "ARMA(1,1), n = 200": partial(arma, 200, 2),
    "ARMA(1,1), n = 20,000": partial(arma, 20_000, 20),
    "local level, n = 200": partial(local_level, 200, 3),
    "ml, noisy AR(2), both levels, n = 10⁵": partial(ml, 100),
    "xls, noisy AR(4), n = 10⁴": partial(xls, "newton", 50),
    "acm, noisy AR(4), n = 10⁴": partial(xls, "acm", 10),
    "stls, two sines, n = 10⁵": partial(stls, False, 1),
    "stls, system of order 4, n = 10⁵": partial(stls, True, 1),
    "Huber, noisy AR(2), n = 10⁴": partial(huber, "auto", 10),
    "Huber through cvxpy": partial(huber, "cvxpy", 1),
    "from_matrices, noisy AR(2), N = 500": partial(matrices, 500, None, 0.2),
    "from_matrices, the same from a zero start": partial(matrices, 500, 0, 0.2),
}
