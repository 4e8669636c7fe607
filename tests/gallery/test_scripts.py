"""Each gallery script runs, draws a figure, and gives a number that its check accepts."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

HERE = Path(__file__).parent
GALLERY = HERE.parent.parent / "gallery"
CHECKS = {
    name: check
    for module in HERE.glob("checks_*.py")
    for name, check in runpy.run_path(str(module)).items()
    if name.startswith("check_")
}


@pytest.mark.parametrize("script", sorted(GALLERY.glob("*.py")), ids=lambda script: script.stem)
@pytest.mark.filterwarnings("ignore:.*non-interactive")
def test_script(script, monkeypatch):
    monkeypatch.chdir(GALLERY.parent)
    plt.switch_backend("agg")
    plt.close("all")
    namespace = runpy.run_path(str(script), run_name="__main__")
    assert plt.get_fignums()
    plt.close("all")
    CHECKS[f"check_{script.stem}"](namespace)
