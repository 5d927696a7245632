"""`tandem import`: what it makes of each format, and that it loses nothing, leaks nothing and runs nothing."""

import base64
import copy
import json
import re
from pathlib import Path

import pytest
import yaml

from tests.importing import SAMPLES, imported, spec_of, tandem

QWEN = "Qwen/Qwen3-8B"
PLAIN = {"model": {"name": QWEN, "maxContextLength": 4096}, "decode": {"parallelism": {"tensor": 2}}}
FLAGS = "--tensor-parallel-size 2 --max-model-len 4096"


def pod(container, *others, **spec):
    containers = [{"name": "server", "image": "vllm/vllm-openai:v0.11.0"} | container]
    body = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "m"}, "spec": {"containers": containers, **spec}}
    return yaml.safe_dump_all([body, *others])


def config_map(**data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "files"}, "data": data}


def with_files(container, **data):
    mounts = {"volumeMounts": [{"name": "files", "mountPath": "/files"}]}
    return pod(container | mounts, config_map(**data), volumes=[{"name": "files", "configMap": {"name": "files"}}])


def reasons(text, *options):
    return {f"{each['source']}: {each['value']}": each["reason"] for each in imported(text, *options)["dropped"]}


def reason(text, about):
    [found] = {why for what, why in reasons(text).items() if about in what}
    return found


def at(value, path):
    for key in path.split("."):
        value = value.get(key) if value else None
    return value


@pytest.mark.parametrize("sample", SAMPLES)
def test_plan_accepts_what_is_printed(sample):
    result = tandem(SAMPLES[sample], "import")
    assert result.exit_code == 0 and "dropped: " in result.stderr
    assert tandem(result.stdout, "plan").exit_code == 0
    assert tandem(SAMPLES[sample].replace("\n", "\r\n"), "import").output == result.output


EXPECTED = {
    "deployment.yaml": {
        "model": {
            "name": "Qwen/Qwen3-32B",
            "cache": {"claimName": "hub-cache"},
            "maxContextLength": 32768,
            "toolCallParser": "hermes",
            "tokenSecretRef": {"name": "hub", "key": "read"},
        },
        "engine.extraArgs": ["--gpu-memory-utilization=0.92", "--custom-jinja-template=/templates/chat.jinja"],
        "gpu": {"type": "h100"},
        "decode": {"autoscaling": {"minReplicas": 2, "maxReplicas": 5}, "parallelism": {"tensor": 2}},
        "workers.podTemplate.metadata": {"labels": {"team": "search"}},
        "workers.podTemplate.spec.volumes": [{"name": "templates", "configMap": {"name": "templates"}}],
        "scheduling": {"priorityClassName": "serving"},
    },
    "docker.md": {
        "model.toolCallParser": "qwen25",
        "model.reasoningParser": "deepseek_r1",
        "model.tokenSecretRef": {"name": "hf-token"},
        "engine": {"name": "sglang", "extraArgs": ["--cuda-graph-max-bs-decode=64"]},
        "decode": {"replicas": 2, "parallelism": {"tensor": 1}},
    },
    "dynamo-v1alpha1.yaml": {
        "engine": {"name": "trtllm"},
        "model.cache": {"claimName": "hub"},
        "model.tokenSecretRef": {"name": "hf-token-secret", "key": "HF_TOKEN"},
        "prefill.replicas": 2,
        "prefill.maxBatchTokens": 16384,
        "prefill.parallelism": {"tensor": 2, "data": 1, "expert": 1},
        "decode.parallelism": {"tensor": 1, "data": 4, "expert": 4},
        "router": {"replicas": 3, "extraArgs": ["--router-temperature=0.5"]},
        "kvCache": {"dtype": "fp8"},
        "kvTransfer": {"resources": {"rdma/ib": 1}},
    },
    "dynamo-v1beta1.yaml": {
        "model.speculative": {"method": "mtp", "tokens": 2, "pool": "decode"},
        "engine": {"name": "sglang", "compileCache": {"claimName": "kernels"}},
        "prefill": {"parallelism": {"tensor": 8, "data": 1, "expert": 1}},
        "decode.parallelism": {"tensor": 1, "data": 16, "expert": 16},
        "decode.gpu": {"perNode": 4},
        "router": {"replicas": 1, "mode": "RoundRobin"},
    },
    "kserve.yaml": {
        "model.servedName": "helpdesk",
        "model.source": {"persistentVolumeClaim": {"claimName": "weights", "subPath": "qwen/8b"}},
        "model.maxContextLength": 16384,
        "model.adapters": [{"name": "billing", "repository": "example/billing-lora"}],
        "workers": {"serviceAccountName": "inference"},
        "prefill.replicas": 3,
        "decode.autoscaling": {"minReplicas": 2, "maxReplicas": 6},
        "decode.parallelism.tensor": 2,
        "decode.extraArgs": ['--compilation-config={"cudagraph_mode":"PIECEWISE"}', "--max-num-seqs=48"],
    },
    "leader-worker-set.yaml": {
        "model.source": {"persistentVolumeClaim": {"claimName": "weights", "subPath": "big"}},
        "decode": {"replicas": 2, "parallelism": {"tensor": 8, "pipeline": 2, "data": 1, "expert": 1}},
    },
    "two-commands.sh": {
        "engine.extraArgs": ["--enforce-eager"],
        "prefill": {"parallelism": {"tensor": 1}, "maxBatchTokens": 16384},
        "decode": {"parallelism": {"tensor": 2}, "extraArgs": ["--speculative-config.prompt_lookup_max=5"]},
        "kvCache": {"blockSize": 64},
    },
}


@pytest.mark.parametrize("sample", SAMPLES)
def test_each_format_reaches_the_typed_fields(sample):
    spec = spec_of(SAMPLES[sample])
    assert {path: at(spec, path) for path in EXPECTED[sample]} == EXPECTED[sample]


@pytest.mark.parametrize(
    "text",
    [
        f"vllm serve {QWEN} {FLAGS}",
        f"$ vllm serve {QWEN} \\\n>   {FLAGS}\n",
        f"(venv) ann@gpu-1:~/work$ vllm serve {QWEN} {FLAGS}",
        f"Run it, it's easy:\n\n```bash\nvllm serve {QWEN} {FLAGS}\n```\nThat's all.",
        f"`vllm serve {QWEN} {FLAGS}`",
        f"vllm serve \u201c{QWEN}\u201d \u2014tensor-parallel-size\xa02 \u2013max-model-len \u20184096\u2019",
        f"vllm serve {QWEN} \\  \r\n  -tp 2 \\ # two GPUs\r\n  # --enforce-eager \\\r\n  --max_model_len=4K\r\n",
        f"vllm serve {QWEN} `\n  {FLAGS}",
        f"vllm serve {QWEN}\n  --tensor-parallel-size 2\n  --max-model-len 4096",
        f"vllm serve {QWEN} \\ --tensor-parallel 2 \\ --max-model-len 4096 \\",
        f"vllm serve {FLAGS} {QWEN}",
        f"vllm serve {QWEN} -tp 8 {FLAGS}",
        f"nohup python3 -u -m vllm.entrypoints.openai.api_server --model={QWEN} {FLAGS} >log 2>&1 &",
        f"cd /srv && uv run --with vllm vllm serve {QWEN} {FLAGS} 2>&1 | tee log",
        f"exec env CUDA_VISIBLE_DEVICES=0,1 /opt/venv/bin/python -m dynamo.vllm --model {QWEN} {FLAGS}",
        f"sh -c 'exec vllm serve \"$@\"' -- {QWEN} {FLAGS}",
        'ORG=Qwen; M="$ORG/Qwen3-8B"\n: "${TP:=2}"\nvllm serve "${M}" -tp $TP --max-model-len ${LEN:-4096} "$@"',
        f'CMD="vllm serve {QWEN}"\nCMD+=" {FLAGS}"\neval $CMD',
        f'A=(\n  -tp 2  # it\'s two\n)\nA+=(--max-model-len 4096)\nvllm serve {QWEN} "${{A[@]}}"',
        f'TP=2\nif [ -n "$BIG" ]; then TP=8; fi\n[ -f x ] && TP=4\nvllm serve {QWEN} -tp $TP --max-model-len 4096',
        f'echo "vllm serve other"; pkill -f vllm serve\nmain() {{\n  vllm serve {QWEN} {FLAGS}\n}}\nmain',
        f"cat > c <<EOF\nmodel: {QWEN}\ntensor_parallel_size: 2\nEOF\nvllm serve --config c --max-model-len 4K",
        f"sudo docker run -d --gpus all --ipc=host -p8000:8000 vllm/vllm-openai:latest --model {QWEN} {FLAGS}",
        f"docker run --rm --runtime nvidia vllm/vllm-openai {QWEN} {FLAGS}",
        f'docker run --entrypoint bash mine:1 -lc "vllm serve {QWEN} {FLAGS}"',
        pod({"args": ["--model", QWEN, "--tensor-parallel-size", 2, "--max-model-len 4096"]}),
        pod({"command": ["vllm", "serve", "$(M)"], "args": FLAGS.split(), "env": [{"name": "M", "value": QWEN}]}),
        pod(
            {"command": ["bash", "-ec"], "args": [f"vllm serve ${{M}} {FLAGS}"], "env": [{"name": "M", "value": QWEN}]}
        ),
        pod({"command": ["/bin/sh", "-c"], "args": [f"vllm serve {QWEN}", *FLAGS.split()]}),
        pod({"command": [f"vllm serve {QWEN} {FLAGS}"]}),
        with_files({"command": ["bash", "/files/run"], "args": [QWEN]}, run=f'vllm serve "$1" {FLAGS}'),
        with_files({"args": [QWEN, "--config", "/files/c"]}, c="tensor-parallel-size: 2\nmax-model-len: 4096"),
        f"cat <<EOF | kubectl apply -f -\n{pod({'args': [QWEN, *FLAGS.split()]})}EOF\n",
        f"Save this:\n```yaml\n{pod({'args': [QWEN, *FLAGS.split()]})}```\n```sh\nkubectl apply -f it\n```",
        json.dumps({"kind": "List", "items": [yaml.safe_load(pod({"args": [QWEN, *FLAGS.split()]}))]}),
    ],
)
def test_every_way_to_write_a_command_gives_the_same_spec(text):
    assert spec_of(text) == PLAIN


MOE = "Qwen/Qwen3-30B-A3B"
SGLANG = f"sglang serve --model-path {MOE}"


@pytest.mark.parametrize(
    ("text", "path", "value"),
    [
        (f"vllm serve {QWEN}", "decode", {"parallelism": {"tensor": 1}}),
        (f"vllm serve {MOE} -tp 4", "decode.parallelism", {"tensor": 4, "data": 1, "expert": 1}),
        (f"vllm serve {MOE} -tp 2 -dp 4 -ep", "decode.parallelism", {"tensor": 2, "data": 4, "expert": 8}),
        (f"{SGLANG} --tp 8 --dp 4 --enable-dp-attention", "decode.parallelism", {"tensor": 2, "data": 4, "expert": 1}),
        (f"{SGLANG} --tp 4 --moe-a2a-backend deepep", "decode.parallelism.expert", 4),
        (f"{SGLANG} --tp 2 --dp 2 --enable-dp-attention --chunked-prefill-size 8192", "decode.maxBatchTokens", 4096),
        (f"{SGLANG} --tp 2 --enable-hierarchical-cache --hicache-size 30", "kvCache.offload.cpuMemory", "60G"),
        (f"{SGLANG} --tp 8 --nnodes 2 --node-rank 0\n{SGLANG} --tp 8 --nnodes 2 --node-rank 1", "gpu.perNode", 4),
        (f"vllm serve {QWEN} --port 1 &\nvllm serve {QWEN} --port 2 &", "decode.replicas", 2),
        (SAMPLES["kserve.yaml"].replace("maxRank: 32", "maxRank: '32'"), "model.adapterSettings.maxRank", 32),
        (
            f"vllm serve {QWEN} --long-prefill-token-threshold 2k",
            "engine.extraArgs",
            ["--long-prefill-token-threshold=2k"],
        ),
        (f"vllm serve {QWEN} --kv-offloading-size 40", "kvCache.offload.cpuMemory", "40Gi"),
        (f"vllm serve {QWEN} --max-num-batched-tokens 512", "engine.extraArgs", ["--max-num-batched-tokens=512"]),
        (
            f"vllm serve {QWEN} -O3 -cc.mode=3",
            "engine.extraArgs",
            ["--optimization-level=3", "--compilation-config.mode=3"],
        ),
        (f"vllm serve {QWEN} --enforce-eager $EXTRA", "engine.extraArgs", ["--enforce-eager"]),
        (f"vllm serve {QWEN} --served-model-name a b", "model.servedName", "a"),
        (
            f"vllm serve {QWEN} --enable-lora --lora-modules a=x/y b=/b",
            "model.adapters",
            [{"name": "a", "repository": "x/y"}],
        ),
        (
            f"vllm serve {QWEN} --rope-scaling "
            + """'{"type":"yarn","factor":4,"original_max_position_embeddings":32768}'""",
            "model.yarn",
            {"factor": 4, "originalContextLength": 32768},
        ),
        (
            pod(
                {
                    "command": ["sh", "-c", f"vllm serve {QWEN} -tp $(nproc)"],
                    "resources": {"limits": {"nvidia.com/gpu": 4}},
                }
            ),
            "decode.parallelism.tensor",
            4,
        ),
    ],
)
def test_flags_keep_their_meaning(text, path, value):
    assert at(spec_of(text), path) == value


def test_pools_that_differ_keep_their_flags_unless_they_must_agree():
    worker = f"python -m dynamo.vllm --model {QWEN} --disaggregation-mode"
    text = f"{worker} prefill --max-model-len 8192 --block-size 32\n{worker} decode --max-model-len 4096"
    spec = spec_of(text)
    assert [spec[role]["extraArgs"] for role in ("prefill", "decode")] == [
        ["--max-model-len=8192"],
        ["--max-model-len=4096"],
    ]
    assert "must be the same in prefill and decode" in reason(text, "--block-size")


def test_servers_of_different_models_become_deployments_of_their_own():
    found = imported(f"vllm serve {QWEN} &\nvllm serve {MOE} &\nvllm serve {MOE} -tp 2")["manifests"]
    assert [each["metadata"]["name"] for each in found] == ["qwen3-8b", "qwen3-30b-a3b", "qwen3-30b-a3b-2"]


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        ("--api-key k", "spec.tenants of an InferenceEndpoint"),
        ("--swap-space 4", "has no such flag"),
        ("--enforce-eagre", "did you mean --enforce-eager?"),
        ("-ep", "no effect on one GPU"),
        ("--all2all-backend nonesuch", "takes only"),
        ("--quantization nonesuch", "plan refuses it as spec.model.quantization"),
        ("--tool-call-parser nonesuch", "plan refuses it as spec.model.toolCallParser"),
        ("--max-model-len 9000000", "is more than the model's"),
        ("--enable-expert-parallel -tp 2", "the model has no experts"),
        ("--prefill-context-parallel-size 2", "plan refuses it as spec.engine.extraArgs"),
        ("--seed ${SEED}", "--set SEED=VALUE"),
        ("--chat-template ./chat.jinja", "--custom-jinja-template"),
    ],
)
def test_what_would_fail_is_dropped_with_the_reason(flags, why):
    text = f"vllm serve {QWEN} --enforce-eager {flags}"
    assert why in reason(text, flags.split()[0])
    assert spec_of(text)["engine"] == {"extraArgs": ["--enforce-eager"]}


def test_of_a_pod_only_the_setting_that_plan_refuses_is_dropped():
    env = [{"name": "NCCL_DEBUG", "value": "WARN"}, {"name": "DYN_KUBE_DISCOVERY_MODE", "value": "pod"}]
    env.append({"name": "TANDEM_RANK", "value": "3"})
    text = pod({"args": [QWEN], "env": env, "resources": {"limits": {"nvidia.com/gpu": 2}}})
    [main] = spec_of(text)["workers"]["podTemplate"]["spec"]["containers"]
    assert env[0] in main["env"] and "plan refuses it" in reason(text, "TANDEM_RANK")
    assert "the engine's flags use 1" in reason(text, "nvidia.com/gpu")


@pytest.mark.parametrize("model", ["${MODEL}", "$MODEL", "<MODEL>", '"${MODEL:?name it}"'])
def test_a_placeholder_for_the_model_is_named_and_can_be_filled(model):
    for text in (f"vllm serve {model} {FLAGS}", pod({"args": [model.strip('"'), *FLAGS.split()]})):
        result = tandem(text, "import")
        assert (result.exit_code, result.stdout) == (1, "") and "--set MODEL=VALUE" in result.stderr
        assert spec_of(text, "--set", f"MODEL={QWEN}") == PLAIN


def test_nothing_is_run_and_the_callers_variables_are_not_read(tmp_path, monkeypatch):
    monkeypatch.setenv("SEED", "4711")
    touch = f"touch {tmp_path}/ran"
    found = imported(f'{touch}\nX=`{touch}`\nvllm serve {QWEN} --dtype "$({touch})" --seed $SEED --tokenizer $X')
    assert not list(tmp_path.iterdir()) and "4711" not in json.dumps(found)
    assert "engine" not in found["manifests"][0]["spec"]
    assert sum("import runs nothing" in each["reason"] for each in found["dropped"]) == 2


def secret(value):
    data = {"token": base64.b64encode(value.encode()).decode()}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s", "annotations": {"a": value}}, "data": data}


def env(name, value):
    return {"env": [{"name": name, "value": value}]}


SERVE = f"vllm serve {QWEN}"
HOLDERS = [
    lambda s: f"{SERVE} --api-key '{s}'",
    lambda s: f"{SERVE} --api_key=other '{s}' --hf-token '{s}'",
    lambda s: f"export HF_TOKEN='{s}'\n{SERVE}",
    lambda s: f"export X='{s}'\n{SERVE} --api-key \"$X\"",
    lambda s: f"AWS_SECRET_ACCESS_KEY='{s}' {SERVE}",
    lambda s: f"hf auth login --token '{s}'\n{SERVE}",
    lambda s: f"curl -H 'Authorization: Bearer {s}' localhost\n{SERVE}",
    lambda s: f"export HTTPS_PROXY='http://ann:{s}@proxy.example.com'\n{SERVE}",
    lambda s: f"{SERVE} --otlp-traces-endpoint 'https://example.com/?token={s}'",
    lambda s: f"""{SERVE} --model-loader-extra-config '{{"secret_access_key": "{s}"}}'""",
    lambda s: f"docker login -u ann -p '{s}' example.com\ndocker run -e 'NGC_API_KEY={s}' vllm/vllm-openai {QWEN}",
    lambda s: f"Use password: {s} there\n```\n{SERVE}\n```",
    lambda s: pod({"args": [QWEN, "--api-key", s]} | env("HUGGING_FACE_HUB_TOKEN", s)),
    lambda s: pod({"args": [QWEN]} | env("INNOCENT", s), secret(s)),
    lambda s: pod({"args": [QWEN]}, config_map(password=s, script=f"login --password '{s}'")),
    lambda s: pod({"args": [QWEN]}, initContainers=[{"name": "i", "image": "i", **env("HF_TOKEN", s)}]),
    lambda s: pod({"args": [QWEN]}, initContainers=[{"name": "i", "image": "i", "args": ["--token", s]}]),
    lambda s: pod({"args": [QWEN], "livenessProbe": {"httpGet": {"httpHeaders": env("X-Api-Key", s)["env"]}}}),
    lambda s: with_files({"args": [QWEN, "--config", "/files/c"]}, c=f"api-key: '{s}'"),
]


@pytest.mark.parametrize("value", ["zq7Lm2-Xv9.kP4wR", "zq7Lm", "$zq7Lm2+Xv"])
@pytest.mark.parametrize("holder", range(len(HOLDERS)))
def test_no_secret_is_printed(holder, value):
    for form in ("yaml", "json"):
        result = tandem(HOLDERS[holder](value), "import", "-o", form)
        assert result.exit_code == 0 and QWEN in result.stdout
        assert "zq7Lm" not in result.output and base64.b64encode(value.encode()).decode() not in result.output


def places(value, path=()):
    yield path, value
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield from places(item, (*path, key))


def edited(documents, path, value):
    parent = changed = copy.deepcopy(documents)
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    return json.dumps(changed)


def outcome(text):
    """What a user sees without the list of carried settings."""
    result = tandem(text, "import", "-o", "json")
    assert result.exit_code in (0, 1)
    found = json.loads(result.stdout) if result.stdout else {"error": result.stderr}
    return json.dumps({key: value for key, value in found.items() if key != "carried"})


MANIFESTS = [name for name in SAMPLES if name.endswith(".yaml")]
# They only tie the parts of the source together, name the interpreter, or are secret.
NO_SETTING = re.compile(r"(apiVersion|containers\.\d\.name|components\.\d\.name|stringData\.\w+|command\.0)$")


@pytest.mark.parametrize("sample", MANIFESTS)
def test_changing_or_adding_any_one_field_shows(sample):
    documents = list(yaml.safe_load_all(SAMPLES[sample]))
    before, silent = outcome(json.dumps(documents)), []
    for path, value in places(documents):
        dotted = ".".join(map(str, path))
        if isinstance(value, dict):
            if "zzNew" not in outcome(edited(documents, (*path, "zzNew"), "1")) and "Secret" not in str(
                documents[path[0]]["kind"]
            ):
                silent.append(f"{dotted}.zzNew")
        elif not isinstance(value, list) and not NO_SETTING.search(dotted):
            other = not value if isinstance(value, bool) else value * 2 if isinstance(value, int) else f"{value}2"
            if outcome(edited(documents, path, other)) == before:
                silent.append(dotted)
    assert silent == []


@pytest.mark.parametrize("sample", ["two-commands.sh", "docker.md"])
def test_changing_any_one_word_of_a_script_shows(sample):
    text = SAMPLES[sample]
    before = outcome(text)
    code = re.sub(r"(?m)^(#|```).*", lambda comment: " " * len(comment[0]), text)
    ends = [word.end() for word in re.finditer(r"\w+", code)]
    silent = [text[:end].split()[-1] for end in ends if outcome(f"{text[:end]}2{text[end:]}") == before]
    # The first is a default's name, and the second the interpreter's.
    assert set(silent) <= {"MODEL=${MODEL", "python3"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no command that starts a server"),
        ("ls -l", "no command that starts a server"),
        ("vllm serve --port 1", "names no model"),
        (f"{SERVE} --x 'open", "is never closed"),
        ("vllm serve https://example.com/model", "cannot read weights from https://"),
        ("kind: Deployment\nspec: {{ .Values.x }}", "render it first"),
        (pod({"image": "nginx", "args": ["-g"]}), "nothing to import in Pod"),
        ("A=aaaaaaaa\n" + "A=$A$A\n" * 40 + SERVE, "past the limit"),
        (f"{SERVE} --seed " + "${A:-" * 50 + "}" * 50, "the limit"),
        ("eval " * 50 + SERVE, "the limit"),
        (f"{SERVE} &\n" * 65, "the limit"),
        (SERVE + " --x" * 5000, "the limit"),
        ("# pad\n" * 50_000 + SERVE, "the limit"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_input_is_refused_with_its_cause(text, message):
    result = tandem(text, "import")
    assert (result.exit_code, result.stdout) == (1, "") and message in result.stderr


def test_the_report_cannot_drive_the_terminal():
    assert "\x1b" not in tandem(f"echo '\x1b]0;x\x07'\n{SERVE} --served-model-name 'a\x1b[2J'", "import").output


@pytest.mark.parametrize("sample", ["dynamo-v1beta1.yaml", "kserve.yaml"])
@pytest.mark.parametrize("command", ["plan", "render"])
def test_other_commands_point_to_import(sample, command):
    assert "convert it with `tandem import -f -`" in tandem(SAMPLES[sample], command).stderr


def test_the_manual_shows_what_is_printed():
    page = (Path(__file__).parents[2] / "docs/tasks/migrate.md").read_text()
    command, manifest = re.search(r"<<'EOF'\n(.*?)EOF\n```\n\n```yaml\n(.*?)```", page, re.DOTALL).groups()
    assert tandem(command, "import").stdout == manifest


def test_a_toleration_that_is_no_mapping_is_left_to_the_api_server():
    assert spec_of(pod({"args": [QWEN]}, tolerations=["gpu"]))["workers"]["podTemplate"]["spec"]["tolerations"] == [
        "gpu"
    ]


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (f"{SERVE} --runner pooling", "embeds or scores"),
        (pod({"args": [QWEN], "resources": {"limits": {"amd.com/gpu": 1}}}), "name one for amd.com/gpu"),
        ("vllm serve /weights/qwen", "nothing in the input mounts /weights/qwen"),
        (SAMPLES["deployment.yaml"], "import with another --name"),
    ],
    ids=range(4),
)
def test_what_is_carried_but_may_not_work_draws_a_warning(text, warning):
    assert any(warning in each for each in imported(text)["warnings"])


@pytest.mark.parametrize(("set_up", "warned"), [("touch /tmp/ca.crt", True), ("touch /tmp/ca.crt.old", False)])
def test_a_variable_that_names_what_a_dropped_command_made_draws_a_warning(set_up, warned):
    found = imported(f"{set_up}\nexport SSL_CERT_FILE=/tmp/ca.crt\nvllm serve {QWEN}")
    assert any("SSL_CERT_FILE: /tmp/ca.crt may not exist" in each for each in found["warnings"]) == warned
