"""Is the default fit right? Its error and the coverage of its intervals, as records grow.

    python -m tests.benchmarks.coverage [--runs 2000] [--jobs 2] [case ...]

The records are drawn here, by scipy and numpy alone, so that they owe nothing to the package.
"""

import argparse
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

import xlsmodel as xm

WARM_UP = 200


class Case(NamedTuple):
    """``draw(rng, runs, n)`` gives 2-D columns, and ``options`` only describe their errors."""

    model: xm.Model
    truth: dict
    draw: Callable
    options: dict


def noisy_ar(rng, runs, n):
    e, dy = rng.normal(size=(2, runs, n + WARM_UP))
    return {"y": (lfilter([1], [1, -1.2, 0.6], e) + dy)[:, WARM_UP:]}


def noisy_arx(rng, runs, n):
    w, e, du, dy = rng.normal(size=(4, runs, n + WARM_UP))
    u = lfilter([1], [1, -0.5], w)
    y = lfilter([1], [1, -1.5, 0.7], lfilter([0, 1, 0.5], [1], u) + 0.5 * e)
    return {"u": (u + 0.4 * du)[:, WARM_UP:], "y": (y + dy)[:, WARM_UP:]}


def gaps(rng, runs, n):
    y = lfilter([1], [1, -0.6], rng.normal(size=(runs, n + WARM_UP)))[:, WARM_UP:]
    return {"y": np.where(rng.random((runs, n)) < 0.3, np.nan, y)}


def market(rng, runs, n):
    income, cost, demand, supply = rng.normal(size=(4, runs, n))
    q = (income - 0.8 * (cost + supply) + demand) / (1 + 0.8 * 0.5)
    return {"q": q, "p": 0.5 * q + cost + supply, "income": income, "cost": cost}


def scatter(rng, runs, n):
    x, dx, dy, e = rng.normal(size=(4, runs, n))
    return {"x": x + 0.5 * dx, "y": 1 + 2 * x + 0.7 * e + 0.3 * dy}


def constant_cv(rng, runs, n):
    x, (dx, dy) = 10 ** rng.uniform(0, 2, (runs, n)), rng.normal(size=(2, runs, n))
    return {"x": x * (1 + 0.05 * dx), "y": (0.5 + x) * (1 + 0.15 * dy)}


CASES = {
    "noisy AR(2)": Case(
        xm.Model("y[t] = a1*y[t-1] + a2*y[t-2]", "a1 a2"),
        {"a1": 1.2, "a2": -0.6},
        noisy_ar,
        {"sigma": {"y": 1.0}, "equation_sigma": 1.0},
    ),
    "noisy ARX": Case(
        xm.Model("y[t] = a1*y[t-1] + a2*y[t-2] + b1*u[t-1] + b2*u[t-2]", "a1 a2 b1 b2"),
        {"a1": 1.5, "a2": -0.7, "b1": 1.0, "b2": 0.5},
        noisy_arx,
        {"sigma": {"y": 1.0, "u": 0.4}, "equation_sigma": 0.5},
    ),
    "30% gaps": Case(xm.Model("y[t] = a*y[t-1]", "a"), {"a": 0.6}, gaps, {}),
    "simultaneous": Case(
        xm.Model(["q = a*p + b*income", "p = c*q + d*cost"], "a b c d"),
        {"a": -0.8, "b": 1.0, "c": 0.5, "d": 1.0},
        market,
        {},
    ),
    "intrinsic scatter": Case(
        xm.Model("y = a + b*x", "a b"),
        {"a": 1.0, "b": 2.0},
        scatter,
        {"sigma": {"x": 0.5, "y": 0.3}, "equation_sigma": xm.ESTIMATE},
    ),
    "constant CV": Case(
        xm.Model("y = a + b*x", "a b"),
        {"a": 0.5, "b": 1.0},
        constant_cv,
        {"sigma": {"x": xm.Relative(0.05), "y": xm.Relative(0.15)}},
    ),
}


class Result(NamedTuple):
    """``error`` is the root of the mean of |θ̂ − θ|²; the arrays have one entry a parameter."""

    criterion: str
    error: float
    coverage: np.ndarray
    bias_in_errors: np.ndarray
    failures: int


def study(case, n, runs, n_jobs=None, **options):
    data = case.draw(np.random.default_rng(n), runs, n)
    fits = case.model.fit_many(data, n_jobs=n_jobs, progress=False, **case.options, **options)
    errors = np.array([fits.params[name] - true for name, true in case.truth.items()])
    covered = np.abs(errors) <= list(fits.half_widths(0.95).values())
    errors = errors[:, fits.converged]
    return Result(
        " or ".join(sorted(set(fits.criterion[fits.converged]))),
        np.sqrt(np.square(errors).sum(0).mean()),
        covered.mean(1),  # a failed fit is a miss
        errors.mean(1) / errors.std(1),
        len(fits.failures),
    )


def methods(runs):
    """The coverage of a slope by each kind of interval, where x is very noisy."""
    line, rng = xm.Model("y = a + b*x", "a b"), np.random.default_rng(0)
    hits = dict.fromkeys(["wald", "profile", "bootstrap"], 0)
    for run in range(runs):
        x, dx, dy = rng.normal(size=(3, 100))
        fit = line.fit({"x": x + 0.7 * dx, "y": x + 0.7 * dy}, {"x": 0.7, "y": 0.7})
        for method in hits:
            low, high = fit.conf_int(method=method, runs=199, rng=run)["b"]
            hits[method] += low < 1 < high
    return {method: count / runs for method, count in hits.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    print("| case | criterion | n | error | error × √n | coverage, % | bias / spread | failures |")
    print("| --- | --- | ---: | ---: | ---: | --- | ---: | ---: |")
    for name in arguments.cases:
        for n in (100, 400, 1600):
            found = study(CASES[name], n, arguments.runs, arguments.jobs)
            coverage = ", ".join(f"{100 * share:.1f}" for share in found.coverage)
            print(
                f"| {name} | `{found.criterion}` | {n} | {found.error:.4f} "
                f"| {found.error * n**0.5:.2f} | {coverage} "
                f"| {np.abs(found.bias_in_errors).max():.2f} | {found.failures} |",
                flush=True,
            )
    if "noisy ARX" in arguments.cases:
        runs = max(arguments.runs // 40, 2)
        print(f"\nThe noisy ARX at n = 20,000, over {runs} records:")
        for criterion in ("ls", "xls", "auto"):
            found = study(CASES["noisy ARX"], 20_000, runs, arguments.jobs, criterion=criterion)
            print(f"  {found.criterion}: error {found.error:.3f}, {found.failures} failures")
    print(f"\nA line with sigmas of 0.7 on an x of unit spread: {methods(arguments.runs // 4)}")
    print(f"\n{time.process_time():.0f} s of processor time in this process")


if __name__ == "__main__":
    main()
