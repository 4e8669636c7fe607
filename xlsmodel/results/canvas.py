"""The one door to matplotlib, which is optional, and the strokes that all pictures share."""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from xlsmodel.errors import MissingPackageError, ModelError

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.legend import Legend

    from xlsmodel.arguments import AxesLike

# More points than these add nothing that the eye can see.
MOST_POINTS = 6000
# More labels than these, or more letters side by side, would overlap on one axis.
MOST_LABELS, _MOST_LETTERS = 40, 60
# In a legend: the letters of the longest text, the width of a key in letters, and an inch in them.
_LONGEST, _KEY_LETTERS, _LETTERS_AN_INCH = 30, 5, 15
BAND_LEVEL = 0.95
MEASURED, FITTED, FLAGGED = "0.25", "C0", "C3"
BAND: dict[str, Any] = {"color": FITTED, "alpha": 0.25, "linewidth": 0, "label": "95% band"}


def pyplot() -> ModuleType:
    """``matplotlib.pyplot``, imported on first use."""
    try:
        import matplotlib.pyplot
    except ImportError as error:
        raise MissingPackageError(
            'Plots need matplotlib. Install it with the plot extra: pip install "xlsmodel[plot]".'
        ) from error
    return matplotlib.pyplot


def panels(
    ax: AxesLike | None, heights: Sequence[float], stacked: bool = True, shares_x: bool = True
) -> list[Axes]:
    """The axes that the user gave, or else a new figure with panels of these relative heights.

    A picture fills as many of its panels, in order, as there are axes.
    """
    plt = pyplot()
    if ax is not None:
        given = list(np.ravel(np.array(ax, object)))
        if not given or not all(isinstance(each, plt.Axes) for each in given):
            raise ModelError(f"ax must be matplotlib axes, or several of them, not {ax!r}.")
        return given[: len(heights)]
    if stacked:
        size = (7.0, 1.6 + 0.9 * sum(heights))
        grid = {"nrows": len(heights), "sharex": shares_x, "height_ratios": heights}
    else:
        columns = 2 if len(heights) == 4 else min(len(heights), 3)
        rows = -(-len(heights) // columns)
        grid = {"nrows": rows, "ncols": columns}
        size = (max(3.4 * columns, 5.0), 3.1 * rows)
    figure, axes = plt.subplots(figsize=size, layout="constrained", squeeze=False, **grid)
    figure.align_ylabels()
    for spare in axes.flat[len(heights) :]:
        spare.remove()
    return list(axes.flat[: len(heights)])


def handed_back(axes: list[Axes]) -> Any:
    """One axes as itself and several as an array, as ``subplots`` gives them."""
    return axes[0] if len(axes) == 1 else np.array(axes, object)


def label(axes: Axes, x: str = "", y: str = "") -> None:
    """Name the axes. A user's name is never read as mathtext."""
    axes.set_xlabel(x, parse_math=False)
    axes.set_ylabel(y, parse_math=False)


def name_ticks(axes: Axes, places: np.ndarray, names: Sequence[str]) -> None:
    """Mark places along the x axis, with the names upright where they would overlap."""
    is_crowded = len("".join(names)) > _MOST_LETTERS
    axes.set_xticks(places, names, parse_math=False, rotation=90 * is_crowded)


def legend(
    axes: Axes,
    keys: Sequence[tuple[str, Artist]] | None = None,
    title: str = "",
    is_small: bool = False,
    is_beside: bool = False,
) -> Legend:
    """A legend above the axes or beside them, where it hides no data. No text is mathtext."""
    if keys is None:
        keys = [*zip(*axes.get_legend_handles_labels()[::-1], strict=True)]
    texts = [text if len(text) <= _LONGEST else f"{text[: _LONGEST - 3]}..." for text, _ in keys]
    room = _LETTERS_AN_INCH * axes.bbox.width / axes.figure.dpi
    widths = sorted((len(text) + _KEY_LETTERS for text in texts), reverse=True)
    box = axes.legend(
        [handle for _, handle in keys],
        [""] * len(keys),  # matplotlib would drop one that starts with an underscore
        loc="upper left" if is_beside else "lower right",
        bbox_to_anchor=(1.01, 1) if is_beside else (1, 1),  # the corner at the left has an exponent
        ncols=1 if is_beside else max(int((np.cumsum(widths) <= room).sum()), 1),
        frameon=False,
        alignment="left",
        borderaxespad=0.1,
        columnspacing=1,
        handlelength=1.5,
        handletextpad=0.5,
        fontsize="small" if is_small else None,
    )
    box.get_title().set_parse_math(False)
    box.set_title(title)
    for shown, text in zip(box.get_texts(), texts, strict=True):
        shown.set(text=text, parse_math=False)
    for key in box.get_lines():
        key.set_markersize(np.clip(key.get_markersize(), 4, 10))
        key.set_linewidth(min(key.get_linewidth(), 7))
    return box


def thinned(values: np.ndarray) -> np.ndarray:
    """The places to draw of a long array: each stretch's lowest, highest and one other value."""
    stretch = 3 * len(values) // MOST_POINTS
    if len(values) <= MOST_POINTS:
        return np.arange(len(values))
    table = np.pad(values, (0, -len(values) % stretch), "edge").reshape(-1, stretch)
    missing, starts = np.isnan(table), stretch * np.arange(len(table))
    lowest = np.where(missing, np.inf, table).argmin(1)
    highest = np.where(missing, -np.inf, table).argmax(1)
    other = np.random.default_rng(0).integers(stretch, size=len(table))  # in step with no period
    return np.unique((starts + np.array([other, lowest, highest])).clip(max=len(values) - 1))


def dots(
    axes: Axes,
    x: np.ndarray,
    y: np.ndarray,
    color: str = MEASURED,
    label: str | None = None,
    marker: str = "o",
    crowd: int = 0,
) -> None:
    """Points, which are smaller where there are many: these, or the ``crowd`` that they are in."""
    size = float(np.clip(45 / np.sqrt(crowd or len(y) or 1), 1.5, 4.5))
    style: dict[str, Any] = {"markersize": size, "markeredgewidth": 0, "color": color}
    axes.plot(x, y, marker, label=label, zorder=2.1, **style)  # above the lines


def guide_lines(axes: Axes, reach: float = 2.0) -> None:
    """Zero, and the band in which standardised values mostly lie."""
    axes.axhspan(-reach, reach, color="0.92", zorder=0)
    axes.axhline(0, color="0.5", linewidth=0.8, zorder=1)
    axes.update_datalim([(0, -1.4 * reach), (0, 1.4 * reach)], updatex=False)
    axes.set_ymargin(0.1)
