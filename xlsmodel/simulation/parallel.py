"""Many fits as cache-sized batches, distributed over workers by joblib.

Neither the batches nor their random numbers depend on the number of workers, so no result does.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from xlsmodel.errors import ModelError
from xlsmodel.simulation.draws import generator

if TYPE_CHECKING:
    from xlsmodel.arguments import Seed

Result = TypeVar("Result")

MOST_RUNS = 10_000_000
# The arrays of a batch with this many rows stay in the processor's cache.
_BATCH_ROWS = 40_000
# A run shorter than this shows no progress bar.
_QUIET_SECONDS = 2.0


def batches(members: int, rows: int) -> list[slice]:
    """The members 0, 1... in nearly equal batches, where each member has this many rows."""
    count = min(max(-(-members * rows // _BATCH_ROWS), 1), members)
    return [slice(k * members // count, (k + 1) * members // count) for k in range(count)]


def seeded_batches(runs: int, rows: int, rng: Seed | None) -> list[tuple[int, np.random.Generator]]:
    """The number of runs in each batch of a simulation, and a generator of its own."""
    if not isinstance(runs, Integral) or not 2 <= int(runs) <= MOST_RUNS:
        raise ModelError(f"runs must be a whole number from 2 to {MOST_RUNS:,}, not {runs!r}.")
    entropy = generator(rng).integers(2**63, size=2)
    sizes = [batch.stop - batch.start for batch in batches(int(runs), rows)]
    return list(zip(sizes, np.random.default_rng(entropy).spawn(len(sizes)), strict=True))


def distribute(
    function: Callable[..., Result],
    jobs: Sequence[tuple[object, ...]],
    n_jobs: int | None = None,
    progress: bool = True,
) -> list[Result]:
    """``function(*job)`` for each job, in order. A progress bar appears once the run is long."""
    from joblib import Parallel, delayed, wrap_non_picklable_objects
    from tqdm import tqdm

    if n_jobs is not None and not (isinstance(n_jobs, Integral) and n_jobs):
        raise ModelError(f"n_jobs must be a number of workers, or -1 for all, not {n_jobs!r}.")
    # The multiprocessing back end cannot send a user's lambda by itself, nor yield results early.
    # So the jobs are wrapped, and the bar counts them as they are handed out.
    calls = [wrap_non_picklable_objects(partial(function, *job)) for job in jobs]
    with tqdm(calls, unit="batch", delay=_QUIET_SECONDS, leave=False, disable=not progress) as bar:
        return Parallel(n_jobs)(delayed(_quietly)(call) for call in bar)


def _quietly(call: Callable[[], Result]) -> Result:
    """A worker does not inherit numpy's error state, and a failed trial step is NaN by design."""
    with np.errstate(all="ignore"):
        return call()
