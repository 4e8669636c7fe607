"""Jobs that have no peer, and must stay within a fixed time, memory, or multiple of another job.

A row is a function that measures it, the unit, and the budget.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial

import numpy as np

import xlsmodel as xm
from tests.benchmarks import records
from tests.benchmarks.measure import peak_megabytes, seconds
from tests.benchmarks.peers import COLUMNS, fitting
from tests.benchmarks.regressions import EXPONENTIAL, LOGISTIC, noisy_points


def long_record():
    data = records.noisy_ar(records.AR2, 10**7, missing=0.1)
    return peak_megabytes(fitting(xm.models.ar(2), data, {"y": 1.0}, 1.0)) / 1000


def many_levels(count=100, n=50):
    """Declared anew, as instruments that each read the same line with their own precision."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, n)
    data = {f"y{k}": rng.normal(1 + 2 * x, rng.uniform(0.2, 2)) for k in range(count)}
    equations = [f"{name} = a + b*x" for name in data]
    return seconds(lambda: xm.Model(equations, "a b").fit(data | {"x": x}).stderr, 0.1)[0]


def running_forwards(method, n=10_000):
    model = xm.Model("y[t] = a*tanh(y[t-1]) + b*u[t]", "a b")
    inputs = {"u": np.random.default_rng(0).normal(size=n)}
    simulate = partial(model.simulate, [1.2, 0.5], inputs, {"y": 0.3}, 0.5, rng=0)
    data = simulate().data
    fitted, (fit, _) = seconds(fitting(model, data, {"y": 0.3}, 0.5), 0.3)
    call = simulate if method == "simulate" else lambda: fit.predict(data)["y"].stderr
    return seconds(call, 0.3)[0] / fitted


def removing_bias(n, is_relative):
    """The median over drawn curves."""
    found = []
    for seed, curve in enumerate([EXPONENTIAL, LOGISTIC] * 3):
        data, start = noisy_points(np.random.default_rng(seed), curve, n)
        given = dict(zip(curve.model.parameters, start, strict=True))
        call = partial(fitting, curve.model, data, COLUMNS, start=given)
        plain = seconds(call(criterion="xls"), 0.1)[0] if is_relative else 1.0
        found.append(seconds(call(), 0.1)[0] / plain)
    return np.median(found)


def failing(n=300):
    """The slowest of some fits that have no answer, whether they raise or find some minimum."""
    rng, x = np.random.default_rng(0), np.linspace(0.1, 5, n)
    line, noise = {"x": x, "y": 1 + 2 * x}, {"x": x, "y": rng.normal(size=n)}
    both = {"x": 0.1, "y": 0.1}
    cases = (
        ("y = a*exp(-b*x) + c", "a b c", line, both),
        ("y = a/(1 + exp(-b*(x - c)))", "a b c", {"x": x, "y": np.exp(x)}, both),
        ("y = a*exp(-b*x) + c*exp(-d*x)", "a b c d", line, both),
        ("y = (x/a)**b", "a b", {"x": x, "y": -x}, both),
        ("(x - a)**2 + (y - b)**2 = r**2", "a b r", line, both),
        ("y = a*x/(b + x)", "a b", noise, {"x": xm.ESTIMATE, "y": xm.ESTIMATE}),
        ("y[t] = a*tanh(b*y[t-1])", "a b", {"y": 1.02 ** np.arange(n)}, {"y": 0.1}),
    )
    times = []
    for text, parameters, data, sigma in cases:
        start = time.perf_counter()
        with suppress(xm.XLSError):
            xm.Model(text, parameters).fit(data, sigma)
        times.append(time.perf_counter() - start)
    return max(times)


def first_use():
    """A new process with no compiled kernels, which fits and predicts a record with gaps."""
    code = (
        "import numpy as np, xlsmodel as xm; y = np.sin(np.arange(500.0)); y[::7] = np.nan;"
        "xm.models.ar(2).fit({'y': y}, {'y': 0.1}, 0.1).predict({'y': y})"
    )
    with tempfile.TemporaryDirectory() as folder:
        start, environment = time.perf_counter(), os.environ | {"NUMBA_CACHE_DIR": folder}
        subprocess.run([sys.executable, "-c", code], check=True, env=environment)
        return time.perf_counter() - start


ROWS = {
    "memory, noisy AR(2) with 10% gaps, n = 10⁷": (long_record, " GB", 4),
    "100 equations, each with its own level": (many_levels, " s", 2),
    "simulate a nonlinear recursion, n = 10⁴": (
        partial(running_forwards, "simulate"),
        "× its fit",
        1,
    ),
    "predict a nonlinear recursion, n = 10⁴": (
        partial(running_forwards, "predict"),
        "× its fit",
        1,
    ),
    "a noisy curve without bias, n = 100": (partial(removing_bias, 100, False), " s", 0.1),
    "a noisy curve without bias, n = 10⁵": (partial(removing_bias, 10**5, True), "× xls", 5),
    "the slowest of seven hopeless fits, n = 300": (failing, " s", 2),
    "the first lagged fit after installation": (first_use, " s", 15),
}


def report(rows):
    print("| work | takes | budget |")
    print("| --- | --: | --: |")
    for name, (measure, unit, budget) in rows.items():
        print(f"| {name} | {measure():.2g}{unit} | {budget}{unit} |", flush=True)
