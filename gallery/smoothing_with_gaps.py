"""
Smoothing the Nile, with gaps
=============================

The yearly flow of the Nile scatters about a level that drifts. Suppose that two stretches of twenty
years had been lost. What was the level then, and how well do we know it?
"""

# %%
# A model with no parameters
# --------------------------
# The level is the same as last year's, but for an equation error. The data tell how large that is,
# and how large the yearly scatter.

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import xlsmodel as xm

folder = Path(__file__).parent if "__file__" in globals() else Path()
record = np.genfromtxt(folder / "data" / "nile.csv", delimiter=",", names=True)
lost = np.r_[20:40, 60:80]
flow = record["volume"].copy()
flow[lost] = np.nan

model = xm.Model("flow[t] = flow[t-1]")
table = {"year": record["year"], "flow": flow}
fit = model.fit(table, sigma={"flow": xm.ESTIMATE}, equation_sigma=xm.ESTIMATE)
print(fit.summary())

level, error = fit.presumed["flow"], fit.presumed_stderr["flow"]
print(f"\nThe level in {record['year'][30]:.0f} was {level[30]:.0f} +/- {error[30]:.0f}.")

# %%
# The band widens in the gaps
# ---------------------------
# It is a band for the level. Single years, such as the hidden ones, scatter far more widely.

series, residuals = fit.plot()
hidden = record[lost]
series.plot(hidden["year"], hidden["volume"], "C3x", markersize=4, label="hidden from the fit")
series.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False)
series.set_ylabel("flow (10⁸ m³)")
plt.show()
