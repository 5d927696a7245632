import gzip
import json
from functools import reduce
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tandem.api.problems import Problem, Refusal
from tandem.cli import documents, reader
from tandem.cli.errors import InputError

HEAD = "apiVersion: serving.tandem.dev/v1alpha1\nkind: InferenceDeployment\n"
GOOD = f"""{HEAD}metadata:
  name: qwen
  annotations: {{owner: Zoë}}
spec:
  model: {{name: Qwen/Qwen3-32B}}
  decode:
    replicas: 2
"""
BODY = yaml.safe_load(GOOD)
OTHER = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: other}\ndata: {a: x, a: y}\n"
SERVED = BODY | {
    "metadata": BODY["metadata"]
    | {"creationTimestamp": "2026-01-01T00:00:00Z", "managedFields": [{"fieldsV1": {".": {}}}], "resourceVersion": "7"},
    "status": {"observedGeneration": -1, "fromANewerOperator": True},
}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content):
        Path("m.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return reader.read_one("m.yaml")

    return read


@pytest.fixture
def refusal(read):
    def refusal(content):
        with pytest.raises(InputError) as raised:
            read(content)
        return raised.value.message

    return refusal


def with_spec(lines):
    return f"{HEAD}metadata: {{name: q}}\nspec:\n  model: {{name: a/b}}\n  decode: {{}}\n  {lines}\n"


SAVED = {
    "plain": GOOD,
    "among other kinds and empty documents": f"---\n# note\n---\n{OTHER}---\n{GOOD}...\n---\n",
    "in a List": yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [yaml.safe_load(OTHER), BODY]}),
    "from kubectl get": yaml.safe_dump(SERVED),
    "JSON with tabs": json.dumps(BODY, indent="\t"),
    "JSON array": json.dumps([BODY]),
    "JSON stream": json.dumps(yaml.safe_load(OTHER)) + "\n" + json.dumps(BODY),
    "JSON documents": json.dumps(yaml.safe_load(OTHER)) + "\n---\n" + json.dumps(BODY),
    "flow style": yaml.safe_dump(BODY, default_flow_style=True),
    "BOM and CRLF": GOOD.replace("\n", "\r\n").encode("utf-8-sig"),
    "joined files with a BOM each": f"\ufeff{OTHER}\ufeff---\n{GOOD}",
    "PowerShell's UTF-16": GOOD.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 with no BOM": GOOD.encode("utf-16-be"),
    "whole float": GOOD.replace("replicas: 2", "replicas: 2.0"),
    "null for a default": GOOD + "  engine: null\n  slo:\n",
    "merge key": GOOD.replace("replicas: 2", "<<: {replicas: 1}\n    replicas: 2"),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_manifest_reads_the_same_however_it_was_saved(read, content):
    deployment = read(content).deployment
    assert (deployment.metadata.name, deployment.metadata.annotations) == ("qwen", {"owner": "Zoë"})
    assert deployment.spec.model_dump(exclude_defaults=True) == {
        "model": {"name": "Qwen/Qwen3-32B"},
        "decode": {"replicas": 2},
    }


def test_dates_and_none_stay_text(read):
    spec = read(GOOD.replace("32B}", "32B, revision: 2025-01-31}") + "  scheduling: {gang: None}\n").deployment.spec
    assert (spec.model.revision, spec.scheduling.gang) == ("2025-01-31", "None")


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ("prefil: {}", "spec.prefil: unknown field; did you mean prefill?"),
        ("kv_cache: {}", "did you mean kvCache?"),
        ("prefill: {autoscaling: {max: 1, maxreplicas: 2}}", "did you mean maxReplicas?"),
        ("prefill: {parallelism: {tensorParallelSize: 2}}", "did you mean tensor?"),
        ("prefill: {tensor: 2}", "it belongs at spec.prefill.parallelism.tensor"),
        ("prefill: {gpu: {budget: 2}}", "spec.prefill.gpu.budget: unknown field here; it belongs at spec.gpu.budget"),
        ("gpu: {count: 2}", "follow from its parallelism"),
        ("gpu: {memory: 80Gi}", "follows from gpu.type"),
        ("engine: {version: v1}", "part of spec.engine.image"),
        ("prefill: {resources: {}}", "on the container named main"),
        ("prefill: {nodeSelector: {}}", "under podTemplate.spec"),
        ("slo: {count: 1}", "the fields here are ttft, itl"),
        ("ttft: 2s", "it belongs at spec.slo.ttft"),
        ("slo: {zzz: 1}", "the fields here are ttft, itl"),
        (
            "router: {gateway: {parentRefs: [{name: a, prot: 1}]}}",
            "parentRefs[0].prot: unknown field; did you mean port",
        ),
        ("router: {mode: round-robin}", "did you mean RoundRobin?"),
        ("router: {replicas: '2'}", 'not the text "2"; remove the quotes'),
        ("router: {replicas: 1.5}", "must be a whole number, not 1.5"),
        ("router: {replicas: 257}", "must be at most 256, not 257"),
        ("router: {replicas: '${N}'}", "render the template first"),
        ("router: {replicas: None}", "YAML reads None as text"),
        ("router: {service: {annotations: {a.io/b: on}}}", '["a.io/b"]: must be text, but YAML reads it as true'),
        ("prefill: {replicas: 0}", "set spec.suspend: true"),
        ("prefill: {replicas: 1, autoscaling: {maxReplicas: 2}}", "spec.prefill.replicas: set replicas or autoscaling"),
        ("engine: vllm", "must be a mapping such as {name: ...}"),
        ("engine: {extraArgs: [--seed, 1]}", "extraArgs[1]: must be text, but YAML reads it as 1; put it in quotes"),
        ("engine: {extraArgs: --fast}", "must be a list"),
        ("engine: {image: a b}", "an image reference, with no spaces"),
        ("workers: {podTemplate: []}", "must be a mapping"),
        ("workers: {podTemplate: {x: .inf}}", "is not a finite number"),
        ("suspend: 'true'", "must be true or false, with no quotes"),
        ("drainTimeout: 30", "must be a duration with a unit"),
        ("kvCache: {offload: {cpuMemory: 2GB}}", "must be a size such as"),
        ("kvCache: {offload: {}}", "spec.kvCache.offload.cpuMemory: is required"),
        ("decode: {}", "spec.decode: is given twice, first on line 6"),
    ],
)
def test_a_mistake_is_told_with_file_line_field_and_remedy(refusal, lines, said):
    message = refusal(with_spec(lines))
    assert "m.yaml:7: spec." in message
    assert said in message


UNREADABLE = {
    "empty": ("# nothing\n", "no InferenceDeployment found: it is empty"),
    "other kinds": (OTHER, 'it holds only "ConfigMap"'),
    "prose": ("hello", "content with no `kind`"),
    "version": (GOOD.replace("v1alpha1", "v1"), "m.yaml:1: apiVersion: must be serving.tandem.dev/v1alpha1"),
    "kind": (GOOD.replace("Deployment", "Deploymnet"), "m.yaml:2: kind: must be InferenceDeployment"),
    "no separator": (GOOD + OTHER, "put --- between two documents"),
    "twice": (f"{GOOD}---\n{GOOD}", "m.yaml:14: metadata.name: default/qwen is defined twice"),
    "several": (f"{GOOD}---\n{GOOD.replace('qwen', 'b')}", "holds 2 InferenceDeployments (qwen, b)"),
    "under-indented": (GOOD + "prefill: {}\n", "it belongs at spec.prefill"),
    "metadata": (GOOD.replace("annotations", "lables"), "metadata.lables: unknown field; did you mean labels?"),
    "name": (GOOD.replace("qwen", "Qwen"), "must be lower-case letters"),
    "bare decode": (GOOD.replace("    replicas: 2\n", ""), "write `decode: {}`"),
    "tab": (GOOD.replace("    replicas", "\treplicas"), "indent with spaces, not tabs"),
    "no-break space": (GOOD.replace("apiVersion: ", "apiVersion:\xa0"), "no-break spaces"),
    "template": (GOOD.replace(": 2", ": {{ .Values.n }}"), "m.yaml:9: a key must be text; if this is a template"),
    "open quote": (GOOD.replace("qwen", '"qwen'), "from line 4"),
    "control character": (GOOD.replace("qwen", "\x1b[1mqwen"), "m.yaml:4: has the control character U+001B"),
    "JSON syntax": ('{"kind": "x"\n "a": 1}', "m.yaml:2: not valid JSON"),
    "JSON comment": ("// mine\n" + json.dumps(BODY, indent=2), "remove the comment"),
    "JSON key twice": (json.dumps(BODY).replace('"replicas"', '"replicas": 1, "replicas"'), "is given twice"),
    "Latin-1": (GOOD.encode("latin-1"), "m.yaml:5: not valid UTF-8"),
    "compressed": (gzip.compress(GOOD.encode()), "not a text file"),
    "too large": (b"#" * (reader.MAX_BYTES + 1), "limit of 4 MiB"),
    "deep YAML": ("a: " + "[" * 1_000_000, "more than 64 levels deep"),
    "deep JSON": ("[" * 1_000_000, "more than 64 levels deep"),
    "alias loop": ("a: &a [*a]", "no finished anchor &a"),
    "aliases": (
        "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20)),
        "more than 250,000 values",
    ),
}


@pytest.mark.parametrize(("content", "said"), UNREADABLE.values(), ids=UNREADABLE)
def test_a_file_that_cannot_be_used_says_why(refusal, content, said):
    assert said in refusal(content)


def test_a_misspelt_required_field_is_one_problem(refusal):
    assert refusal(GOOD.replace("decode", "decdoe")) == "m.yaml:8: spec.decdoe: unknown field; did you mean decode?"


def test_many_problems_are_listed_in_file_order_and_cut_short(refusal):
    lines = refusal(GOOD + "".join(f"  x{n}: 1\n" for n in range(25))).splitlines()
    assert (lines[0], lines[-1]) == ("25 problems", "  and 5 more")
    assert [line.split(":")[1] for line in lines[1:-1]] == [str(n) for n in range(10, 30)]


def test_a_refusal_is_blamed_on_the_nearest_written_field(read):
    manifest = read(f"{OTHER}---\n{GOOD}")
    with pytest.raises(InputError) as raised, reader.blame(manifest):
        raise Refusal([Problem("spec.decode.parallelism.tensor", "too small")])
    assert raised.value.message == "m.yaml:13: spec.decode.parallelism.tensor: too small"


@pytest.mark.parametrize(("name", "said"), [("gone.yaml", "no such file"), (".", "is a folder")])
def test_a_wrong_path_is_named(tmp_path, name, said):
    with pytest.raises(InputError, match=said):
        reader.read_manifests(str(tmp_path / name))


PIECES = st.sampled_from([*"{}[]:,-?|>&*!#'\"\n\t ", "&a ", "*a", "<<: ", "!!int ", "1e999", "null", "\n---\n", "0x"])


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.sampled_from([GOOD, json.dumps(BODY)]), st.integers(0, len(GOOD)), st.lists(PIECES, max_size=5))
def test_a_slip_of_the_hand_is_read_or_refused(tmp_path_factory, text, at, pieces):
    file = tmp_path_factory.getbasetemp() / "slip.yaml"
    file.write_text(text[:at] + "".join(pieces) + text[at:], encoding="utf-8")
    try:
        assert reader.read_manifests(str(file))[0].deployment.spec.model.name
    except InputError as error:
        assert str(file) in error.message


def test_an_alias_is_a_copy():
    value = documents.parse("a: &x {n: [1]}\nb: *x")[0].value
    assert value["a"] == value["b"]
    assert value["a"] is not value["b"]


@pytest.mark.parametrize(
    ("path", "said"),
    [
        ("model.source.images", "did you mean image"),
        ("model.source.type", "unknown field; the fields here are persistentVolumeClaim"),
        ("router.service.image", "it belongs at spec.router.image"),
        ("model.image", "it belongs at spec.model.source.image"),
        ("decode.autoscaling.ttft", "it belongs at spec.slo.ttft"),
        ("model.source.gpu", "it belongs at spec.gpu"),
    ],
)
def test_a_common_name_is_not_sent_to_an_unrelated_section(read, path, said):
    body = yaml.safe_load(GOOD)
    *parents, name = path.split(".")
    reduce(lambda part, key: part.setdefault(key, {}), parents, body["spec"])[name] = "x"
    with pytest.raises(InputError) as raised:
        read(yaml.safe_dump(body))
    assert said in raised.value.message
