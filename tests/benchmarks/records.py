"""Seeded data for the sweep."""

import numpy as np
from scipy import signal

AR2 = (1.2, -0.6)


def curve(function, shape, span=10.0, spread=0.2):
    """Points about a curve, each with its own sigmas."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0, span, shape)
    sx, sy = rng.uniform(spread / 2, 1.5 * spread, (2, *x.shape))
    noise = rng.normal(size=(2, *x.shape))
    return {"x": x + sx * noise[0], "y": function(x) + sy * noise[1], "sx": sx, "sy": sy}


def line(shape):
    return curve(lambda x: 1 + 2 * x, shape)


def decay(n):
    return curve(lambda x: 3 * np.exp(-0.7 * x) + 0.5, n, span=5.0, spread=0.04)


def noisy_ar(a, n, missing=0.0):
    rng = np.random.default_rng(0)
    y = signal.lfilter([1], [1, *-np.array(a)], rng.normal(size=n)) + rng.normal(size=n)
    y[rng.random(n) < missing] = np.nan
    return {"y": y}


def noisy_arx(n, equation_sigma=0.5, a=(1.5, -0.7), b=(1.0, 0.5), missing=0.0):
    rng = np.random.default_rng(0)
    u = signal.lfilter([1], [1, -0.5], rng.normal(size=n))
    drive = signal.lfilter([0, *b], [1], u) + equation_sigma * rng.normal(size=n)
    y = signal.lfilter([1], [1, *-np.array(a)], drive) + rng.normal(size=n)
    y[rng.random(n) < missing] = np.nan
    return {"y": y, "u": u + 0.4 * rng.normal(size=n)}
