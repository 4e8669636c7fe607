"""The features that say how a system is disturbed and measured, and what the fit is told of it."""

import numpy as np

import xlsmodel as xm
from tests.benchmarks.coverage.draws import pilot
from tests.benchmarks.coverage.grammar import Axis

ERRORS, INPUTS, SIZES = Axis("errors"), Axis("inputs", none=2), Axis("sizes", none=5)
LEVELS, CORRELATION, LOSS = Axis("levels"), Axis("correlation", none=2), Axis("loss", none=6)
GAPS, RECORDS = Axis("gaps", none=4), Axis("records", none=7)
LIMITS = Axis("limits", none=2)
AXES = (ERRORS, INPUTS, SIZES, LEVELS, CORRELATION, LOSS, GAPS, RECORDS, LIMITS)

# These move only by their equation errors, or could not be told from their readings without them.
_DRIVEN_BY_ERRORS = ["no input", "latent state", "modelled loop"]


def _add_noise(system, rng, names, is_relative=False):
    """Errors of a fifth to a half of each variable's spread."""
    samples = pilot(system)
    for name in names:
        size = rng.uniform(0.2, 0.5) * samples[name].std()
        if is_relative:
            size = min(size / abs(samples[name]).mean(), 0.15)
            system.relative.add(name)
        system.sigma[name] = float(f"{size:.2g}")


def _make_equations_exact(system):
    for equation in system.equations:
        equation.sigma = 0.0


@ERRORS.feature("exact outputs", 3, traits=["scatter"])
def exact_outputs(system, rng):
    pass


@ERRORS.feature("noisy outputs", 3, unless=["transformed"], traits=["scatter", "noise", "absolute"])
def noisy_outputs(system, rng):
    _add_noise(system, rng, system.outputs)


@ERRORS.feature(
    "exact equations", 1.5, unless=[*_DRIVEN_BY_ERRORS, "transformed"], traits=["noise", "absolute"]
)
def exact_equations(system, rng):
    _make_equations_exact(system)
    _add_noise(system, rng, system.outputs)


@ERRORS.feature("relative errors", unless=_DRIVEN_BY_ERRORS, traits=["noise"])
def relative_errors(system, rng):
    _make_equations_exact(system)
    _add_noise(system, rng, system.outputs, is_relative=True)


@ERRORS.feature("relative errors with scatter", traits=["scatter", "noise"])
def relative_errors_with_scatter(system, rng):
    _add_noise(system, rng, system.outputs, is_relative=True)


_UNCOUNTED = [*_DRIVEN_BY_ERRORS, "transformed", "closed loop"]


@ERRORS.feature("counts", 0.7, needs=["static"], unless=_UNCOUNTED)
@ERRORS.feature("lagged counts", 0.7, needs=["lagged"], unless=_UNCOUNTED, traits=["counts"])
def counts(system, rng):
    _make_equations_exact(system)
    system.counted = system.outputs
    if min(pilot(system)[name].min() for name in system.counted) < 0.2:  # no mean is negative
        system.truth["a"] = round(system.truth["a"] + 1, 2)


@ERRORS.feature("scattered counts", 3, needs=["log of the output"], traits=["counts"])
def scattered_counts(system, rng):
    """A lower intercept makes some of them small."""
    system.counted, system.truth["a"] = system.outputs, round(system.truth["a"] - 4, 2)


@INPUTS.feature("noisy inputs", needs=["input"], unless=["modelled loop", "counts"])
@INPUTS.feature(
    "noisy inputs of counts", needs=["counts"], unless=["lagged", "system", "transformed"]
)
def noisy_inputs(system, rng):
    _add_noise(system, rng, system.inputs, is_relative=bool(system.relative))


@SIZES.feature("a sigma for each sample", needs=["absolute"])
def a_sigma_for_each_sample(system, rng):
    system.uneven = {*system.sigma}


@LEVELS.feature("given levels", 2, traits=["known ratios"])
def given_levels(system, rng):
    pass


@LEVELS.feature("a common factor", 0.7, unless=["counts"], traits=["known ratios"])
def a_common_factor(system, rng):
    system.overstatement, system.options["absolute_sigma"] = 2.0, False


@LEVELS.feature("estimated scatter", 3, needs=["scatter | scattered counts"])
def estimated_scatter(system, rng):
    system.estimated = {*range(len(system.written))}


@LEVELS.feature(
    "estimated noise", 2, needs=["noise"], unless=["scatter", "a sigma for each sample"]
)
def estimated_noise(system, rng):
    system.estimated = {*system.outputs}


# Only a recursion tells an output's noise from its equation's error.
_BOTH = {
    "needs": ["recursion", "noisy outputs"],
    "unless": ["system", "latent state", "modelled loop", "a sigma for each sample"],
}


@LEVELS.feature("estimated noise and scatter", 5, **_BOTH)
def estimated_noise_and_scatter(system, rng):
    system.estimated = {0, "y"}


@LEVELS.feature("a level that is zero", 3, **_BOTH)
def a_level_that_is_zero(system, rng):
    system.estimated, system.sigma["y"] = {0, "y"}, 0.0


def _correlate(system, rng, pair):
    system.correlation = {pair: round(float(rng.choice([-1, 1]) * rng.uniform(0.3, 0.7)), 2)}
    return system.correlation


@CORRELATION.feature(
    "correlated readings",
    2,
    needs=["noise", "noisy inputs"],
    unless=["estimated noise", "estimated noise and scatter", "a level that is zero"],
)
def correlated_readings(system, rng):
    system.options["correlation"] = _correlate(system, rng, ("x", "y"))


@CORRELATION.feature("equations of given correlation", needs=["system", "scatter", "known ratios"])
def equations_of_given_correlation(system, rng):
    system.options["correlation"] = _correlate(system, rng, (0, 1))


@CORRELATION.feature(
    "equations of unknown correlation", needs=["system", "estimated scatter", "input"]
)
def equations_of_unknown_correlation(system, rng):
    """The second equation leaves out x, which so serves as its instrument."""
    _correlate(system, rng, (0, 1))
    if system.sigma:
        system.options["correlation"] = {(0, 1): xm.ESTIMATE}
    else:  # the fit is told nothing, and must find it
        system.options["equation_sigma"] = None


_CORRELATED = [
    "correlated readings",
    "equations of given correlation",
    "equations of unknown correlation",
]


_LOSSES = (xm.Huber(1.345), xm.StudentT(4))


def _choose_loss(system, rng, losses=_LOSSES):
    argument = "equation_loss" if system.equations[0].sigma else "loss"
    system.options[argument] = losses[rng.integers(len(losses))]


@LOSS.feature("robust loss", unless=[*_CORRELATED, "counts"], traits=["robust"])
def robust_loss(system, rng):
    """The errors stay normal, so that the stated sigmas keep their meaning."""
    _choose_loss(system, rng)


@LOSS.feature(
    "a loss from its formula",
    0.5,
    needs=["static"],
    unless=[*_CORRELATED, "counts"],
    traits=["robust"],
)
def a_loss_from_its_formula(system, rng):
    formula = ["log(1 + (e/2.4)**2)", "2*sqrt(1 + e**2)"][rng.integers(2)]
    _choose_loss(system, rng, [xm.Loss(formula)])


@LOSS.feature(
    "heavy tails",
    1.5,
    needs=["exact outputs"],
    unless=[*_CORRELATED, "noisy inputs", "latent state", "transformed"],
    traits=["robust"],
)
def heavy_tails(system, rng):
    system.tail_degrees = 4
    _choose_loss(system, rng)


def _leave_gaps(system, rng, names):
    system.gaps = dict.fromkeys(names, round(float(rng.uniform(0.1, 0.3)), 2))


@GAPS.feature("gaps in outputs", 1.5, traits=["output gaps"])
def gaps_in_outputs(system, rng):
    _leave_gaps(system, rng, system.outputs)


_HAS_X = {"needs": ["input"], "unless": ["modelled loop", "lagged counts"]}


@GAPS.feature("gaps in inputs", 0.6, **_HAS_X, traits=["input gaps"])
def gaps_in_inputs(system, rng):
    _leave_gaps(system, rng, ["x"])


@GAPS.feature("gaps in inputs and outputs", 0.6, **_HAS_X, traits=["input gaps", "output gaps"])
def gaps_in_inputs_and_outputs(system, rng):
    _leave_gaps(system, rng, ["x", *system.outputs])


@RECORDS.feature("several records")
def several_records(system, rng):
    system.records = int(rng.choice([2, 4, 5]))


@RECORDS.feature("many short records", 0.5, needs=["lagged"], unless=["counts"])
def many_short_records(system, rng):
    system.record_length = 25


# Only a regression gives each row a chance of its own to pass a limit.
_REGRESSION = {
    "needs": ["input"],
    "unless": [
        *("recursion", "system", "latent state", "closed loop", "modelled loop", "transformed"),
        *("noisy inputs", "counts", "robust", "parameter on the output"),
    ],
}


def _limit(system, share):
    return float(f"{np.quantile(pilot(system)['y'], share):.3g}")


@LIMITS.feature("a lower limit", **_REGRESSION)
def a_lower_limit(system, rng):
    system.limits["below"] = _limit(system, rng.uniform(0.15, 0.5))


@LIMITS.feature("limits on both sides", 0.5, **_REGRESSION)
def limits_on_both_sides(system, rng):
    low, high = rng.uniform(0.1, 0.3, 2)
    system.limits = {"below": _limit(system, low), "above": _limit(system, 1 - high)}
