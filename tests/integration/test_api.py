"""The CRD on a real API server, and the CLI's agreement with it."""

import json
from pathlib import Path

import pytest
import yaml

from tandem.api import crd, keys
from tandem.cli.documents import parse
from tandem.cli.errors import InputError
from tandem.cli.reader import read_manifests, read_one
from tandem.sandbox.api import ApiError

EXAMPLES = Path(__file__).parents[2] / "examples"
DRY_RUN = f"/apis/{keys.API_VERSION}/namespaces/default/{keys.PLURAL}?dryRun=All&fieldValidation=Strict"
CLAIM = "{persistentVolumeClaim: {claimName: w}}"


def scheduled(role="decode", **changes):
    schedule = {"start": "0 8 * * 1-5", "end": "0 18 * * 1-5", "minReplicas": 2} | changes
    return f"{role}: {{autoscaling: {{maxReplicas: 2, schedules: [{json.dumps(schedule)}]}}}}"


# Each changes the smallest manifest's spec, and is followed by the field that a refusal must name.
BROKEN_RULES = [
    *(
        (scheduled(role, **wrong), f"{role}.autoscaling.schedules{field}")
        for role in ("encode", "prefill", "decode")
        for wrong, field in (
            ({"start": "8:00"}, "[0].start"),
            ({"end": "0 24 * * *"}, "[0].end"),
            ({"end": "0 8 * * 1-5"}, "[0].end"),
            ({"timeZone": "+02:00"}, "[0]"),
            ({"minReplicas": 3}, ""),
        )
    ),
    *(
        (scheduled(timeZone=zone), "decode.autoscaling.schedules[0]")
        for zone in ("Local", "Europe/Pariss", "Europe", "")
    ),
    ("decode: {replicas: 1, autoscaling: {maxReplicas: 2}}", "decode.replicas"),
    ("prefill: {replicas: 1, autoscaling: {maxReplicas: 2}}", "prefill.replicas"),
    ("decode: {autoscaling: {minReplicas: 3, maxReplicas: 2}}", "decode.autoscaling.minReplicas"),
    ("prefill: {autoscaling: {minReplicas: 3, maxReplicas: 2}}", "prefill.autoscaling.minReplicas"),
    ("decode: {autoscaling: {mode: External, maxReplicas: 2, targetQueueDepth: 1}}", "decode.autoscaling.mode"),
    *(
        (f"prefill: {{autoscaling: {{mode: External, maxReplicas: 2, {target}: 50}}}}", "prefill.autoscaling.mode")
        for target in ("targetGPUUtilizationPercentage", "targetKVCacheUtilizationPercentage")
    ),
    ("prefill: {autoscaling: {minReplicas: 0, maxReplicas: 2}}", "prefill"),
    ("prefill: {}, decode: {autoscaling: {minReplicas: 0, maxReplicas: 2}}", "prefill"),
    *(
        (f"router: {{mode: Random, {field}}}", "router.mode")
        for field in ("cacheCredit: 0", "queue: {limit: 1}", "queue: {order: ShortestFirst}")
    ),
    ("encode: {autoscaling: {minReplicas: 0, maxReplicas: 2}}", "encode"),
    ("encode: {}, decode: {autoscaling: {minReplicas: 0, maxReplicas: 2}}", "encode"),
    ("encode: {}, model: {name: m, multimodal: false}", "encode"),
    ("encode: {replicas: 1, autoscaling: {maxReplicas: 2}}", "encode.replicas"),
    ("encode: {autoscaling: {minReplicas: 3, maxReplicas: 2}}", "encode.autoscaling.minReplicas"),
    ("encode: {autoscaling: {mode: External, maxReplicas: 2, targetQueueDepth: 1}}", "encode.autoscaling.mode"),
    ("idleTimeout: 0s", "idleTimeout"),
    ("gpu: {resourceName: a/b, deviceClassName: c}", "gpu.deviceClassName"),
    *(
        (f"{role}: {{gpu: {{resourceName: a/b, deviceClassName: c}}}}", f"{role}.gpu.deviceClassName")
        for role in ("encode", "prefill", "decode")
    ),
    ("slo: {ttft: 0ms}", "slo.ttft"),
    ("slo: {itl: 0.0s}", "slo.itl"),
    ("rollout: {progressDeadline: 0h0m}", "rollout.progressDeadline"),
    (f"model: {{name: a, cache: {{claimName: c}}, source: {CLAIM}}}", "model.cache"),
    ("model: {name: /weights, cache: {claimName: c}}", "model.cache"),
    ("model: {name: a, cache: {claimName: c}, source: {image: {reference: w}}}", "model.cache"),
    (f"model: {{name: 's3://b/m', source: {CLAIM}}}", "model.source"),
    ("model: {name: 'gs://b/m', revision: v2}", "model.revision"),
    *(
        (f"model: {{name: a, {prefix}source: {{image: {{reference: w{wrong}}}{suffix}}}", f"model.{at}source.{field}")
        for prefix, suffix, at in (
            ("", "", ""),
            ("speculative: {method: draft, draftModel: {name: b, ", "}}", "speculative.draftModel."),
        )
        for wrong, field in ((", subPath: ..}", "image.subPath"), ("}, persistentVolumeClaim: {claimName: w}", "image"))
    ),
    ("model: {name: a, adapters: [{name: a, repository: r}]}", "model.adapters"),
    ("model: {name: a, servedName: s, adapters: [{name: s, repository: r}]}", "model.adapters"),
    ("model: {name: a, adapters: [{name: b, repository: r}, {name: b, repository: s}]}", "model.adapters"),
    ("model: {name: a, adapters: [{name: b}]}", "model.adapters[0].repository"),
    (
        "model: {name: a, adapters: [{name: b, source: {persistentVolumeClaim: {claimName: w, subPath: ..}}}]}",
        "model.adapters[0].source.persistentVolumeClaim.subPath",
    ),
    ("model: {name: a, adapterSettings: {}}", "model.adapterSettings"),
    ("model: {name: a, speculative: {method: eagle3}}", "model.speculative.draftModel"),
    ("model: {name: a, speculative: {method: ngram, draftModel: {name: b}}}", "model.speculative.draftModel"),
    *(
        (
            f"model: {{name: a, source: {{persistentVolumeClaim: {{claimName: w, subPath: {path}}}}}}}",
            "model.source.persistentVolumeClaim.subPath",
        )
        for path in ("/abs", "a/../b")
    ),
    (
        "model: {name: a, speculative: {method: draft, draftModel: {name: b, source: "
        "{persistentVolumeClaim: {claimName: w, subPath: ..}}}}}",
        "model.speculative.draftModel.source.persistentVolumeClaim.subPath",
    ),
]
BROKEN_SCHEMA = [
    ("decode: null", "decode"),
    ("model: {}", "model.name"),
    ("prefil: {}", "prefil"),
    ("decode: {tensor: 2}", "decode.tensor"),
    *((f"model: {{name: {name}}}", "model.name") for name in ("''", "a/b/c", "'a b'", "-x", "../x", '"a\\n"', "7")),
    ("model: {name: a, revision: -x}", "model.revision"),
    ("model: {name: a, revision: 1234567}", "model.revision"),
    *((f"model: {{name: a, servedName: {name}}}", "model.servedName") for name in ("--x", "'a,b'", "'a b'", '"a\\_b"')),
    ("model: {name: a, tokenSecretRef: {name: HF}}", "model.tokenSecretRef.name"),
    ("model: {name: a, maxContextLength: 15}", "model.maxContextLength"),
    ("model: {name: a, speculative: {method: ngram, tokens: 33}}", "model.speculative.tokens"),
    *((f"decode: {{replicas: {count}}}", "decode.replicas") for count in (0, -1, 4097, 1.5, "'2'", "true")),
    ("decode: {autoscaling: {}}", "decode.autoscaling.maxReplicas"),
    ("decode: {autoscaling: {maxReplicas: 0}}", "decode.autoscaling.maxReplicas"),
    (
        "decode: {autoscaling: {maxReplicas: 1, targetGPUUtilizationPercentage: 101}}",
        "decode.autoscaling.targetGPUUtilizationPercentage",
    ),
    ("decode: {parallelism: {tensor: 0}}", "decode.parallelism.tensor"),
    ("decode: {parallelism: {expert: 1025}}", "decode.parallelism.expert"),
    ("decode: {gpu: {budget: 1}}", "decode.gpu.budget"),
    ("decode: {podTemplate: []}", "decode.podTemplate"),
    ("engine: {name: VLLM}", "engine.name"),
    ("engine: {image: 'a b'}", "engine.image"),
    ('engine: {image: "a\\_b"}', "engine.image"),
    ("engine: {extraArgs: [1]}", "engine.extraArgs[0]"),
    ("engine: {extraArgs: [null]}", "engine.extraArgs[0]"),
    (f"engine: {{extraArgs: [{'a, ' * 257}]}}", "engine.extraArgs"),
    ("gpu: {budget: 0}", "gpu.budget"),
    ("gpu: {perNode: 129}", "gpu.perNode"),
    ("gpu: {resourceName: a/b/c}", "gpu.resourceName"),
    ("router: {mode: kv}", "router.mode"),
    ("router: {replicas: 0}", "router.replicas"),
    ("router: {queue: {limit: 0}}", "router.queue.limit"),
    ("router: {cacheCredit: -0.5}", "router.cacheCredit"),
    ("router: {service: {annotations: {a: true}}}", "router.service.annotations.a"),
    ("router: {gateway: {hostnames: [A.example]}}", "router.gateway.hostnames[0]"),
    ("router: {gateway: {parentRefs: [{name: g, port: 65536}]}}", "router.gateway.parentRefs[0].port"),
    *(
        (f"kvCache: {{offload: {{cpuMemory: {size}}}}}", "kvCache.offload.cpuMemory")
        for size in ("2GB", -1, 1.5, 10**15)
    ),
    ("kvTransfer: {resources: {rdma: 0}}", "kvTransfer.resources.rdma"),
    ("kvTransfer: {devices: ['a,b']}", "kvTransfer.devices[0]"),
    (f"scheduling: {{queueName: {'a' * 64}}}", "scheduling.queueName"),
    *((f"drainTimeout: {duration}", "drainTimeout") for duration in (30, "'30'", "1d", "-5s", "''")),
    ("drainTimeout: 999999h999999h999999h", "drainTimeout"),
    ("suspend: 'true'", "suspend"),
]
VALID = [
    "",
    scheduled(start="*/15 08-17/2 L JAN,jul mon#2", timeZone="Australia/Lord_Howe"),
    scheduled(timeZone="Etc/GMT+5"),
    "prefill: {}, engine: null, slo: {ttft: null}",
    "model: {name: /models/my model, servedName: ''}",
    "model: {name: a, servedName: 通义/qwen:1, revision: refs/pr/1}",
    "model: {name: a, adapters: [], adapterSettings: {maxRank: 8}}",
    "model: {name: a, servedName: s, adapters: [{name: a, repository: 's3://b/a'}]}",
    "model: {name: a, source: {}, cache: {claimName: c}}",
    f"model: {{name: 's3://b/team/qwen-3.5/', revision: {'a' * 40}, cache: {{claimName: c}}}}",
    "model: {name: 'gs://b', credentialsSecretRef: {name: s}}",
    "model: {name: a, source: {persistentVolumeClaim: {claimName: w, subPath: a..b/..c}}}",
    "model: {name: a, speculative: {method: draft, tokens: 32, draftModel: {name: b}}}",
    *(f"model: {{name: a, speculative: {{method: {method}}}}}" for method in ("mtp", "ngram")),
    "model: {name: a, speculative: {method: eagle3, draftModel: {name: b}}}",
    "model: {name: a, speculative: {method: mtp, pool: decode, draftModel: {name: b}}}",
    "model: {name: a, speculative: {method: dspark}, yarn: {factor: 4, originalContextLength: 32768}}",
    "gpu: {resourceName: a/b}, decode: {gpu: {deviceClassName: c}, parallelism: {allToAll: DeepEP}}",
    "router: {mode: Random, queue: {order: Arrival}}",
    "router: {cacheCredit: 4, queue: {limit: 1, order: ShortestFirst}}",
    "decode: {replicas: 4096, parallelism: {tensor: 1024}}",
    "decode: {autoscaling: {minReplicas: 0, maxReplicas: 1}}",
    "decode: &p {autoscaling: {minReplicas: 0, maxReplicas: 1}}, prefill: *p",
    "decode: &p {autoscaling: {minReplicas: 0, maxReplicas: 1}}, encode: *p, model: {name: m, multimodal: true}",
    "decode: {autoscaling: {mode: External, minReplicas: 2, maxReplicas: 2}}, prefill: {replicas: 1}",
    "decode: {podTemplate: {spec: {anything: [1, {at: all}]}}}",
    "kvCache: {offload: {cpuMemory: 1073741824}}",
    "kvCache: {offload: {cpuMemory: 1.5Ti}}",
    "kvTransfer: {resources: {}, topologyKey: '', devices: ['mlx5_0:1']}",
    "kvTransfer: {resources: {rdma/ib: null}}, router: {service: {annotations: {a: null}}}",
    "drainTimeout: 0s, idleTimeout: 1h30m, slo: {itl: 0.5ms, ttft: 99999h99999h99999h99999h}",
    "router: {migrationLimit: 0, gateway: {hostnames: ['*.example.com'], parentRefs: [{name: g}]}}",
    "networkPolicy: {}",
    "networkPolicy: {from: [{podSelector: {}}]}",
]


def resource(change="", name="a"):
    spec = {"model": {"name": "org/model"}, "decode": {}} | yaml.safe_load(f"{{{change}}}")
    return {"apiVersion": keys.API_VERSION, "kind": keys.KIND, "metadata": {"name": name}, "spec": spec}


@pytest.fixture
def verdicts(sandbox, tmp_path):
    """What the API server and the CLI hold against a resource; empty where they accept it."""

    def verdicts(body):
        server = cli = ""
        try:
            sandbox.api.request("POST", DRY_RUN, body)
        except ApiError as error:
            server = error.message
        (tmp_path / "m.json").write_text(json.dumps(body))
        try:
            read_one(str(tmp_path / "m.json"))
        except InputError as error:
            cli = error.message
        return server, cli

    return verdicts


@pytest.mark.parametrize(("change", "field"), BROKEN_RULES + BROKEN_SCHEMA, ids=lambda text: text[:70])
def test_server_and_cli_refuse_an_invalid_spec_and_name_the_field(verdicts, change, field):
    server, cli = verdicts(resource(change))
    assert f"spec.{field}:" in server or f'unknown field "spec.{field}"' in server
    assert f"spec.{field}:" in cli


def rules(schema, path="spec"):
    for rule in schema.get("x-kubernetes-validations", ()):
        yield path + rule.get("fieldPath", ""), rule["message"]
    for name, inner in schema.get("properties", {}).items():
        yield from rules(inner, f"{path}.{name}")
    for key in ("items", "additionalProperties"):
        if key in schema:
            yield from rules(schema[key], f"{path}[0]")


def test_every_cel_rule_is_broken_by_some_case_in_the_same_words(verdicts):
    said = [verdicts(resource(change)) for change, _ in BROKEN_RULES]
    spec = crd.inference_deployment()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    untested = [
        (field, message)
        for field, message in rules(spec)
        if not any(all(f"{field}:" in text and message in text for text in both) for both in said)
    ]
    assert list(rules(spec))
    assert not untested


@pytest.mark.parametrize("change", VALID, ids=lambda text: text[:70])
def test_server_and_cli_accept_an_edge_case(verdicts, change):
    assert verdicts(resource(change)) == ("", "")


@pytest.mark.parametrize(("name", "valid"), [("7b.v1", True), ("a" * 63, True), ("a" * 64, False), ("a_b", False)])
def test_server_and_cli_agree_on_names(verdicts, name, valid):
    assert [not said if valid else "metadata.name" in said for said in verdicts(resource(name=name))] == [True, True]


def test_the_cli_reads_yaml_as_kubectl_does(sandbox):
    scalars = """y Y n yes No ON off True tRUE None null ~ 2.0 2.5 1e3 1E+3 1.e2 .5 +1 -0 010 08 0o17 0x1F 0b11 1_000
        1:30 2025-01-31 2025-01-31T10:00:00Z 1234e56789 12e45 1.2.3 = 0x '1' "no" """
    text = yaml.safe_dump(resource()) + "  workers:\n    podTemplate:\n      values:\n"
    text += "".join(f"      - {scalar}\n" for scalar in (*scalars.split(), "!!str 5", "!!int '5'", "|\n        12"))
    text += "      keys: {1: a, on: b, 1.5: c}\n      base: &base {a: 1, b: 1}\n"
    text += "      merged: {a: 2, <<: [*base, {b: 3, c: 3}], c: 4}\n"
    theirs = sandbox.kubectl("create", "--dry-run=client", "--validate=false", "-o", "json", "-f", "-", stdin=text)
    assert json.dumps(parse(text)[0].value["spec"], sort_keys=True) == json.dumps(
        json.loads(theirs.stdout)["spec"], sort_keys=True
    )


def test_the_crds_are_small_and_apply_client_side_twice(sandbox):
    assert all(len(json.dumps(each)) < 100_000 for each in crd.definitions())
    text = yaml.safe_dump_all(crd.definitions())
    sandbox.kubectl("apply", "-f", "-", stdin=text)
    again = sandbox.kubectl("apply", "-f", "-", stdin=text).stdout
    assert [line.split()[-1] for line in again.splitlines()] == ["unchanged"] * len(crd.definitions())


def undescribed(schema, path):
    for name, inner in schema.get("properties", {}).items():
        yield from () if inner.get("description") else [f"{path}.{name}"]
        yield from undescribed(inner.get("items") or inner.get("additionalProperties") or inner, f"{path}.{name}")


def test_kubectl_explains_every_field(sandbox):
    schema = crd.inference_deployment()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
    assert [*undescribed(schema["spec"], "spec"), *undescribed(schema["status"], "status")] == []
    assert "GPUs that share each layer" in sandbox.kubectl("explain", "idep.spec.decode.parallelism").stdout


def test_every_example_is_accepted(sandbox, tmp_path):
    files = [file for file in EXAMPLES.rglob("*.yaml") if "gitops" not in file.parts]
    for overlay in EXAMPLES.glob("gitops/kustomize/*/"):
        files.append(tmp_path / f"{overlay.name}.yaml")
        files[-1].write_text(sandbox.kubectl("kustomize", str(overlay)).stdout)
    bodies = [manifest.body for file in files for manifest in read_manifests(str(file))]
    assert len(bodies) > 3
    for body in bodies:
        body["metadata"].pop("namespace", None)
        assert sandbox.api.request("POST", DRY_RUN, body)["spec"] == body["spec"]


@pytest.mark.parametrize("side", ["--server-side=false", "--server-side"])
def test_applying_again_changes_nothing(ns, side):
    body = resource("paused: true, engine: {name: mocker}, prefill: {autoscaling: {maxReplicas: 4}}")
    text = yaml.safe_dump(body)
    ns.kubectl("apply", side, "-f", "-", stdin=text)
    before = ns.wait_for("a", "Ready", "False")
    ns.kubectl("apply", side, "-f", "-", stdin=text)
    after = ns.get("idep", "a")
    assert (after["spec"], after["metadata"]["generation"]) == (body["spec"], 1)
    assert after["metadata"]["resourceVersion"] == before["metadata"]["resourceVersion"]
    saved = ns.kubectl("get", "idep", "-o", "yaml", "--show-managed-fields").stdout
    assert [document.value["items"][0]["spec"] for document in parse(saved)] == [body["spec"]]
