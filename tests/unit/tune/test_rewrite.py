import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tandem.api.revision import Layout
from tandem.cli.documents import parse
from tandem.cli.output import as_yaml
from tandem.cli.reader import read_one
from tandem.cli.rewrite import with_spec
from tandem.tune.candidate import Candidate, Setting

HEAD = "apiVersion: serving.tandem.dev/v1alpha1\nkind: InferenceDeployment\nmetadata: {name: qwen}\n"
ORDER = Setting("queue-order", "router.queue.order", "ShortestFirst")
BOTH = Candidate({"prefill": Layout(), "decode": Layout(tensor=4)}, {"prefill": 3, "decode": 1}).plus(ORDER)
AUTOSCALED = Candidate(BOTH.layouts, BOTH.replicas, autoscaled={"prefill": (2, 5), "decode": (1, 2)})
AGGREGATED = Candidate({"decode": Layout(tensor=2)}, {"decode": 2})
SPECS = (
    "spec:\n  model: {name: m}\n  prefill: &pool\n    replicas: 2\n    extraArgs: ['--seed', '1']\n  decode: *pool\n",
    "spec:\n  model: {name: m}\n  prefill: &pool {replicas: 2, parallelism: {tensor: 2}}\n  decode:\n    <<: *pool\n",
    "spec:\n    model:\n        name: m\n    router:\n    prefill: {}\n    decode: {}",
    "spec: {model: {name: m}, decode: {replicas: 1,}, router: ~, prefill: {replicas: 1}}\n",
    "spec:\n  model: {name: m}\n  prefill:\n    replicas: 1\n"
    "  decode:\n    extraArgs:\n    - --x\n    - |\n      a\n\n...\n",
    "spec:\n  model: {name: m} # \u00e9\U0001f600\n  decode:\n    parallelism:\n      tensor: 8\n",
)


def rewritten(text, candidate):
    body = read_one("f", text).body
    spec = candidate.over(body["spec"], has_experts=False)
    tuned = with_spec(text, body, spec)
    assert read_one("f", tuned).deployment.spec == read_one("f", json.dumps(body | {"spec": spec})).deployment.spec
    return tuned


def test_only_the_tuned_values_change():
    secret = "# Team search\nkind: Secret\nstringData:   {a: 'yes',   b: no}\n---\n"
    before = """spec:
  model: {name: "Qwen/Qwen3-32B"}   # the big one

  prefill: {autoscaling: {maxReplicas: 16}}
  decode:
    # agreed with finance
    autoscaling:
      maxReplicas: 16 # quota
  # the end
"""
    after = """spec:
  model: {name: "Qwen/Qwen3-32B"}   # the big one

  prefill: {autoscaling: {maxReplicas: 3, minReplicas: 3}, parallelism: {tensor: 1}}
  decode:
    # agreed with finance
    autoscaling:
      maxReplicas: 1 # quota
      minReplicas: 1
    parallelism:
      tensor: 4
  router:
    queue:
      order: ShortestFirst
  # the end
"""
    assert rewritten(secret + HEAD + before, BOTH) == secret + HEAD + after


@pytest.mark.parametrize("candidate", [BOTH, AUTOSCALED, AGGREGATED])
@pytest.mark.parametrize("spec", SPECS)
def test_any_style_of_yaml_keeps_its_comments_and_a_second_write_changes_nothing(spec, candidate):
    tuned = rewritten(f"# first\n{HEAD}{spec}", candidate)
    assert tuned.startswith(f"# first\n{HEAD}")
    assert rewritten(tuned, candidate) == tuned


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.sampled_from(SPECS), st.sampled_from([BOTH, AUTOSCALED, AGGREGATED]), st.data())
def test_a_list_is_edited_in_any_layout(spec, candidate, data):
    body = yaml.safe_load(HEAD + spec)
    style = {
        "default_flow_style": data.draw(st.sampled_from([None, True, False])),
        "indent": data.draw(st.integers(2, 6)),
        "width": data.draw(st.integers(20, 120)),
        "sort_keys": data.draw(st.booleans()),
    }
    rewritten(yaml.safe_dump({"kind": "List", "items": [{"kind": "ConfigMap"}, body]}, **style), candidate)


def test_json_stays_json():
    tuned = rewritten(json.dumps(yaml.safe_load(HEAD + SPECS[2]), indent="\t"), BOTH)
    assert json.loads(tuned)["spec"]["router"] == {"queue": {"order": "ShortestFirst"}}


@pytest.mark.parametrize("word", ["N", "y", "1e-3", "0o7"])
def test_text_that_kubectl_would_read_as_something_else_is_quoted(word):
    assert parse(as_yaml([{word: word}]))[0].value == {word: word}
    for prefill in ("", "  prefill: null\n"):
        rewritten(f"{HEAD}spec:\n  model: {{name: m}}\n{prefill}  decode: {{extraArgs: [--x, '{word}']}}\n", BOTH)


def test_a_tab_before_a_comment_stays():
    tuned = rewritten(f"{HEAD}spec:\n  model: {{name: m}}\n  decode:\n    replicas: 9\t# quota\n", AGGREGATED)
    assert "replicas: 2\t# quota\n" in tuned


def test_aliases_that_no_change_reaches_stay():
    other = "---\nkind: ConfigMap\na: &pool [1]\nb: *pool\n"
    spec = """spec:
  model: {name: m}
  engine: {extraArgs: &args [--x]}
  prefill: &pool
    replicas: 2
  decode:
    <<: *pool
    extraArgs: *args
"""
    for candidate in (BOTH, AUTOSCALED, AGGREGATED):
        tuned = rewritten(HEAD + spec + other, candidate)
        assert "    extraArgs: *args\n" in tuned
        assert tuned.endswith(other)


def test_a_comment_on_replicas_goes_to_autoscaling():
    tuned = rewritten(f"{HEAD}spec:\n  model: {{name: m}}\n  decode:\n    replicas: 2 # quota\n", AUTOSCALED)
    assert "    autoscaling: {minReplicas: 1, maxReplicas: 2} # quota\n" in tuned


@pytest.mark.parametrize("candidate", [AGGREGATED, AGGREGATED.plus(ORDER)])
@pytest.mark.parametrize(
    "pools",
    [
        "prefill: {},\n  # one, two\n  decode: {}",
        "decode: {}, # one, two\n  prefill: {}",
        "decode: {}, # one, two\n  prefill: {},",
    ],
)
def test_a_pool_that_leaves_a_flow_mapping_takes_no_other_comment(pools, candidate):
    assert "# one, two\n" in rewritten(f"{HEAD}spec: {{\n  model: {{name: m}},\n  {pools}\n}}\n", candidate)


@pytest.mark.parametrize("indent", [None, 4, "\t"])
def test_json_keeps_its_indentation_and_its_other_values(indent):
    other = json.dumps({"kind": "ConfigMap"}, indent=indent) + "\n"
    tuned = rewritten(other + json.dumps(yaml.safe_load(HEAD + SPECS[2]), indent=indent), BOTH)
    assert tuned == other + json.dumps(parse(tuned)[1].value, indent=indent) + "\n"
