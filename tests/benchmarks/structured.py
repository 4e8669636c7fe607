"""Groups and random effects beside their peers, on inputs that are drawn at random."""

from functools import partial

import numpy as np
from scipy import optimize, sparse

import xlsmodel as xm
from tests.benchmarks.peers import Row, fitting


def global_fit(labels, shared, target, rng):
    """Decays of 20 points. Either the rate is ``shared``, or the amplitude, which is harder."""
    span, height = 10 ** rng.uniform(0, 2, 2)
    g, x = np.repeat(np.arange(labels), 20), np.tile(np.linspace(0, span, 20), labels)
    sizes = {"a": labels, "k": labels, "c": labels, shared: 1}
    typical = height, rng.uniform(3, 6) / span, height * rng.uniform(0.1, 1)
    a, k, c = (rng.uniform(0.7, 1.4, n) * v for n, v in zip(sizes.values(), typical, strict=True))
    places = np.cumsum([0, *sizes.values()])
    columns = np.transpose(
        [first + g % n for first, n in zip(places, sizes.values(), strict=False)]
    )
    true = np.r_[a, k, c]

    def curve(theta):
        a, k, c = theta[columns.T]
        return a * np.exp(-k * x) + c

    def jacobian(theta):
        a, k, _ = theta[columns.T]
        slopes = np.c_[(e := np.exp(-k * x)), -a * x * e, np.ones_like(x)]
        return sparse.csr_array((slopes.ravel(), columns.ravel(), 3 * np.arange(len(x) + 1)))

    y = curve(true) + height * rng.uniform(0.005, 0.03) * rng.normal(size=len(x))
    start = {
        name: rng.uniform(0.8, 1.2) * v.mean() for name, v in zip("akc", (a, k, c), strict=True)
    }
    first = np.repeat([*start.values()], [*sizes.values()])
    text = "y = a[g]*exp(-k[g]*x) + c[g]".replace(f"{shared}[g]", shared)
    table = {"g": g, "x": x, "y": y}
    return Row(
        "least_squares, sparse Jacobian, same start",
        target,
        fitting(xm.Model(text, "a k c"), table, start=start, criterion="xls"),
        partial(optimize.least_squares, lambda theta: curve(theta) - y, first, jacobian),
        lambda ours, theirs: ours[0].cost <= 2 * theirs.cost * (1 + 1e-9),
    )


def mixed(labels, target, rng):
    from statsmodels.regression.mixed_linear_model import MixedLM

    g, x = np.repeat(np.arange(labels), 10), rng.normal(size=10 * labels)
    u, v = rng.uniform(0.5, 2, (2, 1)) * rng.normal(size=(2, labels))
    y = 1 + u[g] + (2 + v[g]) * x + rng.normal(size=len(x))
    model = xm.Model("y = a + u[g] + (b + v[g])*x", "a b", noise="u v")
    design = np.c_[np.ones_like(x), x]
    return Row(
        "statsmodels MixedLM",
        target,
        fitting(model, {"g": g, "x": x, "y": y}, correlation={("u", "v"): xm.ESTIMATE}),
        lambda: MixedLM(y, design, g, design).fit().fe_params,
        lambda ours, theirs: np.allclose(ours[0].theta, theirs, atol=1e-3),
    )


ROWS = {
    "1,000 groups of 20, a shared rate": partial(global_fit, 1000, "k", 2),
    "1,000 groups of 20, a rate each": partial(global_fit, 1000, "a", 2),
    "random intercepts and slopes, 300 groups of 10": partial(mixed, 300, 1),
}
