import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reports.content.wording import number


@pytest.mark.parametrize(
    ("value", "text"),
    [
        *[(0.28849, "0.288"), (25.94, "25.9"), (-0.02, "-0.0200"), (99.96, "100"), (0.00099996, "0.00100")],
        *[(0.000122, "1.22e-4"), (999.6, "1.00e3"), (-0.0, "0"), (float("nan"), "–"), (None, "–")],
    ],
)
def test_numbers_have_three_digits_and_a_power_of_ten_at_the_extremes(value, text):
    assert number(value) == text


@settings(derandomize=True, deadline=None, database=None)
@given(st.floats(1e-300, 1e300) | st.floats(1e-5, 1e4))
def test_any_number_reads_back_to_three_digits(value):
    assert float(number(value)) == pytest.approx(value, rel=0.005, abs=0)
    assert len(re.sub(r"e.*|\.", "", number(value)).lstrip("0")) == 3
