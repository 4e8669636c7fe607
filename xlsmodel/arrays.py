"""Names for the kinds of array that the package passes around, and a limit on their entries."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

# An array, or one number that stands for all its entries.
Numbers: TypeAlias = np.ndarray | float

# A standard deviation must lie between this and its inverse, for its square to be a double.
LARGEST_ERROR = 1e150
