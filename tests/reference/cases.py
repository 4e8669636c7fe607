"""Published problems and their answers, read from the folder that XLSMODEL_CASES names."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import xlsmodel as xm

FOLDER = Path(os.environ["XLSMODEL_CASES"]) if os.environ.get("XLSMODEL_CASES") else None
NAMES = sorted(path.parent.name for path in FOLDER.glob("*/case.json")) if FOLDER else []

# Each test runs over a family, and each case belongs to one.
FAMILIES = {
    "nist linear": "nist-lls-.*",
    "nist nonlinear": "nist-nls-.*",
    "given errors": (
        "pearson-york-.*|york-.*|deming-arsenate|hogg2010-.*|iso28037-(g|wls).*"
        "|trap-(exact-point|timestamps|units)|odrpack-explicit"
    ),
    "common error": (
        "deming-xlstat|iso28037-unknown-scale|trap-zero-parameter|circle-gander"
        "|odrpack-(implicit-ellipse|toms676)"
    ),
    "multiresponse": "odrpack-multiresponse",
    "helmert": "helmert-.*",
    "flows": "reconciliation-(cooling-water|narasimhan)",
    "steam cycle": "reconciliation-vdi2048",
    "exact records": ".*-arx|sunspots-ar9",
    "local level": "nile-local-level",
    "noisy recursion": "sunspots-noisy-ar2",
    "noisy records": "daisy-.*-eiv|slra-(sine|16-sines|deconvolution|block-hankel)",
    "hankel": "demoor-.*",
    "unstructured": "slra-t?ls",
    "common divisor": "slra-gcd-.*",
}


def published(name):
    """A table from the folder of real data beside the cases."""
    if FOLDER is None:
        pytest.skip("XLSMODEL_CASES is not set")
    return pd.read_csv(FOLDER.parent / "data" / f"{name}.csv")


def members(name):
    return [case for case in NAMES if re.fullmatch(FAMILIES[name], case)]


def family(name):
    """Run a test on each case of a family. With no cases at hand, pytest skips it."""
    cases = [Case.load(member) for member in members(name)]
    return pytest.mark.parametrize("case", cases, ids=[case.name for case in cases])


@dataclass(frozen=True)
class Case:
    name: str
    facts: dict

    @classmethod
    def load(cls, name):
        return cls(name, json.loads((FOLDER / name / "case.json").read_text(encoding="utf-8")))

    def table(self, file="data.csv"):
        # Python's own conversion is exact, which the hardest cases need.
        text = pd.read_csv(FOLDER / self.name / file, dtype=str)
        return text.astype({header: float for header in text if header != "name"})

    @property
    def recomputed(self):
        """Tighter figures, where the published ones are rounded or not fully converged."""
        return self.facts.get("computed_here", {})

    @property
    def estimates(self):
        return self.recomputed.get("estimates", self.facts["expected"])

    @property
    def cost(self):
        return self.recomputed.get("cost", self.facts["expected_cost"])

    @property
    def dof(self):
        return self.facts.get("dof") or len(self.table()) - len(self.estimates)

    @property
    def start(self):
        return (self.facts["start"] or [None])[0]

    def stderr(self, scaled):
        """The linearized standard errors, with or without the factor sqrt(cost / dof)."""
        listed = self.recomputed.get("stderr_unscaled", self.facts["expected_stderr"])
        was_scaled = (
            "stderr_unscaled" not in self.recomputed and self.facts["expected_stderr_scaled"]
        )
        factor = np.sqrt(self.cost / self.dof) ** (scaled - was_scaled)
        return {name: value * factor for name, value in listed.items()}

    @property
    def equations(self):
        """The listed equations, without the remarks before and after them."""
        text = self.facts["model"].rpartition(": ")[2].partition("   (")[0]
        return text.split("; ")

    def model(self, equations=None):
        names = [name for name in self.estimates if re.fullmatch(r"b\d+", name)]
        return xm.Model(equations or self.equations, parameters=names)


def assert_digits(actual, expected, digits, atol=0.0):
    """Numbers, or the entries of mappings, agree to so many significant digits."""
    if isinstance(expected, dict):
        actual, expected = np.ravel([actual[name] for name in expected]), [*expected.values()]
    assert_allclose(actual, expected, rtol=10.0**-digits, atol=atol, equal_nan=False)


def linearized_stderr(fit):
    return dict(zip(fit.params, np.sqrt(np.diag(fit.covariance("linearized"))), strict=True))


def assert_answer(fit, case, scaled, digits=6):
    """The estimates, their linearized errors, the cost and the degrees of freedom."""
    stderr = case.stderr(scaled)
    for name, value in case.estimates.items():
        # An estimate that is next to zero has no digits of its own.
        atol = 10.0**-digits * stderr[name] if abs(value) < 1e-3 * stderr[name] else 0
        assert_allclose(fit.params[name], value, rtol=10.0**-digits, atol=atol, err_msg=name)
    assert_digits(linearized_stderr(fit), stderr, 5)
    assert_digits(fit.cost, case.cost, 6)
    assert fit.dof == case.dof
