"""Real vLLM loads its weights from a real S3 server. All of it runs in the sandbox, from which there is no way out."""

import itertools
import json

import pytest

from tandem.api import keys
from tandem.manifests import scripts
from tandem.plan import bucket_check
from tandem.sandbox import models
from tandem.sandbox.chat import chat
from tandem.sandbox.cluster import Sandbox
from tandem.sandbox.tools import cpu_engine
from tandem.sandbox.waiting import wait_until
from tests.integration.serving import bound_claim, edit, status, uids, workers
from tests.object_store import BUCKET, KEY_ID, SECRET_KEY, object_store
from tests.real_engine import gcs
from tests.real_engine.deployments import MODEL, PATIENCE, deploy, metric, ready

pytestmark = pytest.mark.timeout(3 * PATIENCE)
CREDENTIALS = {"credentialsSecretRef": {"name": "bucket"}}
WRONG_KEY = "a-wrong-secret-key"
_serials = itertools.count()


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("buckets"), engines=["vllm"]) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def store(sandbox, tmp_path_factory):
    with object_store(tmp_path_factory.mktemp("s3"), sandbox) as store:
        yield store


@pytest.fixture(scope="module")
def folder():
    return models.look_up(MODEL).fetch()


def stalled(ns, reason):
    ns.wait_for("chat", "Stalled", reason=reason, timeout=PATIENCE)
    return ns.condition("chat", "Stalled")["message"]


def everything_shown(sandbox, ns):
    kinds = (keys.KIND, "event", "controllerrevision", "job", "pod", "deployment")
    logs = [file.read_text(errors="replace") for file in ns.log_dir.glob("*/*.log")]
    return json.dumps([ns.list(kind) for kind in kinds]) + "".join(logs) + sandbox.operator.logs()


def test_both_pools_stream_a_model_and_no_later_pod_loads_other_bytes(sandbox, store, folder):
    ns, name = sandbox.namespace("streamed"), store.upload("team/smol", folder)
    deploy(ns, model={"name": name, **CREDENTIALS})
    assert 'secret "bucket" not found' in stalled(ns, "CreateContainerConfigError")
    ns.apply(store.secret("bucket", AWS_SECRET_ACCESS_KEY=WRONG_KEY))
    assert "403 (SignatureDoesNotMatch)" in stalled(ns, "BucketCheckFailed")
    assert not workers(ns)

    ns.apply(store.secret("bucket", AWS_SECRET_ACCESS_KEY=f"{SECRET_KEY}\n"))
    url = ready(ns)  # With no layout written and no hub, so config.json has come from the bucket.

    def answer():
        return chat(url, name, "What is the capital of France?", 12, temperature=0, timeout=PATIENCE).text

    assert "Paris" in answer()
    (decode,) = ns.pods("chat", "decode")
    assert metric(ns, decode, "vllm:prompt_tokens_by_source_total", source="external_kv_transfer") > 0
    assert not ns.list("job")

    before = uids(workers(ns))
    weights = (folder / "model.safetensors").read_bytes()
    store.put("team/smol/model.safetensors", weights[:-2] + bytes([weights[-2] ^ 1, weights[-1]]))
    edit(ns, decode={"replicas": 2})

    def refused():
        (late,) = [pod for pod in ns.pods("chat", "decode") if not uids([pod]) & before] or [{"status": {}}]
        return "its files have changed" in json.dumps(late["status"])

    wait_until(refused, "the new pod to refuse the new bytes", PATIENCE)
    edit(ns, decode={"replicas": 1}, engine={"extraArgs": ["--seed", "1"]})
    assert keys.REFRESH_ANNOTATION in stalled(ns, "BucketCheckFailed")
    assert "Paris" in answer()
    assert uids(ns.pods("chat", "prefill", ready=True) + ns.pods("chat", "decode", ready=True)) == before

    shown = everything_shown(sandbox, ns)
    assert not [secret for secret in (KEY_ID, SECRET_KEY, WRONG_KEY) if secret in shown]
    assert not [each for each in ns.audit(Sandbox.OPERATOR_USER) if each["objectRef"]["resource"] == "secrets"]
    ns.remove()


@pytest.mark.slow
def test_a_cached_model_needs_its_bucket_only_once(sandbox, store, folder):
    ns, name = sandbox.namespace("cached"), "s3://weights/cached/"
    ns.apply(store.secret("bucket"))
    bound_claim(ns, "models")
    deploy(
        ns, model={"name": name, "servedName": "smol", "cache": {"claimName": "models"}, **CREDENTIALS}, prefill=None
    )
    assert "there is no config.json" in stalled(ns, "BucketCheckFailed")

    store.upload("cached", folder)
    wait_until(lambda: workers(ns), "the download to end", PATIENCE)
    store.delete("cached/model.safetensors")
    assert (
        "Paris" in chat(ready(ns), "smol", "What is the capital of France?", 12, temperature=0, timeout=PATIENCE).text
    )

    first = status(ns)
    edit(ns, engine={"extraArgs": ["--seed", "1"]})
    wait_until(lambda: len(workers(ns)) == 2, "a worker of the next revision", PATIENCE)
    assert status(ns)["resolved"]["modelCommit"] == first["resolved"]["modelCommit"]
    ns.remove()


# The pods' script by itself, with the stores' real clients.

FILES = {"config.json": b'{"hidden_size": 8}', "tokenizer.json": b"{}", "model.safetensors": b"weights"}
ENGINE = """
import asyncio, os, pathlib, sys, time
from dynamo.llm import register_model
print("loading through", os.environ["RUNAI_STREAMER_MEMORY_LIMIT"], flush=True)
while not pathlib.Path(sys.argv[1]).exists():
    time.sleep(0.05)
asyncio.run(register_model())
"""


@pytest.fixture
def script(sandbox, store):
    def start(*arguments, env=None):
        argv = [cpu_engine("vllm")["python"], *scripts.command("bucket", *arguments)[1:]]
        return sandbox.spawn(f"script-{next(_serials)}", argv, env or store.env())

    return start


def put(store, prefix, files=FILES):
    for name, content in files.items():
        store.put(f"{prefix}/{name}", content)
    return f"s3://{BUCKET}/{prefix}"


def checked(script, name, tmp_path, **options):
    process = script("check", name, "", tmp_path / "report", "", **options)
    assert process.wait() == 0, process.logs()
    return bucket_check.read((tmp_path / "report").read_text())


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


def test_each_fault_is_named_and_no_credential_is(script, store, tmp_path):
    name = put(store, "faults")
    half = put(store, "half", {"config.json": b"{}", "model-00001-of-00002.safetensors": b"."})
    anonymous = {key: value for key, value in store.env().items() if "KEY" not in key}
    unreachable = store.env(AWS_ENDPOINT_URL=f"http://me:{WRONG_KEY}@127.0.0.1:1", AWS_MAX_ATTEMPTS="1")
    faults = {
        "403 (InvalidAccessKeyId). Check the keys": (name, store.env(AWS_ACCESS_KEY_ID=WRONG_KEY)),
        "404 (NoSuchBucket)": ("s3://another/faults", store.env()),
        "there is no config.json": (name.removesuffix("s"), store.env()),
        "only 1 of its 2 safetensors": (half, store.env()),
        "no credentials that work": (name, anonymous),
        "cannot be reached": (name, unreachable),
    }
    running = {said: script("check", at, "", tmp_path / "log", "", env=env) for said, (at, env) in faults.items()}
    for said, process in running.items():
        assert process.wait() and said in process.logs(), process.logs()
        assert not [secret for secret in (KEY_ID, SECRET_KEY, WRONG_KEY) if secret in process.logs()]


def test_a_copy_holds_only_the_bytes_that_were_checked(script, store, tmp_path):
    name, cache = put(store, "copy"), tmp_path / "cache"
    found = checked(script, name, tmp_path)
    assert (found.config, found.files) == ({"hidden_size": 8}, {"model.safetensors": 7})

    put(store, "copy", {"model.safetensors": b"changed"})
    assert script("copy", name, found.fingerprint, "", cache).wait() == 2
    assert contents(cache) == {}

    put(store, "copy", FILES | {"README.md": b".", "optimizer.pt": b".", "adapters/sql/config.json": b"."})
    both = [script("copy", name, found.fingerprint, "", cache) for _ in range(2)]
    assert [process.wait() for process in both] == [0, 0]
    assert contents(cache) == FILES
    assert "".join(process.logs() for process in both).count("downloading") == 1


@pytest.mark.parametrize(
    ("overwritten", "said"), [(True, "its files have changed"), (False, "TypeError: register_model() missing")]
)
def test_a_worker_is_registered_only_if_nothing_changed_while_it_loaded(script, store, tmp_path, overwritten, said):
    worker = script("serve", put(store, "loading"), "", "-c", ENGINE, tmp_path / "loaded")
    worker.wait_for(lambda: f"loading through {4 << 30}" in worker.logs())
    if overwritten:
        put(store, "loading", {"model.safetensors": b"changed"})
    (tmp_path / "loaded").touch()
    worker.wait()
    assert said in worker.logs()
    assert ("TypeError" in worker.logs()) != overwritten


def test_a_key_from_the_secret_opens_a_google_bucket(sandbox, script, tmp_path):
    name = "gs://weights/team/model"
    with gcs.serving(sandbox.listen(), {f"team/model/{file}": body for file, body in FILES.items()}) as env:
        stranger = script("check", name, "", "", "", env=env | {"RUNAI_STREAMER_GCS_USE_ANONYMOUS_CREDENTIALS": "1"})
        found = checked(script, name, tmp_path, env=env)
        assert script("copy", name, found.fingerprint, "", tmp_path / "cache", env=env).wait() == 0
        assert (stranger.wait(), "the store answered 403" in stranger.logs()) == (2, True)
    assert contents(tmp_path / "cache") == FILES
