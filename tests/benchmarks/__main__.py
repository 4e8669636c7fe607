"""Print the tables of docs/performance.md: python -m tests.benchmarks [--sweep] [WORD ...]"""

import argparse

import numpy as np

from tests.benchmarks import differential, regressions, series, structured
from tests.benchmarks.measure import duration, seconds

ROWS = regressions.ROWS | structured.ROWS | series.ROWS | differential.ROWS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "words",
    nargs="*",
    help="run only the rows whose names hold one of these; a final $ stands for the name's end",
)
parser.add_argument("--sweep", action="store_true", help="time every feature as its input grows")
parser.add_argument("--budgets", action="store_true", help="time the jobs that have a fixed budget")
parser.add_argument(
    "--successes", action="store_true", help="count how often differential equations are fitted"
)
parser.add_argument("--draws", type=int, default=5, help="the random inputs for each row")
parser.add_argument("--seed", type=int, default=0, help="that of the first draw")
parser.add_argument("--seconds", type=float, default=0.75, help="to spend on each side of a row")
arguments = parser.parse_args()


def chosen(rows):
    words = arguments.words or [""]
    found = {name: row for name, row in rows.items() if any(word in f"{name}$" for word in words)}
    return found or parser.error("no row holds those words. They are:\n" + "\n".join(rows))


def report(name, build):
    """Print one line from all the draws of a row, and return those whose answers are wrong."""
    times, defaults, wrong = [], [], []
    for draw in range(arguments.draws):
        row = build(np.random.default_rng(seed := arguments.seed + draw))
        budget, is_warm = arguments.seconds / arguments.draws, draw > 0
        ours, answer = seconds(row.ours, budget, is_warm)
        theirs, expected = seconds(row.theirs, budget, is_warm)
        times.append((theirs, ours))
        if row.default:
            defaults.append(seconds(row.default, budget, is_warm)[0])
        if not row.agree(answer, expected):
            wrong.append(f"{name} (seed {seed})")
    ratios = np.divide(*np.transpose(times))
    theirs, ours = map(duration, np.median(times, axis=0))
    cells = (
        name,
        row.peer,
        theirs,
        f"{ours} ({duration(np.median(defaults))})" if defaults else ours,
        *(f"{float(f'{each:.2g}'):g}×" for each in (np.median(ratios), ratios.min(), row.target)),
    )
    print("|", " | ".join(cells), "|", flush=True)
    return wrong


if arguments.sweep:
    from tests.benchmarks import sweep

    sweep.report(chosen(sweep.ROWS))
elif arguments.successes:
    differential.report_successes(arguments.draws, arguments.seed)
elif arguments.budgets:
    from tests.benchmarks import budgets

    budgets.report(chosen(budgets.ROWS))
else:
    rows = chosen(ROWS)
    print("| work | peer | peer's time | ours (by default) | median ratio | worst | target |")
    print("| --- | --- | --: | --: | --: | --: | --: |")
    if disagreed := [draw for name, build in rows.items() for draw in report(name, build)]:
        raise SystemExit(f"The answers disagree in: {'; '.join(disagreed)}")
