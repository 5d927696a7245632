"""Finds where a JSON schema, or a CRD's, refuses or drops what an older one accepted."""

import re

from hypothesis import HealthCheck, Phase, find, settings
from hypothesis import strategies as st
from hypothesis.errors import NoSuchExample

_UPPER = ("maximum", "maxLength", "maxItems", "maxProperties")
_LOWER = ("minimum", "minLength", "minItems", "minProperties")
_PERMITS = ("x-kubernetes-preserve-unknown-fields", "x-kubernetes-int-or-string", "nullable")
_NESTED = ("properties", "items", "additionalProperties")
_RULES = "x-kubernetes-validations"
_PROSE = ("description", "title", "$schema", "definitions")
_UNDERSTOOD = {*_UPPER, *_LOWER, *_PERMITS, *_NESTED, *_PROSE, _RULES, "enum", "required", "pattern"}
_LOOSER = {
    "!(self.method in (has(self.draftModel) ? ['ngram', 'suffix'] : "
    "['eagle', 'eagle3', 'dflash', 'medusa', 'pard', 'uno', 'draft']))",
    # It concerns only names that the released pattern refuses.
    "!(self.name.matches('^(s3|gs)://') && has(self.revision)) || self.revision.matches('^(main|[0-9a-f]{40})$')",
}
"""Rules that replace a released one. test_api.py sends the API server all that the released one accepted."""
_SEARCH = settings(
    derandomize=True, database=None, max_examples=300, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
)


def inlined(schema, root=None):
    root = root or schema
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        return inlined(root["definitions"][schema["$ref"].rpartition("/")[2]], root)
    return {key: inlined(value, root) for key, value in schema.items()}


def tightenings(old, new, path=""):
    for said in _of_keywords(old, new):
        yield f"{path or '.'}: {said}"
    for name, schema in old.get("properties", {}).items():
        if name in new.get("properties", {}):
            yield from tightenings(schema, new["properties"][name], f"{path}.{name}")
        else:
            yield f"{path}.{name}: is gone"
    for key in ("items", "additionalProperties"):
        before, after = old.get(key, True), new.get(key, True)
        if before is not False and after is False:
            yield f"{path or '.'}: takes no {key}"
        elif before is not False and after is not True:
            yield from tightenings({} if before is True else before, after, f"{path}[]")


def _of_keywords(old, new):
    for key in (*_UPPER, *_LOWER):
        if key in new and (key not in old or (new[key] < old[key] if key in _UPPER else new[key] > old[key])):
            yield f"{key} was {old.get(key)}, is {new[key]}"
    for key in _PERMITS:
        if old.get(key) and not new.get(key):
            yield f"{key} is gone"
    if "enum" in new and (lost := [each for each in old.get("enum", ["other values"]) if each not in new["enum"]]):
        yield f"refuses {lost}"
    if required := set(new.get("required", ())) - set(old.get("required", ())):
        yield f"requires {sorted(required)}"
    if new.get("pattern") not in (None, old.get("pattern")):
        yield from _of_pattern(old.get("pattern", ""), new["pattern"])
    # CEL cannot be compared. A new rule passes if it asks about a field that no older manifest can have.
    added = _field_names(new) - _field_names(old)
    for rule in {each["rule"] for each in new.get(_RULES, ())} - {each["rule"] for each in old.get(_RULES, ())}:
        if not added & set(re.findall(r"\.(\w+)", rule)) and rule not in _LOOSER:
            yield f"has a new rule on old fields: {rule}"
    for key in sorted(new.keys() - _UNDERSTOOD):
        if new[key] != old.get(key):
            yield f"{key} was {old.get(key)}, is {new[key]}"


def _of_pattern(old, new):
    # As Go reads a pattern: its classes are ASCII, and its `$` allows no newline after it.
    texts = st.from_regex(re.compile(old, re.ASCII)).filter(lambda text: not text.endswith("\n"))
    try:
        refused = find(texts, lambda text: not re.search(new, text, re.ASCII), settings=_SEARCH)
    except NoSuchExample:
        return
    yield f"the pattern refuses {refused!r}"


def _field_names(schema):
    fields = schema.get("properties", {})
    inner = [*fields.values(), *(schema[key] for key in _NESTED[1:] if isinstance(schema.get(key), dict))]
    return set(fields).union(*map(_field_names, inner))
