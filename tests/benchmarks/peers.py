"""The targets that have one fixed input, beside the tool that people use for each today.

A row gives our call, the peer's, and a check that their answers agree. Our call is the whole
public one, with no start and with standard errors. The peer gets exact derivatives and a start.
"""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import odrpack
from scipy import linalg, sparse

import xlsmodel as xm
from tests.benchmarks import records

COLUMNS = {"x": "sx", "y": "sy"}


class Row(NamedTuple):
    peer: str
    target: float
    ours: Callable
    theirs: Callable
    agree: Callable


def fitting(model, *arguments, **options):
    def call():
        fit = model.fit(*arguments, **options)
        return fit, fit.stderr

    return call


def odr(data, function, in_parameters, in_x, start):
    return odrpack.odr_fit(
        function, data["x"], data["y"], start, weight_x=data["sx"] ** -2, weight_y=data["sy"] ** -2,
        jac_beta=in_parameters, jac_x=in_x,
    )  # fmt: skip


def odr_line(data):
    return odr(
        data,
        lambda x, b: b[0] + b[1] * x,
        lambda x, b: np.stack([np.ones_like(x), x]),
        lambda x, b: np.full_like(x, b[1]),
        np.array([0.5, 1.5]),
    )


def no_worse_than_odr(ours, theirs):
    close = np.allclose(ours[0].theta, theirs.beta, rtol=1e-4)
    return close and ours[0].cost <= theirs.sum_square * (1 + 1e-9)


def exponential(start):
    data = records.decay(100_000)
    theirs = partial(
        odr,
        data,
        lambda x, b: b[0] * np.exp(-b[1] * x) + b[2],
        lambda x, b: np.stack([(e := np.exp(-b[1] * x)), -b[0] * x * e, np.ones_like(x)]),
        lambda x, b: -b[0] * b[1] * np.exp(-b[1] * x),
        np.array(start),
    )
    model = xm.Model("y = a*exp(-b*x) + c", "a b c")
    ours = fitting(model, data, COLUMNS, criterion="xls")
    return Row("odrpack", 20, ours, theirs, no_worse_than_odr)


def lags(y, p):
    return [y[p - k : y.shape[0] - k] for k in range(p + 1)]


def least_squares_ar(y, p):
    present, *past = lags(y, p)
    return np.linalg.lstsq(np.column_stack(past), present)[0]


def xls(solver, target):
    import casadi

    data = records.noisy_ar(records.AR4, 10_000)
    y = data["y"]
    a, true = casadi.SX.sym("a", 4), casadi.SX.sym("y", len(y))
    present, *past = lags(true, 4)
    cost = casadi.sumsqr(present - casadi.horzcat(*past) @ a) + casadi.sumsqr(true - y)
    quiet = {"print_time": False, "ipopt": {"print_level": 0, "sb": "yes"}}
    ipopt = casadi.nlpsol("xls", "ipopt", {"x": casadi.vertcat(a, true), "f": cost}, quiet)
    return Row(
        "CasADi with IPOPT, its solve alone",
        target,
        fitting(xm.models.ar(4), data, {"y": 1}, 1, criterion="xls", solver=solver),
        partial(ipopt, x0=np.r_[least_squares_ar(y, 4), y]),
        lambda ours, theirs: ours[0].cost <= float(theirs["f"]) * (1 + 1e-9),
    )


def ml():
    import statsmodels.api as sm

    data = records.noisy_ar(records.AR2, 100_000)

    def theirs():
        return sm.tsa.SARIMAX(data["y"], order=(2, 0, 0), measurement_error=True).fit(disp=False)

    ours = fitting(xm.models.ar(2), data, {"y": xm.ESTIMATE}, xm.ESTIMATE)
    return Row(
        "statsmodels SARIMAX",
        30,
        ours,
        theirs,
        lambda o, t: np.allclose(o[0].theta, t.params[:2], atol=1e-3),
    )


def stls(system):
    n = 100_000
    if system:
        truth = (*records.AR4, 1.0, 0.5, -0.3, 0.2)
        data = records.noisy_arx(n, 0.0, truth[:4], truth[4:])
        ours = fitting(xm.models.arx(4, 4), data, {"y": 1.0, "u": 0.4}, criterion="stls")
    else:
        truth = -np.convolve([1, -2 * np.cos(0.5), 1], [1, -2 * np.cos(1.3), 1])[1:]
        ours = fitting(xm.models.ar(4), records.two_sines(n), {"y": 0.3}, criterion="stls")
    band = np.tile([[0.1], [0.2], [-0.5], [1.0], [5.0]], n)
    right = np.random.default_rng(0).normal(size=n)

    def is_true(ours, _):
        return (np.abs(ours[0].theta - truth) < 5 * np.sqrt(np.diag(ours[0].cov))).all()

    return Row(
        "10 calls of solveh_banded",
        1,
        ours,
        lambda: [linalg.solveh_banded(band, right) for _ in range(10)],
        is_true,
    )


def huber(solver, target):
    import cvxpy as cp

    data = records.noisy_ar(records.AR2, 10_000, outliers=0.02)
    y, n = data["y"], len(data["y"])

    def theirs():
        true, a = cp.Variable(n), cp.Parameter(2)
        present, first, second = (sparse.eye_array(n - 2, n, k=2 - k) @ true for k in range(3))
        cost = cp.sum_squares(present - a[0] * first - a[1] * second) + cp.sum(
            cp.huber(true - y, 1.345)
        )
        problem, presumed, before = cp.Problem(cp.Minimize(cost)), y, np.inf
        while True:
            a.value = least_squares_ar(presumed, 2)
            value, presumed = problem.solve(solver="CLARABEL"), true.value
            if before - value < 1e-8 * value:
                return value
            before = value

    ours = fitting(
        xm.models.ar(2), data, {"y": 1}, 1, criterion="xls", loss=xm.Huber(), solver=solver
    )
    return Row(
        "ACM written in cvxpy", target, ours, theirs, lambda o, t: o[0].cost <= t * (1 + 1e-7)
    )


def many_from_a_list():
    data, model = records.line((10_000, 20)), xm.models.line()
    tables = [{name: values[k] for name, values in data.items()} for k in range(10_000)]

    def ours():
        fits = model.fit_many(tables, COLUMNS, progress=False)
        return fits.params, fits.stderr

    return Row(
        "a loop over odrpack",
        20,
        ours,
        lambda: [odr_line(table).beta[1] for table in tables],
        lambda o, t: np.allclose(o[0]["b"], t, rtol=1e-4),
    )


def new_process():
    def run(code):
        return partial(subprocess.run, [sys.executable, "-c", code], check=True)

    fit = (
        "import xlsmodel as xm; xm.Model('y = a + b*x', 'a b')"
        ".fit({'x': [0, 1, 2, 3], 'y': [1, 3, 4, 7]}, {'x': 0.1, 'y': 0.2}).stderr"
    )
    peer = "import sympy, scipy.linalg"
    return Row(peer, 1 / 1.5, run(fit), run(peer), lambda ours, _: ours.returncode == 0)


ROWS = {
    "exponential with no start, n = 10⁵, peer started close": partial(exponential, [2.0, 1.0, 0.0]),
    "exponential with no start, n = 10⁵, peer started at ones": partial(
        exponential, [1.0, 1.0, 1.0]
    ),
    "xls, noisy AR(4), n = 10⁴": partial(xls, "newton", 30),
    "acm, noisy AR(4), n = 10⁴": partial(xls, "acm", 10),
    "ml, noisy AR(2), both levels, n = 10⁵": ml,
    "stls, two sines, n = 10⁵": partial(stls, False),
    "stls, system of order 4, n = 10⁵": partial(stls, True),
    "Huber, noisy AR(2), n = 10⁴": partial(huber, "auto", 10),
    "Huber through cvxpy": partial(huber, "cvxpy", 1),
    "fit_many, 10,000 lines, from a list": many_from_a_list,
    "new process: import, declare, fit": new_process,
}
