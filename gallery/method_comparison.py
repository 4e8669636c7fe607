"""
Comparing two assays
====================

A laboratory measures 120 specimens by its old method and by a new one. Both are imprecise. Do they
agree, that is, is the slope one and the offset zero?
"""

# %%
# Two methods that do agree
# -------------------------

import matplotlib.pyplot as plt
import numpy as np

import xlsmodel as xm

rng = np.random.default_rng(2)
glucose = rng.normal(5.5, 0.9, 120)
data = {"old": glucose + rng.normal(0, 0.4, 120), "new": glucose + rng.normal(0, 0.25, 120)}

# %%
# Least squares finds a difference that is not there
# --------------------------------------------------
# It takes the old method as exact, which flattens the line. Deming regression needs only the ratio
# of the two imprecisions: ``absolute_sigma=False`` leaves their common size to the data.

model = xm.Model("new = offset + slope*old", parameters="offset slope")
ordinary = model.fit(data)
deming = model.fit(data, sigma={"old": 1.6, "new": 1.0}, absolute_sigma=False)
print(deming.summary(), end="\n\n")

for name, fit in {"least squares": ordinary, "Deming": deming}.items():
    low, high = fit.conf_int()["slope"]
    verdict = "agree" if low < 1 < high else "differ"
    print(f"{name}: the slope is from {low:.2f} to {high:.2f}, so the methods {verdict}")

axes = deming.plot(ax=plt.subplots(layout="constrained")[1])
ends = np.array([data["old"].min(), data["old"].max()])
axes.plot(ends, ordinary.predict({"old": ends})["new"].value, "C3", label="least squares")
axes.plot(ends, ends, "k:", label="agreement")
axes.set(xlabel="old method (mmol/l)", ylabel="new method (mmol/l)")
axes.legend(loc="upper left")
plt.show()
