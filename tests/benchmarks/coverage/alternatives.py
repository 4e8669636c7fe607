"""The default criterion and interval beside the others, each on one model that tells them apart.

python -m tests.benchmarks.coverage.alternatives
"""

import numpy as np
from scipy.signal import lfilter

import xlsmodel as xm

_WARM_UP = 200


def criteria(runs=100, n=20_000):
    """The root of the mean of |θ̂ − θ|² for a noisy ARX."""
    model = xm.Model("y[t] = a1*y[t-1] + a2*y[t-2] + b1*u[t-1] + b2*u[t-2]", "a1 a2 b1 b2")
    w, e, du, dy = np.random.default_rng(n).normal(size=(4, runs, n + _WARM_UP))
    u = lfilter([1], [1, -0.5], w)
    y = lfilter([1], [1, -1.5, 0.7], lfilter([0, 1, 0.5], [1], u) + 0.5 * e)
    data = {"u": (u + 0.4 * du)[:, _WARM_UP:], "y": (y + dy)[:, _WARM_UP:]}
    for criterion in ("ls", "xls", "auto"):
        fits = model.fit_many(
            data, sigma={"y": 1.0, "u": 0.4}, equation_sigma=0.5, criterion=criterion
        )
        errors = np.transpose([*fits.params.values()]) - [1.5, -0.7, 1.0, 0.5]
        yield criterion, np.sqrt(np.square(errors).sum(1).mean())


def noisy_line(runs=1000):
    """The coverage of a slope, where x is very noisy."""
    line, rng = xm.Model("y = a + b*x", "a b"), np.random.default_rng(0)
    hits = dict.fromkeys(["wald", "profile", "bootstrap"], 0)
    for run in range(runs):
        x, dx, dy = rng.normal(size=(3, 100))
        fit = line.fit({"x": x + 0.7 * dx, "y": x + 0.7 * dy}, {"x": 0.7, "y": 0.7})
        for method in hits:
            low, high = fit.conf_int(method=method, runs=199, rng=run)["b"]
            hits[method] += low < 1 < high
    return [(method, count / runs) for method, count in hits.items()]


def weak_level(runs=2000, n=200):
    """The coverage of the first coefficient of a noisy AR(2), whose noise often ends at zero."""
    e, dy = np.random.default_rng(0).normal(size=(2, runs, n + _WARM_UP))
    data = {"y": (lfilter([1], [1, -0.9, 0.2], e) + 0.7 * dy)[:, _WARM_UP:]}
    fits = xm.models.ar(2).fit_many(data, sigma={"y": xm.ESTIMATE}, equation_sigma=xm.ESTIMATE)
    yield "share at zero", np.mean(fits.sigma["y"] == 0)
    for method in ("wald", "auto"):
        low, high = fits.conf_int(method=method)["a[1]"]
        yield method, np.mean((low < 0.9) & (high > 0.9))


if __name__ == "__main__":
    for study in (criteria, noisy_line, weak_level):
        print(study.__doc__, *(f"  {name}: {figure:.3f}" for name, figure in study()), sep="\n")
