"""Print the tables of docs/performance.md: python -m tests.benchmarks [--sweep] [WORD ...]"""

import argparse

import numpy as np

from tests.benchmarks import peers, regressions, structured
from tests.benchmarks.measure import duration, peak_megabytes, seconds

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "words",
    nargs="*",
    help="run only the rows whose names hold one of these; a final $ stands for the name's end",
)
parser.add_argument("--sweep", action="store_true", help="time every feature as its input grows")
parser.add_argument("--drawn", action="store_true", help="only the rows with random inputs")
parser.add_argument("--draws", type=int, default=5, help="the random inputs for each such row")
parser.add_argument("--seed", type=int, default=0, help="that of the first draw")
parser.add_argument("--seconds", type=float, default=1.0, help="to spend on each side of a row")
arguments = parser.parse_args()


def chosen(rows):
    words = arguments.words or [""]
    return {name: row for name, row in rows.items() if any(word in f"{name}$" for word in words)}


def report(name, rows, budget):
    """Print one line from the rows of one work, and return those whose answers are wrong."""
    times, wrong = [], []
    for label, row in rows:
        (ours, answer), (theirs, expected) = seconds(row.ours, budget), seconds(row.theirs, budget)
        times.append((theirs, ours))
        if not row.agree(answer, expected):
            wrong.append(label)
    ratios = np.divide(*np.transpose(times))
    cells = (
        name,
        row.peer,
        *map(duration, np.median(times, axis=0)),
        f"{np.median(ratios):.3g}×",
        f"{ratios.min():.3g}×" if len(ratios) > 1 else "",
        f"{row.target:.2g}×",
        f"{peak_megabytes(row.ours):.3g} MB",
    )
    print("|", " | ".join(cells), "|", flush=True)
    return wrong


if arguments.sweep:
    from tests.benchmarks import sweep

    sweep.report(chosen)
    raise SystemExit

ROWS = regressions.ROWS | structured.ROWS
drawn, others = chosen(ROWS), {} if arguments.drawn else chosen(peers.ROWS)
if not (drawn or others):
    parser.error("no row holds those words. They are:\n" + "\n".join(ROWS | peers.ROWS))
print("| work | peer | peer's time | our time | median ratio | worst | target | our peak memory |")
print("| --- | --- | --: | --: | --: | --: | --: | --: |")
disagreed, seeds = [], range(arguments.seed, arguments.seed + arguments.draws)
for name, build in drawn.items():
    rows = ((f"{name} (seed {seed})", build(np.random.default_rng(seed))) for seed in seeds)
    disagreed += report(name, rows, arguments.seconds / len(seeds))
for name, build in others.items():
    disagreed += report(name, [(name, build())], arguments.seconds)
raise SystemExit(f"The answers disagree in: {'; '.join(disagreed)}" if disagreed else 0)
