"""Differential equations beside shooting: the time of a fit, and how often it finds the answer."""

import signal
import warnings
from functools import partial

import numpy as np

import xlsmodel as xm
from tests.benchmarks.peers import Row, fitting
from tests.dynamics import NEURON, OSCILLATORS, PREDATORS, within_a_factor

SHOOTING = {"method": "LSODA", "rtol": 1e-8, "atol": 1e-8}
# A search has found the answer if its χ² is at most this above that of the least near the truth.
MARGIN = 0.5
# A shot that has taken so many seconds is stuck where its solution blows up.
PATIENCE = 10


def model_of(system):
    return xm.Model(system.text, [*system.parameters], latent=system.latent)


def beside_shooting(system, rng):
    """From a start that is near enough for shooting to succeed."""
    true, table, sigma = system.drawn(rng)
    start = within_a_factor(rng, true.parameters, 1.2)
    return Row(
        "least_squares around solve_ivp, same start",
        10,
        fitting(model_of(system), table, sigma, start=start),
        partial(true.shooting, table, sigma, start, **SHOOTING),
        lambda ours, theirs: ours[0].cost <= 2 * theirs.cost + MARGIN,
    )


ROWS = {
    "Lotka-Volterra, 41 times": partial(beside_shooting, PREDATORS),
    "FitzHugh-Nagumo, 201 times": partial(beside_shooting, NEURON),
}


def _cost_of_fit(model, table, sigma, start):
    try:
        return model.fit(table, sigma, start=start).cost
    except xm.XLSError:
        return np.inf


def _cost_of_shot(system, table, sigma, start):
    def give_up(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(PATIENCE)
    try:
        with warnings.catch_warnings(action="ignore"):
            return 2 * system.shooting(table, sigma, start, max_nfev=100, **SHOOTING).cost
    except (TimeoutError, ValueError):
        return np.inf
    finally:
        signal.alarm(0)


def report_successes(draws, seed):
    print("| system | ours, from that start | ours, with no start | shooting, from that start |")
    print("| --- | --: | --: | --: |")
    for name, system in OSCILLATORS.items():
        model, found = model_of(system), []
        for rng in map(np.random.default_rng, range(seed, seed + draws)):
            true, table, sigma = system.drawn(rng, noise=0.1)
            start = within_a_factor(rng, true.parameters)
            costs = [_cost_of_fit(model, table, sigma, each) for each in (start, None)]
            costs.append(_cost_of_shot(true, table, sigma, start))
            least = 2 * true.shooting(table, sigma, **SHOOTING).cost
            found.append(np.less(costs, least + MARGIN))
        print(
            "|", " | ".join([name, *(f"{k} of {draws}" for k in np.sum(found, 0))]), "|", flush=True
        )
