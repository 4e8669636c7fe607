"""Print the tables of docs/performance.md: python -m tests.benchmarks [--sweep] [WORD ...]"""

import argparse

from tests.benchmarks import peers
from tests.benchmarks.measure import duration, peak_megabytes, seconds

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("words", nargs="*", help="run only the rows whose names hold one of these")
parser.add_argument("--sweep", action="store_true", help="time every feature as its input grows")
arguments = parser.parse_args()


def chosen(rows):
    words = arguments.words or [""]
    return {name: row for name, row in rows.items() if any(word in name for word in words)}


if arguments.sweep:
    from tests.benchmarks import sweep

    sweep.report(chosen)
    raise SystemExit

print("| work | peer | peer's time | our time | ratio | target | our peak memory |")
print("| --- | --- | --: | --: | --: | --: | --: |")
disagreed = []
for name, build in chosen(peers.ROWS).items():
    row = build()
    (ours, answer), (theirs, expected) = seconds(row.ours), seconds(row.theirs)
    if not row.agree(answer, expected):
        disagreed.append(name)
    cells = name, row.peer, duration(theirs), duration(ours), f"{theirs / ours:.3g}×"
    print(
        "|",
        " | ".join(cells),
        f"| {row.target:.2g}× | {peak_megabytes(row.ours):.3g} MB |",
        flush=True,
    )
raise SystemExit(f"The answers disagree in: {', '.join(disagreed)}" if disagreed else 0)
