import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ecp_tools.protocol.canonical import canonical_json, go_json, typescript_json
from tests.strategies import json_values, seeded
from tests.support import canonical


@seeded(600)
@given(json_values)
def test_it_equals_the_standard_library(value):
    assert canonical_json(value) == canonical(value).encode("utf-8", "backslashreplace")


def test_every_magnitude_of_float():
    for number in (float(f"{d}e{e}") for e in range(-323, 308) for d in ("1", "-9.999", "1.25")):
        assert canonical_json([number]) == f"[{number!r}]".encode()


@pytest.mark.parametrize(
    ("number", "text"),
    [
        (1, "1"),
        (0.5, "0.5"),
        (1e-5, "0.00001"),
        (-1.5e-6, "-0.0000015"),
        (1e-7, "1e-7"),
        (10**20, "100000000000000000000"),
        (1.5e21, "1.5e+21"),
    ],
)
def test_javascript_numbers(number, text):
    assert typescript_json({"n": number}) == f'{{"n":{text}}}'.encode()


@seeded(200)
@given(st.floats(allow_nan=False, allow_infinity=False))
def test_javascript_numbers_keep_their_value(number):
    assert float(json.loads(typescript_json({"n": number}))["n"]) == number


def test_typescript_orders_keys_by_utf16_unit():
    assert list(json.loads(typescript_json({"\uff0c": 1, "😀": 2}))) == ["😀", "\uff0c"]


def test_go_escapes_html_and_drops_an_empty_meta():
    assert go_json({"a": "<&>\u2028", "meta": {}}) == rb'{"a":"\u003c\u0026\u003e\u2028"}'
