"""Names for the kinds of array that the package passes around."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

# An array, or one number that stands for all its entries.
Numbers: TypeAlias = np.ndarray | float
