"""JSON that the API server stores but that Python cannot parse."""

import json

import pytest

from tandem.kube.nesting import shallow

TRICKY = 'a "quoted" {[ \\'


@pytest.mark.parametrize("levels", [200, 600, 9000])
def test_only_what_is_too_deep_is_cut(levels):
    deep = '{"a":[' * levels + json.dumps(TRICKY) + "]}" * levels
    raw = f'{{"before":{json.dumps(TRICKY)},"deep":{deep},"after":[{{"b":1}}]}}'
    body = json.loads(shallow(raw.encode()))
    assert (body["before"], body["after"]) == (TRICKY, [{"b": 1}])
    assert json.dumps(body["deep"], separators=(",", ":")) == '{"a":[' * 49 + '{"a":{}}' + "]}" * 49


@pytest.mark.parametrize("raw", [b'{"a":[1]}', b"", b"<html>{", b"[" * 5000])
def test_anything_else_is_left_alone(raw):
    assert shallow(raw) == raw
