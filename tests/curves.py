"""Random curves from a grammar, with zeros, long tails, large offsets and extreme units.

Each has its text, and a numpy function that is written by hand to be safe where the text is not.
"""

from typing import NamedTuple

import numpy as np
from numpy import exp, log
from scipy.special import expit, exprel, log_ndtr


def hill(x, e, b):
    return expit(b * (log(e) - log(x)))


def lognormal(x, e, b):
    return np.where(x > 0, exp(-(log(x / e) ** 2) * b) / np.where(x > 0, x, 1) * e, 0.0)


# Of x from zero up, with a scale E and an exponent B.
DOSES = {
    "1/(1 + exp(B*(log(x) - log(E))))": hill,
    "1/(1 + (x/E)**B)": hill,
    "1/(1 + (E/x)**(-B))": hill,
    "1/(1 + 10**(B*(log10(x) - log10(E))))": hill,
    "x**B/(E**B + x**B)": lambda x, e, b: 1 - hill(x, e, b),
    "exp(-exp(B*(log(x) - log(E))))": lambda x, e, b: exp(-((x / e) ** b)),
    "1 - exp(-(x/E)**B)": lambda x, e, b: -np.expm1(-((x / e) ** b)),
    "exp(-B*log(x/E)**2)*E/x": lognormal,
    "exp(-(E/x)**B)": lambda x, e, b: exp(-((e / x) ** b)),
    "((1 - exp(-x/E))/(x/E))**B": lambda x, e, b: exprel(-x / e) ** b,
    "(x/E)**(1 + B)/(exp(x/E) - 1)": lambda x, e, b: (x / e) ** b / exprel(x / e),
}
# Of x anywhere, with a centre M and a width W.
STEPS = {
    "1/(1 + exp(-(x - M)/W))": lambda x, m, w: expit((x - m) / w),
    "exp((x - M)/W)/(1 + exp((x - M)/W))": lambda x, m, w: expit((x - m) / w),
    "tanh((x - M)/W)": lambda x, m, w: np.tanh((x - m) / w),
    "exp(-exp(-(x - M)/W))": lambda x, m, w: exp(-exp(-(x - m) / w)),
    "log(1 + exp((x - M)/W))": lambda x, m, w: np.logaddexp(0, (x - m) / w),
    "exp(-(x - M)**2/(2*W**2))": lambda x, m, w: exp(-(((x - m) / w) ** 2) / 2),
    "1/cosh((x - M)/W)**2": lambda x, m, w: 4 * expit(2 * (x - m) / w) * expit(2 * (m - x) / w),
    "sin((x - M)/W)/((x - M)/W)": lambda x, m, w: np.sinc((x - m) / w / np.pi),
    "exp((M - x)/W)*erfc((M - x)/W)": lambda x, m, w: (
        2 * exp((m - x) / w + log_ndtr((x - m) / w * 2**0.5))
    ),
}


class Curve(NamedTuple):
    text: str
    function: object
    truth: dict
    x: np.ndarray
    y: np.ndarray

    def cost(self, theta):
        with np.errstate(all="ignore"):
            return np.sum((self.y - self.function(self.x, *theta)) ** 2)


def dose_curve(rng, n):
    text = rng.choice(list(DOSES))
    scale = 10 ** rng.uniform(-12, 12)
    x = scale * np.r_[np.zeros(rng.integers(1, 5)), np.geomspace(0.03, 30, n)]
    return text, DOSES[text], {"E": scale * rng.uniform(0.5, 2), "B": rng.uniform(0.6, 3)}, x


def step_curve(rng, n):
    text = rng.choice(list(STEPS))
    width = 10 ** rng.uniform(-9, 9)
    centre = width * rng.choice([0, 3, 2e3, 1e6])
    # The far ripples of a sine make many minima, and which is the nearest is a matter of chance.
    tails = rng.choice([8] if "sin" in text else [8, 1e3, 1e5]) * np.linspace(-1, 1, n // 2)
    x = centre + width * np.sort(np.r_[0, rng.uniform(-6, 6, n), tails])
    return text, STEPS[text], {"M": centre, "W": width}, x


def growth_curve(rng, n):
    """The amplitude is anywhere from 1e-280 to 1e280."""
    x = rng.choice([1000.0, 2000.0, 45000.0]) + np.linspace(0, rng.uniform(4, 20), n)
    rate = rng.choice([-1, 1]) * rng.uniform(20, 640) / x[-1]
    if rng.random() < 0.5:
        return "exp(B*x)", lambda x, b: exp(b * x), {"B": rate}, x
    return "B**x", lambda x, b: b**x, {"B": exp(rate)}, x


@np.errstate(all="ignore")
def draw(seed):
    rng = np.random.default_rng(seed)
    kind = [dose_curve, step_curve, growth_curve][rng.choice(3, p=[0.4, 0.4, 0.2])]
    text, shape, truth, x = kind(rng, rng.choice([15, 60, 300]))
    values = shape(x, *truth.values())
    unit = 10 ** rng.uniform(-15, 15)
    amplitude = rng.choice([-1, 1]) * unit / (values.max() if kind is growth_curve else 1)
    noise = unit * rng.choice([1e-13, 1e-6, 1e-3, 0.02]) * rng.normal(size=len(x))
    if kind is growth_curve or rng.random() < 0.3:
        function, truth = lambda x, a, *rest: a * shape(x, *rest), {"a": amplitude, **truth}
        return Curve(f"y = a*({text})", function, truth, x, amplitude * values + noise)
    offset = unit * rng.choice([0, 1, 1e6])
    function = lambda x, c, a, *rest: c + a * shape(x, *rest)  # noqa: E731
    truth = {"c": offset, "a": amplitude, **truth}
    return Curve(f"y = c + a*({text})", function, truth, x, offset + amplitude * values + noise)
