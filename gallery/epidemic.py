"""
An epidemic, before its peak
============================

A town of 5,000 counts its sick every day. Nobody counts those who can still catch the illness.
After 24 days the numbers are still rising. How high will they go, and when?
"""

# %%
# The model
# ---------
# The susceptible are a hidden state. All but the first few cases start among them.

import matplotlib.pyplot as plt
import numpy as np

import xlsmodel as xm

model = xm.Model(
    """
    infections := R0*recovery*sick*susceptible/5000
    susceptible' = -infections
    sick' = infections - recovery*sick
    sick(0) = first
    susceptible(0) = 5000 - first
    """,
    parameters="R0 recovery first",
    latent="susceptible",
)
true, counted = {"R0": 2.6, "recovery": 0.14, "first": 6}, {"sick": xm.Poisson()}
whole = model.simulate(true, {"t": np.arange(70)}, counted, rng=1).data
so_far = {name: column[:25] for name, column in whole.items()}

# %%
# The fit
# -------
# It needs no start. The plot has the hidden state too.

fit = model.fit(so_far, sigma=counted)
print(fit.summary())
print(f"share to immunise: {fit.derived('1 - 1/R0'):.2u}")
fit.plot()

# %%
# The forecast, and what happened
# -------------------------------
# The early growth gives only the difference of two rates. Its slight slowing tells them apart, so
# the band is wide.

days = np.arange(25, 70)
ahead = fit.forecast(days)["sick"]
print(f"peak of {ahead.value.max():.0f} on day {days[ahead.value.argmax()]}")

_, ax = plt.subplots()
ax.fill_between(days, *ahead.conf_int(), alpha=0.25, label="95% band")
ax.plot(days, ahead.value, label="forecast")
ax.plot(so_far["t"], so_far["sick"], "k.", label="fitted")
ax.plot(days, whole["sick"][25:], "o", color="grey", fillstyle="none", ms=4, label="later counts")
ax.set(xlabel="day", ylabel="sick")
ax.legend()
plt.show()
