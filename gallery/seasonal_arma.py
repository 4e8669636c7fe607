"""
Next year's sales, month by month
=================================

Sales grow, and have a yearly pattern that slowly changes. Box and Jenkins' airline model says that
with two parameters. Three months of the record are lost. What will the next two years bring?
"""

# %%
# The model
# ---------
# The change from last month, less the same change a year ago, is a product of two moving averages
# of the noise term ``e``. Definitions write that product as it is read.

import matplotlib.pyplot as plt
import numpy as np

import xlsmodel as xm

airline = xm.Model(
    """
    change := y[t] - y[t-1]
    shock := e[t] + m*e[t-1]
    change[t] - change[t-12] = shock[t] + M*shock[t-12]
    """,
    parameters="m M",
    noise="e",
)
before = 100 + 0.8 * np.arange(13) + 12 * np.sin(np.arange(13) * np.pi / 6)
true = {"m": -0.4, "M": -0.6}
sales = airline.simulate(true, 144, sigma={"e": 2}, initial={"y": before}, rng=2).data["y"]
months = np.arange("2012-01", "2024-01", dtype="datetime64[M]")
past = {"month": months[:120], "y": sales[:120].copy()}
past["y"][50:53] = np.nan

# %%
# The fit, and its forecast
# -------------------------
# Nothing is differenced beforehand, so the gap costs three readings and no more, and the forecast
# is of the sales themselves.

fit = airline.fit(past, time="month")
print(fit.summary())

ahead = fit.forecast(24)
(axes,) = np.ravel(ahead.plot())
axes.plot(months[120:], sales[120:], "x", color="black", label="what happened")
axes.legend()
plt.show()
