"""
Direction finding with a linear array
=====================================

Eight antennas, half a wavelength apart, hear two unknown signals from directions 8° apart, within
one beam of each other. Where are the transmitters?
"""

# %%
# The snapshots
# -------------

import matplotlib.pyplot as plt
import numpy as np

import xlsmodel as xm

rng, sigma = np.random.default_rng(0), 0.2
truth = np.array([10.0, 18.0])


def steering(degrees):
    return np.exp(1j * np.pi * np.outer(np.sin(np.radians(degrees)), np.arange(8)))


def circular(*shape):
    return rng.normal(size=(*shape, 2)) @ [1, 1j] / np.sqrt(2)


snapshots = circular(25, 2) @ steering(truth) + sigma * circular(25, 8)

# %%
# The model
# ---------
# From one antenna to the next, each wave turns by a fixed phase. A sum of two such waves obeys a
# recursion along the array, whatever the signals are, so they need no parameters. Each snapshot
# is one record.

p, q = "exp(1j*pi*sin(alpha))", "exp(1j*pi*sin(beta))"
model = xm.Model(f"x[m] = ({p} + {q})*x[m-1] - {p}*{q}*x[m-2]", parameters="alpha beta")
fit = model.fit([{"x": x} for x in snapshots], sigma={"x": sigma}, real="alpha beta")

directions, errors = np.degrees(fit.theta), np.degrees(list(fit.stderr.values()))
for direction, error in sorted(zip(directions, errors, strict=True)):
    print(f"{direction:.2f} +/- {error:.2f} degrees")

# %%
# Against the beam
# ----------------

grid = np.linspace(-30, 60, 400)
power = np.mean(np.abs(snapshots @ steering(grid).conj().T / 8) ** 2, axis=0)

figure, ax = plt.subplots(layout="constrained")
ax.plot(grid, power, label="steered beam")
ax.vlines(directions, 0, power.max(), "C1", label="fitted")
ax.vlines(truth, 0, power.max(), "k", "dotted", label="true")
ax.set(xlabel="direction (degrees)", ylabel="power")
ax.legend()
plt.show()
