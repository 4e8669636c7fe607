"""Is the default fit right? Its bias, coverage and failures on random models.

python -m tests.benchmarks.coverage --cases 50 --runs 400 gaps    # those with gaps
python -m tests.benchmarks.coverage --cases 1 --seed 17           # case 17 alone
"""

import argparse
from itertools import islice

from joblib import Parallel, delayed

from tests.benchmarks.coverage.aims import LONG
from tests.benchmarks.coverage.cases import cases
from tests.benchmarks.coverage.tables import CASE_HEADER, case_rows, family_rows
from tests.benchmarks.coverage.trial import run_trial


def _parser():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("words", nargs="*", help="keep the cases that have each of these in a family's name")
    add("--without", nargs="+", default=[], help="and that have none of these")
    add("--cases", type=int, default=20)
    add("--seed", type=int, default=0, help="that of the first case to consider")
    add("--runs", type=int, default=400)
    add("--long-runs", type=int, help=f"from n = {LONG}; by default a twentieth of the runs")
    add("--sizes", type=int, nargs="+", default=[200, 20_000])
    add("--seconds", type=float, default=60, help="about the most for one case at one size")
    add("--jobs", type=int, default=1, help="the cases to run at once")
    add("--list", action="store_true", help="show the cases and their fits, and run none")
    return parser


def _trials(case, runs_by_size, seconds):
    return [run_trial(case, n, runs, seconds) for n, runs in runs_by_size.items()]


def main(command=None):
    parser = _parser()
    given = parser.parse_args(command)

    def is_wanted(case):
        return all(map(case.mentions, given.words)) and not any(map(case.mentions, given.without))

    if not (chosen := [*islice(cases(given.seed, is_wanted), given.cases)]):
        parser.error("no case has such families")
    if given.list:
        for case in chosen:
            print(f"{case.seed} {case}\n    {case.system.truth} {case.system.arguments()}")
        return
    long_runs = given.long_runs or max(given.runs // 20, 4)
    runs_by_size = {n: given.runs if n < LONG else long_runs for n in sorted(given.sizes)}
    jobs = (delayed(_trials)(case, runs_by_size, given.seconds) for case in chosen)
    results = []
    print(CASE_HEADER)
    for result in zip(chosen, Parallel(given.jobs, return_as="generator")(jobs), strict=True):
        print(*case_rows(*result), sep="\n", flush=True)
        results.append(result)
    print("", *family_rows(results), sep="\n")


if __name__ == "__main__":
    main()
