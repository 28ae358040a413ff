"""The annotations in `meta["custom"]`, as plain data that is the same in every process."""

from collections.abc import Mapping
from typing import Any

from conformance.data.plain import json_value, stable_repr

Annotation = dict[str, str]
"""An annotation dict with each value as its `stable_repr`, so that 1, 1.0 and True differ."""

MODULE_LABEL = "audit_module"  # the key with which an audit annotates the first graph

# The keys that torch itself writes into meta["custom"]. docs/generated/fields.md lists them.
TORCH_KEYS = frozenset(
    {
        "_torchdynamo_disable",
        "_torchdynamo_disable_method",
        "_torchdynamo_disable_recursive",
        "call_id",
        "stream",
    }
)


def to_annotation(custom: Mapping[Any, object]) -> Annotation:
    """Turn a dict from `meta["custom"]` into text, key by key."""
    return {
        key if isinstance(key, str) else f"<{stable_repr(key)}>": stable_repr(value)
        for key, value in custom.items()
    }


def split_annotation(custom: Any) -> tuple[Annotation, Annotation]:
    """Split `meta["custom"]` into the user's keys and torch's."""
    if not custom:
        return {}, {}
    whole = to_annotation(custom if isinstance(custom, dict) else {"<not a dict>": custom})
    return (
        {key: value for key, value in whole.items() if key not in TORCH_KEYS},
        {key: value for key, value in whole.items() if key in TORCH_KEYS},
    )


def annotation_text(annotation: Annotation) -> str:
    return "{" + ", ".join(f"{key}: {value}" for key, value in sorted(annotation.items())) + "}"


def annotation_json(annotation: Annotation) -> dict[str, object]:
    return {key: json_value(text) for key, text in sorted(annotation.items())}


def faulty_keys(expected: object, actual: object) -> set[str]:
    """Return the keys in which a fault's two annotations differ; none for any other fault."""
    if not (isinstance(expected, dict) and isinstance(actual, dict)):
        return set()
    differing = {key for key in expected.keys() & actual.keys() if expected[key] != actual[key]}
    return differing | (expected.keys() ^ actual.keys())


def users_faulty_keys(expected: object, actual: object) -> set[str]:
    """Return the faulty keys that the user's code wrote, and not the audit."""
    return faulty_keys(expected, actual) - {MODULE_LABEL}
