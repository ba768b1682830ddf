"""Offers `ecp explain` and `ecp schema` as functions."""

from typing import Any

from ecp_tools.model.errors import InvalidValueError
from ecp_tools.model.rules import RULES, Rule
from ecp_tools.protocol.schemas import load_schema


def explain(rule: str) -> Rule:
    """Return a rule, with its severity, cause and remedy."""
    if rule not in RULES:
        raise InvalidValueError(f"no rule is named {rule!r}; `ecp explain` lists them")
    return RULES[rule]


def schema(name: str) -> dict[str, Any]:
    """Return a self-contained JSON Schema, such as "action-record" or "session-summary"."""
    return load_schema(name)
