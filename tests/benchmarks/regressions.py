"""Lines, curves, batches and least squares beside their peers, on inputs that are drawn at random.

Speed depends on the parameters, ranges and noise, so each row is a function of a generator. Our
call is the whole public one, with standard errors. Our cost is worked out here from what the fit
returns, and may not exceed the peer's. odrpack gets exact derivatives, and curve_fit and lmfit
are called as their manuals call them, without.
"""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import optimize

import xlsmodel as xm
from tests.benchmarks.peers import COLUMNS, Row, fitting, no_higher, odr, signed


class Curve(NamedTuple):
    """A model, again in numpy with its derivatives, and a draw of θ for x from 0 to ``span``."""

    model: xm.Model
    value: Callable
    in_parameters: Callable
    in_x: Callable
    draw: Callable


def logistic_columns(x, b):
    share = 1 / (1 + np.exp(-b[1] * (x - b[2])))
    slope = b[0] * share * (1 - share)
    return np.stack([share, slope * (x - b[2]), -slope * b[1]])


LINE = Curve(
    xm.models.line(),
    lambda x, b: b[0] + b[1] * x,
    lambda x, b: np.stack([np.ones_like(x), x]),
    lambda x, b: np.full_like(x, b[1]),
    lambda rng, span, size=None: np.array([signed(rng, 0.5, 5, size), signed(rng, 0.3, 3, size)]),
)
EXPONENTIAL = Curve(
    xm.Model("y = a*exp(-b*x) + c", "a b c"),
    lambda x, b: b[0] * np.exp(-b[1] * x) + b[2],
    lambda x, b: np.stack([(e := np.exp(-b[1] * x)), -b[0] * x * e, np.ones_like(x)]),
    lambda x, b: -b[0] * b[1] * np.exp(-b[1] * x),
    lambda rng, span: rng.uniform([2, 2 / span, 0.2], [10, 5 / span, 2]),
)
LOGISTIC = Curve(
    xm.Model("y = a/(1 + exp(-b*(x - c)))", "a b c"),
    lambda x, b: b[0] / (1 + np.exp(-b[1] * (x - b[2]))),
    logistic_columns,
    lambda x, b: b[0] * b[1] * (e := np.exp(-b[1] * (x - b[2]))) / (1 + e) ** 2,
    lambda rng, span: rng.uniform([2, 6 / span, 0.35 * span], [10, 15 / span, 0.65 * span]),
)
PEAK = xm.Model("y = a*exp(-(x - m)**2/(2*w**2)) + c", "a m w c")


def peak(x, a, m, w, c):
    return a * np.exp(-((x - m) ** 2) / (2 * w**2)) + c


def noisy_points(rng, curve, n, count=None):
    """A table with sigmas that differ from point to point, and a start within 30% of the truth."""
    span, shape = rng.uniform(5, 20), (count, n) if count else n
    theta = curve.draw(rng, span, (count, 1)) if count else curve.draw(rng, span)
    x = rng.uniform(0, span, shape)
    typical = rng.uniform(0.1, 0.6, 2) if curve is LINE else rng.uniform(0.005, 0.02, 2) * [span, 5]
    sx, sy = (own * rng.uniform(0.3, 1.7, shape) for own in typical)
    data = {"x": rng.normal(x, sx), "y": rng.normal(curve.value(x, theta), sy), "sx": sx, "sy": sy}
    return data, theta * rng.uniform(0.7, 1.3, theta.shape)


def odr_curve(curve, data, start):
    return odr(data, curve.value, curve.in_parameters, curve.in_x, start)


def orthogonal(curve, n, target, rng, has_start=True):
    """A line needs no start from us. A curve minimises the same cost, from odrpack's start."""
    data, start = noisy_points(rng, curve, n)
    given = dict(zip(curve.model.parameters, start, strict=True))
    has_start &= curve is not LINE
    options = {} if curve is LINE else {"start": given if has_start else None, "criterion": "xls"}

    def agree(ours, theirs):
        x = ours[0].presumed["x"]
        misses = (
            (x - data["x"]) / data["sx"],
            (curve.value(x, ours[0].theta) - data["y"]) / data["sy"],
        )
        return no_higher(np.square(misses).sum(), theirs.sum_square)

    return Row(
        f"odrpack, {'same' if has_start else 'with a'} start",
        target,
        fitting(curve.model, data, COLUMNS, **options),
        partial(odr_curve, curve, data, start),
        agree,
        fitting(curve.model, data, COLUMNS, start=given) if has_start else None,
    )


def fitting_many(model, *arguments, **options):
    def call():
        fits = model.fit_many(*arguments, progress=False, **options)
        return fits.params, fits.stderr

    return call


def many_lines(count, target, rng, as_list=False):
    data, starts = noisy_points(rng, LINE, 20, count)
    tables = [{name: own[k] for name, own in data.items()} for k in range(count)]

    def theirs():
        return [odr_curve(LINE, table, starts[:, k, 0].copy()) for k, table in enumerate(tables)]

    def agree(ours, theirs):
        a, b = (ours[0][name][:, None] for name in "ab")
        squares = (data["y"] - a - b * data["x"]) ** 2 / (data["sy"] ** 2 + (b * data["sx"]) ** 2)
        return no_higher(squares.sum(1), [own.sum_square for own in theirs])

    ours = fitting_many(LINE.model, tables if as_list else data, COLUMNS)
    return Row("a loop over odrpack", target, ours, theirs, agree)


class Peaks(NamedTuple):
    """Peaks that scatter about one shape, with a row of y for each, and one start for them all."""

    x: np.ndarray
    y: np.ndarray
    sigma: float
    start: dict[str, float]

    @classmethod
    def drawn(cls, rng, n, count=1):
        low, span = rng.uniform(-10, 10), rng.uniform(5, 20)
        x = np.linspace(low, low + span, n)
        a, m, w, c = rng.uniform(
            [2, low + 0.3 * span, 0.04 * span, 0.2], [10, low + 0.7 * span, 0.12 * span, 2]
        )

        def nearby(share, *shape):
            moves = rng.uniform(-share, share, (4, *shape))
            return [
                own + size * move
                for own, size, move in zip((a, m, w, c), (a, 2 * w, w, c), moves, strict=True)
            ]

        sigma = a * rng.uniform(0.01, 0.08)
        y = rng.normal(peak(x, *nearby(0.15, count, 1)), sigma)
        return cls(x, y, sigma, dict(zip(PEAK.parameters, nearby(0.25), strict=True)))

    def by_curve_fit(self):
        start, sigma = list(self.start.values()), np.full(len(self.x), self.sigma)
        return [
            optimize.curve_fit(peak, self.x, y, start, sigma, absolute_sigma=True)[0]
            for y in self.y
        ]

    def cost(self, thetas):
        """For each peak, from a row of parameters for each."""
        return np.square(peak(self.x, *np.atleast_2d(thetas).T[..., None]) - self.y).sum(1)


def one_peak(n, target, rng):
    peaks = Peaks.drawn(rng, n)
    return Row(
        "curve_fit, same start",
        target,
        fitting(PEAK, {"x": peaks.x, "y": peaks.y[0]}, {"y": peaks.sigma}, start=peaks.start),
        peaks.by_curve_fit,
        lambda ours, theirs: no_higher(peaks.cost(ours[0].theta), peaks.cost(theirs)),
    )


def unstarted_peak(n, target, rng):
    import lmfit

    peaks, model = Peaks.drawn(rng, n), lmfit.Model(peak)
    x, y, sigma, start = peaks

    def agree(ours, theirs):
        found = [theirs.best_values[name] for name in PEAK.parameters]
        return no_higher(peaks.cost(ours[0].theta), peaks.cost(found))

    return Row(
        "lmfit, with a start",
        target,
        fitting(PEAK, {"x": x, "y": y[0]}, {"y": sigma}),
        partial(model.fit, y[0], model.make_params(**start), 1 / sigma, scale_covar=False, x=x),
        agree,
    )


def many_peaks(count, has_start, target, rng):
    peaks = Peaks.drawn(rng, 50, count)
    data, start = {"x": peaks.x, "y": peaks.y}, peaks.start if has_start else None

    def agree(ours, theirs):
        return no_higher(peaks.cost(np.column_stack([*ours[0].values()])), peaks.cost(theirs))

    return Row(
        f"a loop over curve_fit, {'same' if has_start else 'with a'} start",
        target,
        fitting_many(PEAK, data, {"y": peaks.sigma}, start=start),
        peaks.by_curve_fit,
        agree,
    )


def ordinary(inputs, n, target, rng):
    import statsmodels.api as sm

    x = rng.normal(rng.uniform(-5, 5, inputs), rng.uniform(0.3, 3, inputs), (n, inputs))
    design = np.c_[np.ones(n), x]
    y = rng.normal(design @ signed(rng, 0.3, 3, 1 + inputs), rng.uniform(0.1, 2))
    data = {f"x{k + 1}": own.copy() for k, own in enumerate(x.T)} | {"y": y}

    def theirs():
        fit = sm.OLS(y, design).fit()
        return fit, fit.bse

    return Row(
        "statsmodels OLS",
        target,
        fitting(xm.models.hyperplane(inputs), data),
        theirs,
        lambda ours, theirs: no_higher(np.square(y - design @ ours[0].theta).sum(), theirs[0].ssr),
    )


def new_process(target, rng):
    def run(code):
        return partial(subprocess.run, [sys.executable, "-c", code], check=True)

    table = {name: own.tolist() for name, own in noisy_points(rng, LINE, 20)[0].items()}
    fit = f"import xlsmodel as xm; xm.Model('y = a + b*x', 'a b').fit({table}, {COLUMNS}).stderr"
    peer = "import sympy, scipy.linalg"
    return Row(peer, target, run(fit), run(peer), lambda ours, _: ours.returncode == 0)


ROWS = {
    "line, n = 20": partial(orthogonal, LINE, 20, 0.5),
    "line, n = 1,000": partial(orthogonal, LINE, 1000, 4),
    "line, n = 10⁵": partial(orthogonal, LINE, 10**5, 30),
    "line, n = 10⁶": partial(orthogonal, LINE, 10**6, 30),
    "logistic, n = 10⁵": partial(orthogonal, LOGISTIC, 10**5, 20),
    "exponential, n = 10⁵": partial(orthogonal, EXPONENTIAL, 10**5, 20),
    "exponential with no start, n = 10⁵": partial(
        orthogonal, EXPONENTIAL, 10**5, 20, has_start=False
    ),
    "peak, n = 50": partial(one_peak, 50, 0.5),
    "peak, n = 1,000": partial(one_peak, 1000, 1),
    "peak, n = 10⁵": partial(one_peak, 10**5, 4),
    "peak with no start, n = 50": partial(unstarted_peak, 50, 1),
    "peak with no start, n = 1,000": partial(unstarted_peak, 1000, 1),
    "fit_many, 3,000 peaks": partial(many_peaks, 3000, True, 15),
    "fit_many, 3,000 peaks with no start": partial(many_peaks, 3000, False, 4),
    "fit_many, 10,000 lines": partial(many_lines, 10_000, 40),
    "fit_many, 3,000 lines from a list": partial(many_lines, 3000, 20, as_list=True),
    "least squares, 10 inputs, n = 100": partial(ordinary, 10, 100, 0.5),
    "new process: import, declare, fit": partial(new_process, 1 / 1.5),
}
