"""Trials as Markdown. A figure that surely misses its aim is bold."""

from collections import Counter

import numpy as np

from tests.benchmarks.coverage.aims import bias, coverage, failures, missed, squared_bias
from tests.benchmarks.coverage.cases import FAMILIES

_MOST_SEEDS, _CAUSE_WIDTH = 8, 80


def _row(*cells):
    return f"| {' | '.join(map(str, cells))} |"


def _header(*cells):
    return f"{_row(*cells)}\n{_row(*['---'] * len(cells))}"


def _shown(figure, scale=1, digits=1):
    text = f"{scale * figure.value:.{digits}f} ± {scale * figure.error:.{digits}f}"
    return f"**{text}**" if figure.misses else text


CASE_HEADER = _header(
    "seed", "case", "n", "runs", "criterion", "bias, s.e.", "coverage, %", "failures, %", "s", "why"
)


def case_rows(case, trials):
    for place, trial in enumerate(trials):
        counts = Counter(cause[:_CAUSE_WIDTH] for cause in trial.failures)
        causes = [f"{count} × {cause}" for cause, count in counts.most_common(2)]
        criterion = " or ".join(sorted({*trial.column("criterion")}))
        yield _row(
            *(("", "") if place else (case.seed, case)),
            *(trial.n, trial.runs, criterion, _shown(bias(trial), digits=2)),
            *(_shown(coverage(trial), 100), _shown(failures(trial), 100)),
            *(f"{trial.seconds:.1f}", "; ".join(causes)),
        )


def family_rows(results):
    """``results`` pairs each case with its trials, from the shortest records to the longest."""
    sizes = [trial.n for trial in results[0][1]]
    yield _header(
        *("family", "cases", f"mean squared bias at {sizes[-1]}"),
        *(f"coverage at {n}, %" for n in sizes),
        *("failures, %", "cases that miss an aim"),
    )
    groups = {name: [each for each in results if name in each[0].families] for name in FAMILIES}
    for name, group in {**groups, "all": results}.items():
        if not group:
            continue
        by_size = [*zip(*(trials for _, trials in group), strict=True)]
        every = [trial for trials in by_size for trial in trials]
        seeds = [str(case.seed) for case, trials in group if any(map(missed, trials))]
        yield _row(
            *(name, len(group), _pooled_bias(by_size[-1])),
            *map(_pooled_coverage, by_size),
            f"{100 * sum(len(t.failures) for t in every) / sum(t.runs for t in every):.1f}",
            f"{len(seeds)}: " * bool(seeds)
            + ", ".join(seeds[:_MOST_SEEDS] + ["..."] * (len(seeds) > _MOST_SEEDS)),
        )


def _pooled_bias(trials):
    """Each case weighs as its runs, up to ten, and the error is from the scatter of the cases."""
    trials = [trial for trial in trials if len(trial.ended) > 1]
    if len(trials) < 2:
        return ""
    squares = np.array([*map(squared_bias, trials)])
    weights = np.minimum([len(trial.ended) - 1 for trial in trials], 10)
    mean = np.average(squares, weights=weights)
    error = np.linalg.norm(weights * (squares - mean)) / weights.sum()
    return f"{mean:.2f} ± {error * np.sqrt(len(trials) / (len(trials) - 1)):.2f}"


def _pooled_coverage(trials):
    """Over all runs. The intervals of one run are not independent, so each run counts once."""
    shares = np.array([run.covered.mean() for trial in trials for run in trial.ended])
    if not len(shares):
        return ""
    return f"{100 * shares.mean():.1f} ± {100 * shares.std() / np.sqrt(len(shares)):.1f}"
