"""What a scientist calls the method of a fit, and its noise levels."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from xlsmodel.errors import listed
from xlsmodel.estimation.closed_loop import ClosedLoop
from xlsmodel.results.estimates import Estimates
from xlsmodel.results.samples import Source, source_key, source_name, titles
from xlsmodel.symbolic.names import unprimed
from xlsmodel.symbolic.spec import EVERY_ROW

_RESIDUAL, _SPREAD = "residual std. dev.", "std. dev."


class LevelEstimate(NamedTuple):
    """An unknown noise level, as a standard deviation; or an unknown correlation."""

    name: str
    value: float
    stderr: float


def method(fit: Estimates) -> str:
    objective = fit.task.objective
    extras = ["a robust loss"] * objective.plan.is_robust
    extras += ["a penalty"] * bool(objective.constraints.penalties)
    extras += ["a closed loop"] * isinstance(objective, ClosedLoop)
    extras += ["a prior"] * bool(objective.evidence)
    return _criterion(fit) + f" with {listed(extras)}" * bool(extras)


def _criterion(fit: Estimates) -> str:
    objective, spec = fit.task.objective, fit.task.spec
    noise, kernel, title = objective.problem.noise, objective.problem.kernel, ""
    series = objective.problem.layout.series
    if not (kernel.free or spec.groups.inner):
        if noise.levels:
            is_likelihood = fit.loglike is not None
            return "maximum likelihood of the noise levels" if is_likelihood else "noise levels"
        return "smoothing" if spec.is_lagged or spec.dynamics else "reconciliation"
    if fit.criterion in ("xls", "ls") and not (has_noisy_inputs(fit) or spec.doubt):
        slots = (slot for equation in objective.problem.spec.equations for slot in equation.slots)
        uncertain = kernel.roles.uncertain - _own_parameters(fit)
        read = [slot.variable for slot in slots if slot.variable in uncertain]
        is_tied = len(read) > len({*read}) and not spec.dynamics
        if is_tied or uncertain - {*series} or _is_correlated(fit):
            title = "generalised least squares"
        elif noise.noisy & spec.variable_set:
            title = "weighted least squares"
    return f"{title or objective.criterion.title} ({fit.criterion})"


def has_noisy_inputs(fit: Estimates) -> bool:
    """Whether an uncertain variable is multiplied by a parameter, or enters nonlinearly."""
    problem = fit.task.objective.problem
    kernel = problem.kernel
    if problem.readings and problem.noise.noisy <= problem.spec.outputs:  # the start fixes them all
        return False
    return bool((kernel.coupled | kernel.curved_in) - _own_parameters(fit))


def _own_parameters(fit: Estimates) -> set[str]:
    """Those of many labels, which the engine takes for variables."""
    return {part for name in fit.task.spec.groups.inner for part in fit.task.pairing.of(name)}


def _is_correlated(fit: Estimates) -> bool:
    return bool(fit.task.options.correlation or fit.task.options.covariance or fit.correlation)


def sources_of_error(fit: Estimates) -> str:
    task, options, spec = fit.task, fit.task.options, fit.task.spec
    noisy = task.problem.original.noise.noisy

    def owners(sources: Iterable[Source]) -> list[str]:
        return [error_owner(fit, s) for s in sources if source_key(task.pairing.of(s)[0]) in noisy]

    equations = owners(spec.written)
    if len(equations) == len(spec.written) > 1:
        equations = ["the equations"]
    names = owners(spec.variables) + equations + owners(spec.noise_numbers.values())
    extras = [
        text
        for given, text in (
            (_is_correlated(fit), "correlated"),
            (task.problem.noise.counted, "Poisson counts"),
            (options.loss, f"{options.loss} on the measurements"),
            (options.equation_loss, f"{options.equation_loss} on the equations"),
        )
        if given
    ]
    return "; ".join([listed(names, 8), *extras])


def error_owner(fit: Estimates, source: Source) -> str:
    """A variable, a noise term or an equation. One that stands alone needs no number."""
    spec = fit.task.spec
    if source in spec.noise_numbers.values():
        return subject(fit, source)
    if len(spec.written) - len(spec.initials) == 1 and source == 0:
        return "the equation"
    return source_name(source, spec.equation_numbers)


def levels(fit: Estimates) -> list[LevelEstimate]:
    task, uncertainty, noise = fit.task, fit.uncertainty, fit.task.problem.noise
    if not noise.levels:
        return []
    found = []
    values = np.sqrt(uncertainty.variances[0])
    values[uncertainty.on_bound[0, task.objective.plan.count :].nonzero()] = 0.0
    errors = uncertainty.variance_errors[0] / values / 2
    is_common = not task.options.absolute_sigma and noise.has_one_scale
    everything = (*task.spec.variables, *range(len(task.spec.equations)))
    variances = (task.problem.original if task.spec.dynamics else task.problem).noise.levels[
        : len(values) - len(fit.correlation)
    ]
    for keys, value, error in zip(variances, values, errors, strict=False):
        sources = [s for s in everything if source_key(task.pairing.of(s)[0]) in keys]
        kind = "cv" if noise.magnitudes.keys() & {*keys} else "sigma"
        name = "sigma factor" if is_common else _level_name(fit, sources, kind)
        found.append(LevelEstimate(name, float(value), float(error)))
    for pair, value in fit.correlation.items():
        kind = "correlation" if task.spec.noise >= {*pair} else "error correlation"
        name = f"{kind} ({', '.join(subject(fit, source) for source in pair)})"
        found.append(LevelEstimate(name, value, fit.correlation_stderr[pair]))
    return found


def _level_name(fit: Estimates, sources: Sequence[Source], kind: str) -> str:
    """That of a variable is named as ``sigma=`` is keyed, and that of an equation for its role."""
    spec = fit.task.spec
    roles = {_role(fit, s) if isinstance(s, int) else "" for s in sources}
    if "" in roles or not roles:
        return f"{kind}({listed((error_owner(fit, source) for source in sources), 3)})"
    role = roles.pop() if len(roles) == 1 else _RESIDUAL
    subjects = [subject(fit, source) for source in sources]
    if role == _SPREAD:
        groupings = {spec.groups.of.get(name, EVERY_ROW) for name in subjects} - {EVERY_ROW}
        return f"{role} of {listed(subjects, 3)}" + f" (by {listed(groupings)})" * bool(groupings)
    return role if [*sources] == [*spec.written] else f"{role} ({listed(subjects, 3)})"


def _role(fit: Estimates, number: int) -> str:
    """An equation's errors are residuals only if its output is read exactly."""
    task, equation = fit.task, fit.task.spec.equations[number]
    if equation.output is None:
        return "equation std. dev."
    output = equation.output.variable
    if output in task.spec.latent and len(equation.slots) == 1:
        return _SPREAD
    if output in task.spec.latent or task.pairing.of(output)[0] in task.problem.noise.noisy:
        is_dynamic = len({*equation.shifts}) > 1 or unprimed(output)[1]
        return "process noise" if is_dynamic else "intrinsic scatter"
    return _RESIDUAL


def subject(fit: Estimates, source: object) -> str:
    """What an error is about: for an equation, its name or else its output."""
    spec = fit.task.spec
    if not isinstance(source, int):
        return titles(fit).get(str(source), str(source))
    equation = spec.equations[source]
    if equation.output and equation.output.variable in spec.noise:
        return equation.output.variable
    if equation.name or spec.doubt or not equation.output:
        return equation.name or spec.title(source)
    return subject(
        fit, unprimed(equation.output.variable)[0] if spec.dynamics else equation.output.variable
    )
