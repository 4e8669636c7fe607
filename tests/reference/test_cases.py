import pytest

from tests.reference import cases


@pytest.mark.skipif(not cases.NAMES, reason="XLSMODEL_CASES names no folder of cases")
def test_every_case_is_in_exactly_one_family():
    assert (
        sorted(name for family in cases.FAMILIES for name in cases.members(family)) == cases.NAMES
    )
