"""The figures of a trial, and whether they miss an aim by more than chance would explain."""

from typing import NamedTuple

import numpy as np
from scipy import stats

MOST_BIAS, COVERAGE, MOST_FAILURES = 0.5, (0.92, 0.98), 0.01
# Short records have a bias of order 1/n, which is no fault. From this size it is judged.
LONG = 5000
# The chance of a false alarm, for each aim of a trial that only just meets it.
_FALSE_ALARM = 0.005


class Figure(NamedTuple):
    """``error`` is the Monte Carlo standard error."""

    value: float
    error: float
    misses: bool


_UNKNOWN = Figure(np.nan, np.nan, False)


def bias(trial):
    """The mean error, in typical standard errors, of the parameter where it is largest."""
    if len(trial.ended) < 2:
        return _UNKNOWN
    scores = trial.column("errors") / np.nanmedian(trial.column("stderr"), 0)
    runs, count = scores.shape
    # A few runs may scatter less by chance than their standard errors say.
    sizes, errors = np.abs(scores.mean(0)), np.maximum(stats.sem(scores), runs**-0.5)
    least = sizes - stats.norm.isf(_FALSE_ALARM / count) * errors
    misses = least > MOST_BIAS
    worst = np.argmax(sizes * misses if misses.any() else sizes)
    return Figure(sizes[worst], errors[worst], bool(trial.n >= LONG and misses.any()))


def squared_bias(trial):
    """The mean over the parameters. It has no bias of its own, so it can be pooled over cases."""
    scores = trial.column("errors") / np.nanmedian(trial.column("stderr"), 0)
    return np.nanmean(scores.mean(0) ** 2 - scores.var(0, ddof=1) / len(scores))


def coverage(trial):
    """That of the parameter farthest from 95%, among the fits that ended."""
    if not trial.ended:
        return _UNKNOWN
    hits, (least, most) = trial.column("covered").sum(0), COVERAGE
    runs, count = len(trial.ended), len(hits)
    chances = np.minimum(stats.binom.cdf(hits, runs, least), stats.binom.sf(hits - 1, runs, most))
    worst = hits[np.argmax(np.abs(hits / runs - 0.95))]
    return _share(worst, runs, chances.min() < _FALSE_ALARM / count)


def failures(trial):
    """The share of runs with no answer, or with a poor minimum."""
    count = len(trial.failures)
    chance = stats.binom.sf(count - 1, trial.runs, MOST_FAILURES)
    return _share(count, trial.runs, chance < _FALSE_ALARM)


def _share(count, runs, misses):
    # Two more of each kind keep the error from vanishing at a share of none or all.
    padded = (count + 2) / (runs + 4)
    return Figure(count / runs, np.sqrt(padded * (1 - padded) / (runs + 4)), bool(misses))


AIMS = (bias, coverage, failures)


def missed(trial):
    """The names of the aims that a trial surely misses."""
    return [aim.__name__ for aim in AIMS if aim(trial).misses]
