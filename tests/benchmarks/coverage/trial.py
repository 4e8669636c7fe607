"""Fit many records of one case, at one size, with the default settings."""

import time
from typing import NamedTuple

import numpy as np

import xlsmodel as xm
from tests.benchmarks.coverage.aims import LONG
from tests.benchmarks.coverage.draws import draw, member

# Estimates this many standard errors apart are two answers, and not one to within a tolerance.
_APART = 0.25
# One answer is clearly better if its χ² is lower by this, or failing any, if it is nearer the truth
# by so many standard errors.
_CLEARLY = 1.0
# Long records are slow to fit again, and are only if an estimate is so many standard errors off.
_FAR = 3
# Under a limit of time, each batch has at most so many times the runs of all before it.
_GROWTH = 8


class Run(NamedTuple):
    """A fit that ended. The arrays have an entry for each parameter."""

    criterion: str
    errors: np.ndarray
    stderr: np.ndarray
    covered: np.ndarray
    is_poor: bool


class Trial(NamedTuple):
    """``faults`` are the errors that ended the other runs."""

    n: int
    ended: list[Run]
    faults: list[str]
    seconds: float = 0.0

    @property
    def runs(self):
        return len(self.ended) + len(self.faults)

    @property
    def failures(self):
        return self.faults + ["a poor minimum" for run in self.ended if run.is_poor]

    def column(self, field):
        return np.array([getattr(run, field) for run in self.ended])


class _Answer(NamedTuple):
    criterion: str
    estimates: np.ndarray
    stderr: np.ndarray
    low: np.ndarray
    high: np.ndarray


def run_trial(case, n, runs, seconds=None):
    """If ``seconds`` of processor time will not do for all the runs, it makes the first of them."""
    data = draw(case.system, np.random.default_rng([case.seed, n]), runs, n)
    trial, began, size = Trial(n, [], []), time.process_time(), 2 if seconds else runs
    while (size := min(size, runs - trial.runs)) > 0:
        try:
            found = [*_runs(case.system, member(data, slice(trial.runs, trial.runs + size)), n)]
        except Exception as fault:  # a refusal or a crash is a finding, and must not end the study
            found = [fault] * size
        for run in found:
            if isinstance(run, Run):
                trial.ended.append(run)
            else:
                trial.faults.append(f"{type(run).__name__}: {' '.join(str(run).split())}")
        trial = trial._replace(seconds=time.process_time() - began)
        if seconds:
            size = int(trial.runs * min(seconds / max(trial.seconds, 1e-3) - 1, _GROWTH))
    return trial


def _runs(system, data, n):
    """For each record, a Run or the error of its fit."""
    model, arguments, truth = system.model(), system.arguments(), np.array([*system.truth.values()])
    fit_all = _one_by_one if isinstance(data, list) else _side_by_side
    answers = [*fit_all(model, data, arguments, "auto", system.truth)]
    from_truth = [None] * len(answers)
    if n < LONG or not all(_is_near(answer, truth) for answer in answers):
        from_truth = fit_all(model, data, arguments | {"start": system.truth}, "wald", system.truth)
    for run, (found, guided) in enumerate(zip(answers, from_truth, strict=True)):
        if isinstance(found, Exception):
            yield found
            continue
        is_poor = (
            isinstance(guided, _Answer)
            and (np.abs(found.estimates - guided.estimates) > _APART * guided.stderr).any()
            and _is_poor(model, member(data, run), arguments, system.truth)
        )
        covered = (found.low <= truth) & (truth <= found.high)
        yield Run(found.criterion, found.estimates - truth, found.stderr, covered, is_poor)


def _is_near(answer, truth):
    return isinstance(answer, _Answer) and all(abs(answer.estimates - truth) < _FAR * answer.stderr)


def _numbers(fit, ends, names):
    return np.array([(fit.params[k], fit.stderr[k], *ends[k]) for k in names]).T


def _side_by_side(model, data, arguments, method, names):
    fits = model.fit_many(data, n_jobs=1, progress=False, **arguments)
    numbers = _numbers(fits, fits.conf_int(method=method, n_jobs=1, progress=False), names)
    for run, criterion in enumerate(fits.criterion):
        yield _Answer(criterion, *numbers[run]) if fits.converged[run] else fits.failures[run]


def _one_by_one(model, data, arguments, method, names):
    """``fit_many`` takes one record a fit."""
    for records in data:
        try:
            fit = model.fit(records, **arguments)
        except xm.XLSError as fault:
            yield fault
        else:
            yield _Answer(fit.criterion, *_numbers(fit, fit.conf_int(method=method), names))


def _is_poor(model, data, arguments, truth):
    """Whether the fit from the truth does clearly better."""
    fit, guided = (
        model.fit(data, strict=False, **arguments | start) for start in ({}, {"start": truth})
    )
    if fit.task.objective.plan.has_value:
        return fit.history[-1] - guided.history[-1] > _CLEARLY * guided.uncertainty.scale[0]
    far, near = (
        max(abs(each.params[name] - value) / guided.stderr[name] for name, value in truth.items())
        for each in (fit, guided)
    )
    return far - near > _CLEARLY
