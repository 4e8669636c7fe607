"""Time and memory of one call."""

import time
import tracemalloc

# A call that takes longer than this averages out the machine's noise by itself.
LONG = 0.7


def seconds(call, budget=1.0, is_warm=False):
    """The least of repeated calls, after one to warm up. Also returns the call's result."""
    start = time.perf_counter()
    result = call()
    times = [time.perf_counter() - start] * is_warm
    while min(times, default=0) < LONG and (sum(times) < budget or len(times) < 2):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times), result


def peak_megabytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def duration(value):
    return f"{value:.3g} s" if value >= 1 else f"{1e3 * value:.3g} ms"
