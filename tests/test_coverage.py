"""A slice of the random study of the default fit, and checks that the study can find a fault."""

from collections import Counter
from functools import cache

import numpy as np
import pytest
from statsmodels.tsa.ar_model import AutoReg

from tests.benchmarks.coverage import aims
from tests.benchmarks.coverage.__main__ import main
from tests.benchmarks.coverage.cases import FAMILIES, Case
from tests.benchmarks.coverage.draws import draw
from tests.benchmarks.coverage.trial import run_trial

pytestmark = pytest.mark.slow

SOUND_FAMILIES = [
    "static",
    "lagged",
    "linear",
    "nonlinear in parameters",
    "nonlinear in data",
    "no input",
    "first order",
    "second order",
    "nonlinear recursion",
    "finite response",
    "two equations",
    "three equations",
    "simultaneous",
    "latent state",
    "closed loop",
    "modelled loop",
    "log of the output",
    "exact outputs",
    "noisy outputs",
    "exact equations",
    "relative errors",
    "counts",
    "lagged counts",
    "noisy inputs",
    "a sigma for each sample",
    "given levels",
    "a common factor",
    "estimated scatter",
    "estimated noise",
    "estimated noise and scatter",
    "a level that is zero",
    "correlated readings",
    "equations of given correlation",
    "robust loss",
    "heavy tails",
    "gaps in outputs",
    "gaps in inputs",
    "gaps in inputs and outputs",
    "several records",
    "many short records",
    "parameter on the output",
    "Box-Cox",
    "relative errors with scatter",
    "equations of unknown correlation",
    "curve with noisy inputs",
    "transformed output with noise",
    "recursion with gaps in inputs",
    "system with gaps in inputs",
    "nonlinear recursion with noise",
    "nonlinear recursion with gaps",
    "loop with noise or gaps",
    "robust with noisy inputs",
    "robust with noisy outputs",
    "robust with gaps",
    "a lower limit",
    "limits on both sides",
    "an intercept for each of three labels",
    "an intercept for every ten rows",
    "random intercepts",
    "random gains",
    "moving average",
    "errors that grow with the signal",
    "differential equations",
    "white noise in a state",
]
# These are refitted, or profiled, or take several steps for each sample.
SLOW = ["curve with", "loop with", "robust with", "Box-Cox", "lagged counts", "differential"]


@cache
def candidates():
    return [Case(seed) for seed in range(2600)]


@cache
def frequencies():
    return Counter(family for case in candidates() for family in case.families)


def simplest(*families, among=FAMILIES):
    """The case with the fewest and commonest features, so that a miss points at these families."""
    fitting = (case for case in candidates() if {*families} <= {*case.families} <= {*among})
    return min(fitting, key=lambda case: sum(1 / frequencies()[name] for name in case.families))


@cache
def trials(case):
    # A fit's time grows quickly with its equations.
    runs = 72 // len(case.system.written) ** 2
    if any(map(case.mentions, SLOW)):
        return run_trial(case, 200, 4), run_trial(case, 3000, 2)
    if case.system.noise or case.system.incidental:  # these have latent values to find
        return run_trial(case, 200, 8), run_trial(case, 5000, 2)
    return run_trial(case, 200, runs), run_trial(case, 20_000, 2 + runs // 50)


@pytest.mark.parametrize("family", SOUND_FAMILIES)
def test_the_default_fit_meets_its_aims(family):
    case = simplest(family, among=SOUND_FAMILIES)
    for trial in trials(case):
        assert not aims.missed(trial), f"seed {case.seed} at n = {trial.n}: {case}"


def test_every_family_is_drawn():
    assert {*frequencies()} == {*FAMILIES}


def test_the_records_follow_their_equations():
    system = Case(simplest("second order", "no input", "exact outputs").seed).system
    (y,) = draw(system, np.random.default_rng(0), 1, 5000)["y"]
    peer = AutoReg(y, 2).fit()
    assert (np.abs(peer.params - [*system.truth.values()]) < 3 * peer.bse).all()
    assert peer.sigma2**0.5 == pytest.approx(system.equations[0].sigma, rel=0.03)


def spoiled(*families, **options):
    case = Case(simplest(*families).seed)
    case.system.options |= options
    return case


def test_it_finds_a_bias_a_wrong_interval_and_a_refusal():
    attenuated = spoiled("static", "linear", "noisy inputs", "given levels", criterion="ls")
    assert "bias" in aims.missed(run_trial(attenuated, 20_000, 3))
    overstated = spoiled("static", "linear", "a common factor", absolute_sigma=True)
    assert aims.missed(run_trial(overstated, 200, 1000)) == ["coverage"]
    assert aims.missed(run_trial(spoiled("static", criterion="none"), 200, 5)) == ["failures"]


def test_it_finds_a_poor_minimum():
    case = spoiled("static", "exact outputs", "given levels")
    case.system.equations[0].terms[1:] = ["sin(b*x[t])"]
    case.system.truth = {"a": 2.0, "b": 9.0}
    assert not run_trial(case, 200, 4).failures
    case.system.options["start"] = {"a": 2.0, "b": 3.0}
    assert run_trial(case, 200, 4).failures == ["a poor minimum"] * 4


def test_the_command_prints_both_tables(capsys):
    case = simplest("static", "linear", "exact outputs")
    main(["--seed", str(case.seed), "--cases", "1", "--runs", "40", "static"])
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()]
    assert rows[2][:4] == [f"| {case.seed}", str(case), "200", "40"]
    assert [row[0][2:] for row in rows[7:]] == [*case.families, "all"]
