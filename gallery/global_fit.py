"""
Two lifetimes, shared by many decays
====================================

A dye has two excited states, and each wavelength sees a different mixture of them. One decay alone
can hardly tell two exponentials apart. Can eight of them together?
"""

# %%
# The decays
# ----------
# The amplitudes are indexed by the column ``nm``, so each wavelength has its own. The lifetimes are
# not, so all share them.

import matplotlib.pyplot as plt
import numpy as np

import xlsmodel as xm

shared = xm.Model("y = A[nm]*exp(-t/fast) + B[nm]*exp(-t/slow)", parameters="A B fast slow")
nm, t = np.repeat(np.arange(500, 660, 20), 60), np.tile(np.linspace(0, 12, 60), 8)
share = np.linspace(0.9, 0.1, 8)
true = {"A": share, "B": 1 - share, "fast": 1.2, "slow": 3.0}
table = shared.simulate(true, {"nm": nm, "t": t}, equation_sigma=0.008, rng=0).data

# %%
# One at a time, and all at once
# ------------------------------

single = xm.Model("y = A*exp(-t/fast) + B*exp(-t/slow)", parameters="A B fast slow")
alone = single.fit_many(table, by="nm", constraints=["fast <= 2", "slow >= 2"])
print(alone.to_frame()[["fast", "stderr(fast)", "slow", "stderr(slow)"]].round(2))

fit = shared.fit(table, constraints=["fast <= 2", "slow >= 2"])
print(f"together: {fit.derived('fast'):.2u} and {fit.derived('slow'):.2u}")

# %%
# The spectrum of the fast state
# ------------------------------
# A bare name stands for all the labels, so one formula gives the share at each wavelength.

spectrum = fit.derived("A/(A + B)")
fit.plot()
axes = plt.figure(figsize=(5, 3), layout="constrained").add_subplot()
axes.errorbar(fit.groups["nm"], spectrum.value, 2 * spectrum.stderr, fmt="o", label="estimate")
axes.plot(fit.groups["nm"], share, color="0.5", label="truth")
axes.set(xlabel="wavelength (nm)", ylabel="share of the fast state")
axes.legend()
plt.show()
