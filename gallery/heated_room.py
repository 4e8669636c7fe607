"""
A room that the equation does not quite describe
================================================

A heater is switched on and off for five days, while the temperatures inside and outside are logged.
Sun, doors and people heat the room too, and are in no equation. How much heat does it lose?
"""

# %%
# The model
# ---------
# ``loss`` is in kW per degree, and ``capacity`` in kWh per degree. The power is held between
# samples. All that the equation leaves out is white noise, of 0.4 degrees per root of an hour.

import matplotlib.pyplot as plt
import numpy as np

import xlsmodel as xm

model = xm.Model("inside' = (power - loss*(inside - outside))/capacity", parameters="loss capacity")
rng, hours = np.random.default_rng(4), np.arange(0, 120, 0.5)
log = {
    "t": hours,
    "outside": 5 - 4 * np.cos(2 * np.pi * hours / 24),
    "power": np.repeat(rng.choice([0.0, 3.0], 30), 8),
}
true = {"loss": 0.1, "capacity": 1.5}
data = model.simulate(
    true, log, {"inside": 0.15}, 0.4, initial={"inside": 18}, hold="power", rng=rng
).data

# %%
# Exact dynamics, and dynamics that err
# -------------------------------------
# A fit around an integrator takes the equation as exact. It blames the thermometer for every
# disturbance, counts the readings as independent, and is far too sure of its answer.

exact = model.fit(data, hold="power")
fit = model.fit(data, {"inside": xm.ESTIMATE}, equation_sigma=xm.ESTIMATE, hold="power")
for title, each in (("exact", exact), ("erring", fit)):
    print(f"{title:7} loss = {each.derived('loss'):.2u}, thermometer {each.sigma['inside']:.2f}")
print(fit.summary())
print(f"time constant: {fit.derived('capacity/loss'):.2u} hours")
exact.plot(y="inside")

# %%
# A night with no heating
# -----------------------
# The band holds the disturbances to come, as well as the errors of the parameters.

night = fit.forecast(120 + np.arange(12.0), {"power": 0, "outside": 0})
night.plot()
plt.show()
