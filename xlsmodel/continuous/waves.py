"""The frequency of a drive such as cos(w*t), which no descent finds from afar."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
import sympy

from xlsmodel.continuous.field import Field
from xlsmodel.continuous.system import value_of
from xlsmodel.symbolic.spec import CLOCK

# The peaks to try beyond one for each drive, as the system may ring at frequencies of its own.
_SPARE_PEAKS = 2
_PADDING = 16


@lru_cache(maxsize=64)
def drives(field: Field) -> dict[int, tuple[float, float]]:
    """For each constant c that sets a frequency k·c**p, its k and p."""
    found, residuals = {}, field.system.residuals.values()
    for wave in sympy.ordered(set().union(*(e.atoms(sympy.sin, sympy.cos) for e in residuals))):
        frequency = wave.args[0].diff(value_of(CLOCK))
        for constant in frequency.free_symbols & {*field.symbols}:
            factor, power = frequency.as_coeff_exponent(constant)
            if factor.is_number and power.is_number:
                found[field.symbols.index(constant)] = abs(float(factor)), float(power)
    return found


def peaks(series: list[tuple[np.ndarray, np.ndarray]], count: int) -> np.ndarray:
    """Angular frequencies for so many drives, from pairs of times and readings. Highest first."""
    shares, frequencies = [np.zeros(0)], [np.zeros(0)]
    for times, readings in series:
        even, step = np.linspace(times[0], times[-1], len(times), retstep=True)
        changes = np.diff(np.interp(even, times, readings))  # so that no trend stands out
        size = _PADDING * len(changes)
        powers = np.abs(np.fft.rfft((changes - changes.mean()) * np.hanning(len(changes)), size))
        at = 1 + np.flatnonzero((powers[1:-1] > powers[:-2]) & (powers[1:-1] >= powers[2:]))
        # Differences magnify fast noise, and the root of their gain takes half of that back.
        shares.append(powers[at] / powers.sum() / np.sqrt(np.sin(np.pi * at / size)))
        frequencies.append(2 * np.pi * at / (size * step))
    return np.concatenate(frequencies)[np.argsort(-np.concatenate(shares))][: count + _SPARE_PEAKS]
