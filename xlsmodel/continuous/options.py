"""What the arguments of a fit mean in continuous time, and which of them have no meaning there."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import combinations

from xlsmodel.blocks import Key, error_key
from xlsmodel.continuous.system import System, first_order
from xlsmodel.errors import ModelError
from xlsmodel.problem.options import Options
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.uncertainties import ESTIMATE, describe
from xlsmodel.symbolic.spec import Spec


def for_dynamics(spec: Spec, options: Options) -> Options:
    """A single ``equation_sigma`` is for each differential equation.

    Where those are exact, a single unknown correlation is for each pair of readings.
    """
    if options.weights is not None or options.criterion == "tls":
        what = "weights=" if options.weights is not None else 'criterion="tls"'
        raise ModelError(f"{what} needs the rows of a model, and differential equations have none.")
    if options.below or options.above:
        raise ModelError(
            "below= and above= cannot be used in continuous time, where the rows have no chances "
            "of their own. Write the solution in closed form, or make those readings missing."
        )
    if options.correlation is ESTIMATE and options.equation_sigma is None:
        pairs = combinations(sorted(spec.sensors), 2)
        return options._replace(correlation=dict.fromkeys(pairs, ESTIMATE))
    if options.equation_sigma is None or isinstance(options.equation_sigma, Mapping):
        return options
    assert spec.dynamics
    outputs = ((n, e.output) for n, e in enumerate(spec.equations) if e.output)
    numbers = [n for n, output in outputs if output.variable in spec.dynamics.highest]
    return options._replace(equation_sigma=dict.fromkeys(numbers, options.equation_sigma))


def with_default_errors(spec: Spec, options: Options) -> Options:
    """If none is described, each measured output with no noise term has an unknown level."""
    errors, terms = (
        describe(spec, options._replace(correlation=None)),
        spec.noise - spec.by_label.keys(),
    )
    described = {*errors.sigma, *(key for pair in errors.covariance for key in pair)}
    if described - spec.inputs - {*map(error_key, spec.noise_numbers.values())}:
        return options
    have_noise = {
        equation.output.variable
        for equation in spec.equations
        if equation.output and terms & {slot.variable for slot in equation.slots}
    }
    levels = dict.fromkeys(sorted(spec.sensors - have_noise), ESTIMATE)
    return options._replace(sigma={**dict(options.sigma or {}), **levels})


def has_process_noise(problem: Problem) -> bool:
    """Of the problem that has the rows of the tables."""
    erring = {problem.layout.errors.get(key) for key in problem.noise.noisy}
    return not erring.isdisjoint(first_order(problem.spec).differential)


def require_meaningful_errors(problem: Problem, options: Options) -> None:
    spec, system, errors = problem.spec, first_order(problem.spec), problem.layout.errors
    for name in sorted((spec.noise - spec.by_label.keys()) & system.moving):
        raise ModelError(
            f"the noise term {name} drives a state, but has values only at the rows. For white "
            "noise in a differential equation, drop the term and give equation_sigma."
        )
    for number in sorted(errors[key] for key in problem.noise.noisy & errors.keys()):
        if number in spec.written and (fault := _against_errors(system, number)):
            raise ModelError(f"{spec.title(number)} can have no equation_sigma: {fault}.", number)

    def is_white(key: Key) -> bool:
        return errors.get(key) in system.differential

    stated = describe(spec, options)
    for pair in (*stated.covariance, *stated.unknown_links, *stated.correlation):
        is_given = pair in stated.correlation and all(map(is_white, pair))
        if any(map(is_white, pair)) and not is_given:
            raise ModelError(
                f"the errors of {spec.called(*dict.fromkeys(pair))} include white noise, which can "
                "only have a given correlation with that of another differential equation."
            )
        if pair in stated.unknown_links and not all(key in spec.sensors for key in pair):
            raise ModelError("in continuous time, only readings can have an unknown correlation.")


def _against_errors(system: System, number: int) -> str | None:
    spec = system.spec
    if number in spec.initials:
        return "it gives an initial value. Make that a parameter with a prior, or a random effect"
    (name,) = (name for name, own in system.numbers.items() if own == number)
    assert spec.dynamics
    if name in spec.dynamics.highest:
        return (
            "white noise has no value at a time, so derivatives must enter linearly, and only there"
        )
    if name in system.moving and name not in system.states:
        return f"the states read {name} between the rows too. Give {name} a sigma instead"
    return None
