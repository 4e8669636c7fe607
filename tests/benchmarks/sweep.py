"""Every criterion, solver and result method, timed as its input grows.

A row is a function from a size to a call, and the sizes to try. Growth is the ratio of the last
two times, beside the ratio of their sizes.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import interpolate, signal

import xlsmodel as xm
from tests.benchmarks import records
from tests.benchmarks.measure import duration, peak_megabytes, seconds
from tests.benchmarks.peers import COLUMNS, fitting

LONG, MEDIUM, SHORT = (20, 10**3, 10**5, 10**6), (20, 10**3, 10**4, 10**5), (20, 10**3, 10**4)
LABELS = 10, 10**3, 10**4, 10**5
LINE, AR2, ARX = xm.models.line(), xm.models.ar(2), xm.models.arx(2, 2)
DECAY = xm.Model("y = a*exp(-b*x) + c", "a b c")
UNKNOWN = {"sigma": {"y": xm.ESTIMATE}, "equation_sigma": xm.ESTIMATE}


def noisy_ar(n, missing=0.0, **options):
    errors = {"sigma": {"y": 1.0}, "equation_sigma": 1.0}
    return fitting(AR2, records.noisy_ar(records.AR2, n, missing), **errors | options)


def from_matrices(n, is_shuffled=False):
    matrices, data = AR2.compile(n, initial=0).A, {"x": records.noisy_ar(records.AR2, n)["y"]}
    if is_shuffled:
        matrices = replace(matrices, row=np.random.default_rng(0).permutation(n)[matrices.row])
    return lambda: fitting(xm.Model.from_matrices(matrices), data, {"x": 1.0}, 1.0)()


def exported(n, lagged):
    module = {}
    exec(AR2.export({"y": 1.0}, 1.0) if lagged else DECAY.export(COLUMNS), module)
    data = records.noisy_ar(records.AR2, n) if lagged else records.decay(n)
    return partial(module["estimate"], data)


def noisy_arx(n, missing=0.0, equation_sigma=0.5, **options):
    data = records.noisy_arx(n, equation_sigma, missing=missing)
    return fitting(ARX, data, {"y": 1.0, "u": 0.4}, equation_sigma, **options)


def two_outputs(n):
    model = xm.Model(["y[t] = a*y[t-1] + b*z[t-1]", "z[t] = c*y[t-1] + d*z[t-1]"], "a b c d")
    errors = {"y": 0.5, "z": 0.5}, 1.0
    return fitting(model, model.simulate([0.5, 0.3, -0.4, 0.6], n, *errors, rng=0).data, *errors)


def many_records(n):
    y = records.noisy_ar(records.AR2, n)["y"]
    return fitting(AR2, [{"y": part} for part in y.reshape(-1, min(n, 100))], {"y": 1.0}, 1.0)


def complex_recursion(n):
    drive, noise = np.random.default_rng(0).normal(size=(2, n, 2)) @ [1, 1j] / 2**0.5
    y = signal.lfilter([1], [1, -0.8 * np.exp(0.5j)], drive) + noise
    return fitting(xm.models.ar(1), {"y": y}, {"y": 1.0}, 1.0)


def seasonal(n, **options):
    rng = np.random.default_rng(0)
    y = signal.lfilter([1], np.r_[1, -0.5, np.zeros(363), -0.3], rng.normal(size=n))
    model = xm.Model("y[t] = a*y[t-1] + b*y[t-365]", "a b")
    return fitting(model, {"y": y + 0.5 * rng.normal(size=n)}, {"y": 0.5}, 1.0, **options)


def network(nodes):
    """Declare and reconcile balances, each of which reaches a few nodes downstream."""
    rng = np.random.default_rng(0)
    terms = [[f"f[{node}] - f[{node + 1}]"] for node in range(nodes)]
    for node in range(nodes - 1):
        terms[node].append(f"- f[{nodes + 1 + node}]")
        terms[min(node + rng.integers(1, 200), nodes - 1)].append(f"+ f[{nodes + 1 + node}]")
    equations, flows = [" ".join(own) + " = 0" for own in terms], rng.normal(size=2 * nodes)
    return lambda: xm.Model(equations).fit({"f": flows}, {"f": 1.0}).presumed


def wide(count, lagged):
    """From declaring a model to its first result, on 10,000 rows."""
    rng = np.random.default_rng(0)
    if lagged:
        data = records.noisy_ar(records.AR2, 10_000)
        return lambda: xm.models.ar(count).fit(data, {"y": 1.0}, 1.0).stderr
    true = rng.normal(size=(count - 1, 10_000))
    data = {f"x{k + 1}": x + 0.1 * rng.normal(size=10_000) for k, x in enumerate(true)}
    data["y"] = true.sum(0) + 0.1 * rng.normal(size=10_000)
    return lambda: xm.models.hyperplane(count - 1).fit(data, dict.fromkeys(data, 0.1)).stderr


def labelled(text, noise, labels):
    """Ten rows for each label, from a decay whose rate is the label's own."""
    rng, g = np.random.default_rng(0), np.repeat(np.arange(labels), 10)
    x, rates = rng.uniform(0, 3, len(g)), rng.uniform(0.7, 1.4, labels)
    y = 2 * np.exp(-rates[g] * x) + rng.normal(0, 0.05, len(g))
    return fitting(xm.Model(text, "a b", noise=noise), {"g": g, "x": x, "y": y})


def arma(n):
    y = signal.lfilter([1, 0.4], [1, -1.2, 0.5], np.random.default_rng(0).normal(size=n))
    return fitting(xm.models.arma(2, 1), {"y": y}, initial="stationary")


def counts(n):
    rng, model = np.random.default_rng(0), xm.Model("n = c + a*exp(-b*x)", "a b c")
    x = rng.uniform(0, 5, n)
    return fitting(model, {"x": x, "n": rng.poisson(2 + 30 * np.exp(-x))}, {"n": xm.Poisson()})


def scattered_counts(n):
    rng, model = np.random.default_rng(0), xm.Model("log(n) = a + b*x", "a b")
    x = rng.uniform(0, 2, n)
    table = {"x": x, "n": rng.poisson(np.exp(rng.normal(1 + x, 0.5)))}
    return fitting(model, table, {"n": xm.Poisson()}, xm.ESTIMATE)


def limited(n):
    data = records.line(n)
    table = {"x": data["x"], "y": np.maximum(data["y"], 5.0)}
    return fitting(LINE, table, below={"y": data["y"] < 5.0})


def own_function(n):
    knots = np.linspace(-20, 20, 401)
    functions = {"response": interpolate.CubicSpline(knots, 1 / np.cosh(knots))}
    model = xm.Model("y = a*response(x - c)", "a c", functions=functions)
    data, shifts = records.curve(lambda x: 5 / np.cosh(x - 4), n), np.random.default_rng(0)
    # The model remembers its last derivatives, so each call must bring new points.
    return lambda: model.fit(data | {"x": data["x"] + shifts.normal(0, 1e-9)}, {"y": "sy"}).stderr


def growing_noise(n):
    rng = np.random.default_rng(0)
    x, (relative, absolute) = rng.uniform(0, 10, n), rng.normal(size=(2, n))
    model = xm.Model("y = (a + b*x)*(1 + e1) + e2", "a b", noise="e1 e2")
    return fitting(model, {"x": x, "y": (1 + 2 * x) * (1 + 0.1 * relative) + 0.5 * absolute})


def vector_recursion(n):
    model = xm.models.var(1, 3)
    true = {"const": [1, 0, -1], "A1": [[0.5, 0.2, 0], [-0.3, 0.6, 0.1], [0, 0.2, 0.4]]}
    data = model.simulate(true, n, equation_sigma=1.0, rng=0).data
    return fitting(model, data, correlation=xm.ESTIMATE)


def driven(n, strength=None):
    """A damped pendulum, under a force that changes at each reading."""
    model = xm.Model("x'' = u - c*x' - k*sin(x); x(0) = 0; x'(0) = 0", "c k")
    table = {"t": 0.4 * np.arange(n), "u": np.random.default_rng(0).normal(size=n)}
    data = model.simulate([0.5, 2], table, {"x": 0.05}, strength, rng=0).data
    return fitting(model, data, {"x": 0.05}, strength)


def experiments(labels):
    rng, g = np.random.default_rng(0), np.repeat(np.arange(labels), 10)
    t, rates = rng.uniform(0, 3, len(g)), rng.uniform(0.7, 1.4, labels)
    table = {"g": g, "t": t, "x": rng.normal(2 * np.exp(-rates[g] * t), 0.05)}
    return fitting(xm.Model("x' = -k[g]*x; x(0) = a", "a k"), table, by="g")


def many_lines(count):
    data = records.line((count, 20))
    return lambda: LINE.fit_many(data, COLUMNS, progress=False).stderr


def using(use, lagged, n):
    """A method of a finished fit. A copy has none of the results that the fit has cached."""
    data = records.noisy_ar(records.AR2, n) if lagged else records.line(n)
    fit = AR2.fit(data, {"y": 1.0}, 1.0) if lagged else LINE.fit(data, COLUMNS)
    return lambda: use(type(fit)(fit.task, fit.run), data)


def drawn(fit, _):
    import matplotlib.pyplot as plt

    fit.plot()
    plt.gcf().canvas.draw()
    plt.close()


USES = {
    "presumed_stderr": (lambda fit, _: fit.presumed_stderr, LONG),
    "summary": (lambda fit, _: fit.summary(), LONG),
    "predict": (lambda fit, data: fit.predict(data)["y"].stderr, LONG),
    "diagnose": (lambda fit, _: str(fit.diagnose()), LONG),
    "plot": (drawn, LONG),
    "profile intervals": (lambda fit, _: fit.conf_int(method="profile"), MEDIUM),
    "bootstrap of 200": (lambda fit, _: fit.conf_int(method="bootstrap", runs=200), SHORT),
}

ROWS = {
    "line, xls": (lambda n: fitting(LINE, records.line(n), COLUMNS), LONG),
    "line, acm": (lambda n: fitting(LINE, records.line(n), COLUMNS, solver="acm"), MEDIUM),
    "line, intrinsic scatter": (
        lambda n: fitting(LINE, records.line(n), COLUMNS, xm.ESTIMATE),
        LONG,
    ),
    "exponential": (lambda n: fitting(DECAY, records.decay(n), COLUMNS), LONG),
    **{
        f"AR(2), {name}{', 10% gaps' * bool(gaps)}": (
            partial(noisy_ar, missing=gaps, criterion=name),
            LONG,
        )
        for name in ("ls", "tls", "xls", "jmap", "ml")
        for gaps in (0.0, 0.1)
    },
    "AR(2), ml, both levels, 10% gaps": (partial(noisy_ar, missing=0.1, **UNKNOWN), LONG),
    "AR(2), acm": (partial(noisy_ar, solver="acm"), LONG),
    "AR(2), Huber": (partial(noisy_ar, loss=xm.Huber()), MEDIUM),
    "AR(2), cvxpy, true values bounded": (
        partial(noisy_ar, criterion="xls", constraints="y <= 4"),
        MEDIUM,
    ),
    "ARX, stls": (partial(noisy_arx, equation_sigma=0.0), LONG),
    "ARX, stls, 10% gaps": (partial(noisy_arx, equation_sigma=0.0, missing=0.1), LONG),
    "ARX, debiased": (noisy_arx, LONG),
    "ARX, debiased, 10% gaps": (partial(noisy_arx, missing=0.1), LONG),
    "two outputs, ml": (two_outputs, LONG),
    "records of 100, auto": (many_records, LONG),
    "complex AR(1), ml": (complex_recursion, LONG),
    "seasonal lag of 365, xls": (partial(seasonal, criterion="xls"), (10**4, 10**5)),
    "seasonal lag of 365, ml": (seasonal, (10**4, 10**5)),
    "ARMA(2, 1)": (arma, LONG[1:]),
    "n groups, an intercept each": (partial(labelled, "y = a[g] + b*x", ""), LABELS),
    "n groups, a rate each": (partial(labelled, "y = a*exp(-b[g]*x)", ""), LABELS),
    "n groups, a random effect": (partial(labelled, "y = a + u[g] + b*x", "u"), LABELS),
    "relative and absolute noise terms": (growing_noise, (100, *MEDIUM[1:])),
    "VAR(1) of 3, correlated errors": (vector_recursion, MEDIUM),
    "counts": (counts, LONG),
    "counts with more scatter": (scattered_counts, MEDIUM),
    "line with a lower limit": (limited, LONG),
    "a function of the user's": (own_function, LONG),
    "differential equation": (driven, MEDIUM),
    "differential equation with white noise": (partial(driven, strength=0.2), (100, *SHORT[1:])),
    "differential equation, n experiments": (experiments, (10, 100, 1000)),
    "fit_many, n lines": (many_lines, LABELS),
    "network of n balances": (network, (500, 5000)),
    "hyperplane, n parameters": (partial(wide, lagged=False), (2, 10, 50)),
    "AR(n), ml": (partial(wide, lagged=True), (2, 10, 50)),
    "compile AR(2)": (lambda n: partial(AR2.compile, n), LONG),
    "from_matrices, AR(2)": (from_matrices, MEDIUM),
    "from_matrices, rows shuffled": (partial(from_matrices, is_shuffled=True), MEDIUM),
    "cramer_rao, line": (
        lambda n: partial(
            LINE.cramer_rao, [1, 2], {"x": np.linspace(0, 10, n)}, {"x": 0.2, "y": 0.2}
        ),
        MEDIUM,
    ),
    "cramer_rao, AR(2)": (lambda n: partial(AR2.cramer_rao, records.AR2, n, {"y": 1}, 1), MEDIUM),
    "exported exponential": (partial(exported, lagged=False), MEDIUM),
    "exported AR(2)": (partial(exported, lagged=True), MEDIUM),
    "derive AR(2)": (lambda n: partial(AR2.derive, {"y": 1}, 1, n), (4, 8)),
    "simulate AR(2)": (lambda n: partial(AR2.simulate, records.AR2, n, {"y": 1}, 1), LONG),
    **{
        f"{name}, {'AR(2)' if lagged else 'line'}": (partial(using, use, lagged), sizes)
        for name, (use, sizes) in USES.items()
        for lagged in (False, True)
    },
}


def report(rows):
    print("| work | n | times | last growth in n, time, memory | peak memory |")
    print("| --- | --- | --- | --- | --: |")
    for name, (build, sizes) in rows.items():
        calls = [build(size) for size in sizes]
        times = [seconds(call, budget=0.1)[0] for call in calls]
        peaks = [peak_megabytes(call) for call in calls[-2:]]
        growth = ", ".join(f"{own[-1] / own[-2]:.3g}×" for own in (sizes, times, peaks))
        cells = (
            name,
            " / ".join(f"{size:,}" for size in sizes),
            " / ".join(map(duration, times)),
            growth,
        )
        print("|", " | ".join(cells), f"| {peaks[-1]:,.0f} MB |", flush=True)
