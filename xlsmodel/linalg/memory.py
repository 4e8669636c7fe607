"""The limit on the size of one array."""

from __future__ import annotations

from xlsmodel.errors import DataError

MOST_BYTES = 8 * 2**30


def require_memory(size: float, what: str) -> None:
    """Refuse, before it is made, an array that is beyond the stated limit."""
    if size > MOST_BYTES:
        raise DataError(
            f"this needs {what}, which takes {size / 2**30:,.0f} GiB; the limit for one array is "
            f"{MOST_BYTES // 2**30} GiB. Use fewer samples, shorter lags or a banded covariance."
        )
