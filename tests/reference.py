"""Inputs, and the values that Trax 1.4.1 returned for them.

Where a case has `trax_is_wrong` (model-labelled), `expected` is the corrected value.
"""

import json
from pathlib import Path

import numpy as np
import pytest

_REFERENCE = json.loads((Path(__file__).parent / "data/trax_reference.json").read_text("utf-8"))


def for_each_case(*kinds, where=lambda case: True):
    """Runs a test once for each case of these kinds, which it receives as `case`."""
    cases = [case for case in _REFERENCE["cases"] if case["kind"] in kinds and where(case)]
    assert cases, f"no case of the kinds {kinds}"
    return pytest.mark.parametrize("case", cases, ids=lambda case: case["name"])


def assert_matches(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, **_REFERENCE["about"]["tolerance"])
