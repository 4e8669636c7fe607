"""Differential equations with drawn parameters, their readings, and their fits by shooting.

Nothing here imports xlsmodel: scipy's integrators give the truth.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares


class System(NamedTuple):
    """``slopes(x, *parameters)`` is the ``text``. The states in ``read`` have columns."""

    text: str
    parameters: dict
    states: tuple
    first: tuple
    slopes: Callable
    times: np.ndarray
    read: tuple
    method: str = "DOP853"

    @property
    def latent(self):
        return [name for name in self.states if name not in self.read and "'" not in name]

    def path(self, theta, first, times=None, method=None, **tolerances):
        times = self.times if times is None else times
        found = solve_ivp(
            lambda _, x: self.slopes(x, *theta),
            (0, times[-1]),
            first,
            method or self.method,
            times,
            **(tolerances or {"rtol": 1e-11, "atol": 1e-14}),
        )
        return found.y if found.success else np.full((len(first), len(times)), 1e6)

    def drawn(self, rng, noise=0.05, spread=0.15):
        """The same with other parameters, and a table with errors of this share of each range."""
        true = {n: v * np.exp(spread * rng.uniform(-1, 1)) for n, v in self.parameters.items()}
        path = dict(zip(self.states, self.path(true.values(), self.first), strict=True))
        sigma = {name: noise * path[name].std() for name in self.read}
        table = {name: rng.normal(path[name], sigma[name]) for name in self.read}
        return self._replace(parameters=true), table | {"t": self.times}, sigma

    def shooting(self, table, sigma, start=None, given=False, **settings):
        """By least squares around an integrator, in the parameters and any unknown first states."""
        count, rows = len(self.parameters), [*map(self.states.index, self.read)]
        y, weights = (np.array([each[name] for name in self.read]) for each in (table, sigma))
        most = settings.pop("max_nfev", None)

        def misses(z):
            path = self.path(z[:count], self.first if given else z[count:], **settings)
            return ((path[rows] - y) / weights[:, None]).ravel()

        first = [] if given else np.array(self.first, float)
        if start is not None and not given:  # all that a user would know
            first[rows] = y[:, 0]
        z = np.r_[[*(start or self.parameters).values()], first]
        if start is not None:
            return least_squares(misses, z, max_nfev=most)
        # Differences are too rough for a chaotic path, and LSODA takes no complex step.
        rule = "3-point" if settings.get("method", self.method) == "LSODA" else "cs"
        return least_squares(misses, z, rule, x_scale="jac", xtol=1e-12, ftol=1e-12)


def errors_of(shot):
    """The standard errors of a fit by shooting whose sigmas were right."""
    lengths = np.linalg.norm(shot.jac, axis=0)
    return np.linalg.norm(np.linalg.pinv(shot.jac / lengths), axis=1) / lengths


def within_a_factor(rng, parameters, factor=3):
    return {name: value * factor ** rng.uniform(-1, 1) for name, value in parameters.items()}


PREDATORS = System(
    "x' = a*x - b*x*y; y' = d*x*y - c*y",
    {"a": 1.0, "b": 0.5, "c": 1.0, "d": 0.3},
    ("x", "y"),
    (6.0, 1.5),
    lambda x, a, b, c, d: [a * x[0] - b * x[0] * x[1], d * x[0] * x[1] - c * x[1]],
    np.linspace(0, 20, 41),
    ("x", "y"),
)
NEURON = System(
    "V' = c*(V - V**3/3 + R); R' = -(V - a + b*R)/c",
    {"a": 0.2, "b": 0.2, "c": 3.0},
    ("V", "R"),
    (-1.0, 1.0),
    lambda x, a, b, c: [c * (x[0] - x[0] ** 3 / 3 + x[1]), -(x[0] - a + b * x[1]) / c],
    np.linspace(0, 20, 201),
    ("V", "R"),
)
PENDULUM = System(
    "x'' + c*x' + k*sin(x) = 0",
    {"c": 0.15, "k": 9.0},
    ("x", "x'"),
    (2.5, 0.0),
    lambda x, c, k: [x[1], -c * x[1] - k * np.sin(x[0])],
    15 * np.linspace(0, 1, 120) ** 1.3,
    ("x",),
)
VAN_DER_POL = System(
    "x'' = m*(1 - x**2)*x' - k*x",
    {"m": 3.0, "k": 1.0},
    ("x", "x'"),
    (2.0, 0.0),
    lambda x, m, k: [x[1], m * (1 - x[0] ** 2) * x[1] - k * x[0]],
    np.linspace(0, 30, 120),
    ("x",),
)
BRUSSELATOR = System(
    "x' = a + x**2*y - (b + 1)*x; y' = b*x - x**2*y",
    {"a": 1.0, "b": 3.2},
    ("x", "y"),
    (1.0, 1.0),
    lambda x, a, b: [a + x[0] ** 2 * x[1] - (b + 1) * x[0], b * x[0] - x[0] ** 2 * x[1]],
    np.linspace(0, 30, 100),
    ("x",),
)
LORENZ = System(
    "x' = s*(y - x); y' = x*(r - z) - y; z' = x*y - b*z",
    {"s": 10.0, "r": 28.0, "b": 8 / 3},
    ("x", "y", "z"),
    (-8.0, 7.0, 27.0),
    lambda x, s, r, b: [s * (x[1] - x[0]), x[0] * (r - x[2]) - x[1], x[0] * x[1] - b * x[2]],
    np.linspace(0, 5, 101),
    ("x", "y", "z"),
)
EPIDEMIC = System(
    "S' = -b*S*I; I' = b*S*I - g*I",
    {"b": 5e-4, "g": 0.1},
    ("S", "I"),
    (990.0, 10.0),
    lambda x, b, g: [-b * x[0] * x[1], b * x[0] * x[1] - g * x[1]],
    np.arange(0, 60.0, 2),
    ("I",),
)
ROBERTSON = System(
    "A' = -k1*A + k3*B*C; B' = k1*A - k3*B*C - k2*B**2; C' = k2*B**2; A(0) = 1; B(0) = 0; C(0) = 0",
    {"k1": 0.04, "k2": 3e7, "k3": 1e4},
    ("A", "B", "C"),
    (1.0, 0.0, 0.0),
    lambda x, k1, k2, k3: [
        -k1 * x[0] + k3 * x[1] * x[2],
        k1 * x[0] - k3 * x[1] * x[2] - k2 * x[1] ** 2,
        k2 * x[1] ** 2,
    ],
    np.logspace(-4, 4, 40),
    ("A", "B", "C"),
    "LSODA",
)
OSCILLATORS = {
    "Lotka-Volterra": PREDATORS,
    "FitzHugh-Nagumo": NEURON,
    "FitzHugh-Nagumo, R hidden": NEURON._replace(read=("V",)),
    "pendulum": PENDULUM,
    "Van der Pol": VAN_DER_POL,
    "Brusselator, y hidden": BRUSSELATOR,
    "Lorenz": LORENZ,
}
