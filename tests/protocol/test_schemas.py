import json

import jsonschema
import jsonschema_rs
import pytest
from hypothesis import assume, given

import ecp_tools
from ecp_tools.checks.fields import schema_problems
from ecp_tools.model.actions import NEGATIVE_FLAGS
from ecp_tools.protocol.dialects import variant_of
from ecp_tools.protocol.schemas import published_schema, schema_names, standard_flags
from tests.strategies import mutated_documents, seeded
from tests.support import FIXTURES, loads

PROTOCOL = ["action-record", "action-record-0.1", "session-summary"]
ENGINES = [
    (jsonschema.Draft202012Validator(schema), jsonschema_rs.Draft202012Validator(schema))
    for schema in map(ecp_tools.schema, PROTOCOL)
]


@pytest.mark.parametrize("name", schema_names())
def test_a_schema_is_valid_and_stands_alone(name):
    schema = ecp_tools.schema(name)
    jsonschema.Draft202012Validator.check_schema(schema)
    assert schema["$id"].startswith("urn:ecp")
    text = json.dumps(schema)
    assert text.count('"$ref": "') == text.count('"$ref": "#/$defs/')
    assert all("description" in rule for rule in schema["properties"].values())


@seeded(400)
@given(mutated_documents())
def test_both_engines_agree_on_mutated_records(document):
    assume("\\ud" not in json.dumps(document))
    for reference, fast in ENGINES:
        assert fast.is_valid(document) == reference.is_valid(document)
    schema = (
        published_schema("session-summary")
        if document.get("type") == "session_summary"
        else variant_of(document)
    )
    by_reference = schema_problems(document, schema, surrogates=True)
    assert schema_problems(document, schema, surrogates=False) == by_reference


def test_the_published_schemas_accept_sound_input_unaided():
    paths = FIXTURES.glob("conformance/valid/*/input.jsonl")
    schemas = map(ecp_tools.schema, [*PROTOCOL, "batch", "anchor-receipt"])
    references = list(map(jsonschema.Draft202012Validator, schemas))
    for document in (each for path in paths for each in loads(path.read_text("utf-8"))):
        assert sum(reference.is_valid(document) for reference in references) == 1


def test_rules_that_the_schemas_share_are_the_same():
    flat, nested, summary = map(ecp_tools.schema, PROTOCOL)
    details = flat["properties"]["meta"]["properties"]
    # These are for unchained records, which version 0.1 does not have.
    del details["import_revision"], details["merged_ids"]
    assert details.items() <= nested["properties"]["step"]["properties"].items()
    for name in ("hash", "timestamp", "count", "fraction", "agent"):
        assert flat["$defs"][name] == nested["$defs"][name] == summary["$defs"][name]


def test_the_negative_flags_are_those_that_the_schema_calls_so():
    totals = ecp_tools.schema("session-summary")["properties"]["flag_totals"]["properties"]
    negative = [flag for flag in standard_flags() if totals[flag]["description"].startswith("Neg")]
    assert tuple(negative) == NEGATIVE_FLAGS
