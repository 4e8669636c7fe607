"""What a picture holds, as numbers."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

plt.switch_backend("agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def lines_of(axes, label):
    return [line.get_xydata().T for line in axes.lines if line.get_label().startswith(label)]


def line_of(axes, label):
    return lines_of(axes, label)[0]


def band_of(axes, label="95%"):
    """The distinct x of a band, and its lower and upper edges there."""
    band = next(each for each in axes.collections if each.get_label().startswith(label))
    corners = pd.DataFrame(np.vstack([path.vertices for path in band.get_paths()]))
    edges = corners.groupby(0)[1].agg(["min", "max"])
    return edges.index.to_numpy(), *edges.to_numpy().T


def legend_of(axes):
    legend = axes.get_legend()
    return legend.get_title().get_text(), [text.get_text() for text in legend.get_texts()]
