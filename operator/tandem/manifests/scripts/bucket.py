"""Reads a model in an S3 or GCS bucket. Arguments: what to do, the address, the fingerprint if known, and then:

    check LOG FOLDER    writes what the operator needs to the termination log. A whole copy in FOLDER will do
    copy LOG FOLDER     fills the cache. It may be repeated, and may run twice at once
    serve ARGUMENTS     runs an engine that streams the model, as `python3 ARGUMENTS` would

A fingerprint covers each file's name, size and checksum. Exit 2 means that trying again will not help.
"""

import asyncio
import base64
import errno
import fcntl
import hashlib
import json
import lzma
import os
import re
import runpy
import shutil
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

CONFIGS = ("config.json", "params.json")
UNREAD = r"\..*|.*\.md|"
OTHER_FORMATS = r".*\.(bin|pt|pth|h5|msgpack|gguf|onnx)"
SHARD = r"(.*)-\d+-of-(\d+)\.safetensors"
WHOLE_MODEL = r"(model|consolidated)(-\*-of-\d+)?"
DONE = ".tandem-all"
REPORT_BYTES = 4000
"""The kubelet keeps 4096."""
ACCESS = "Check the keys in spec.model.credentialsSecretRef, or let the workers' service account list and read it"
REACH = "Check AWS_ENDPOINT_URL, the region, and the way from the pod to the store"
CHANGED = (
    "its files have changed since this revision was made. Put them back, or set the annotation"
    " serving.tandem.dev/refresh to a new value to roll out the new ones"
)
WRITE = "the volume cannot be written. Set securityContext.fsGroup in spec.model.cache.podTemplate"
SPACE = "the volume is full. Free or enlarge it"
BY_ERRNO = {errno.ENOSPC: SPACE, errno.EDQUOT: SPACE, errno.EACCES: WRITE, errno.EROFS: WRITE}

Files = dict[str, tuple[int, str, str]]
"""By name: the size, the checksum, and what changes whenever the file is written."""


class BucketError(Exception):
    pass


class S3:
    def __init__(self, bucket: str, prefix: str) -> None:
        boto3, botocore = import_module("boto3"), import_module("botocore")
        signature = botocore.UNSIGNED if os.environ.get("RUNAI_STREAMER_S3_UNSIGNED") == "1" else None
        config = botocore.config.Config(connect_timeout=10, max_pool_connections=80, signature_version=signature)
        self.client, self.bucket, self.prefix = boto3.client("s3", config=config), bucket, prefix

    def list(self) -> Files:
        pages = self.client.get_paginator("list_objects_v2").paginate(
            Bucket=self.bucket, Prefix=self.prefix, Delimiter="/"
        )
        return {
            found["Key"].removeprefix(self.prefix): (found["Size"], found["ETag"], str(found["LastModified"]))
            for page in pages
            for found in page.get("Contents", ())
        }

    def read(self, name: str) -> bytes:
        return bytes(self.client.get_object(Bucket=self.bucket, Key=self.prefix + name)["Body"].read())

    def save(self, name: str, path: Path) -> None:
        self.client.download_file(self.bucket, self.prefix + name, str(path))


class GCS:
    def __init__(self, bucket: str, prefix: str) -> None:
        client = import_module("google.cloud.storage").Client
        if os.environ.get("RUNAI_STREAMER_GCS_USE_ANONYMOUS_CREDENTIALS", "").lower() in ("1", "true"):
            found = client.create_anonymous_client()
        else:
            found = client(project=None, credentials=import_module("google.auth").default()[0])
        self.bucket, self.prefix = found.bucket(bucket), prefix

    def list(self) -> Files:
        # Objects under a customer's own key are listed without a checksum.
        return {
            blob.name.removeprefix(self.prefix): (
                blob.size,
                blob.md5_hash or blob.crc32c or blob.generation,
                str(blob.generation),
            )
            for blob in self.bucket.list_blobs(prefix=self.prefix, delimiter="/")
        }

    def read(self, name: str) -> bytes:
        return bytes(self.bucket.blob(self.prefix + name).download_as_bytes())

    def save(self, name: str, path: Path) -> None:
        self.bucket.blob(self.prefix + name).download_to_filename(str(path))


def prepare_environment() -> None:
    """For this process's client, and for the engine's streamer."""
    for name, value in os.environ.items():
        if name.startswith("AWS_"):
            os.environ[name] = value.strip()  # Secrets made with `echo` end in a newline.
    if os.environ.get("AWS_ENDPOINT_URL"):
        # As boto3 does: few stores have a host name for each bucket.
        os.environ.setdefault("RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING", "0")
    if region := os.environ.get("AWS_REGION"):
        os.environ.setdefault("AWS_DEFAULT_REGION", region)  # boto3 reads only this one.
    if key := os.environ.get("GOOGLE_SERVICE_ACCOUNT_KEY"):
        with tempfile.NamedTemporaryFile("w", suffix=".json", delete=False) as file:
            file.write(key.removeprefix("\ufeff"))
        os.environ["GOOGLE_APPLICATION_CREDENTIALS"] = file.name


def model_files(listed: Files) -> Files:
    unread = f"{UNREAD}|{OTHER_FORMATS}" if any(name.endswith(".safetensors") for name in listed) else UNREAD
    return {name: listed[name] for name in sorted(listed) if "/" not in name and not re.fullmatch(unread, name)}


class Model:
    """The files as they were when it was opened."""

    def __init__(self, address: str, expected: str) -> None:
        scheme, _, bucket, *folders = address.rstrip("/").split("/")
        self.store = (S3 if scheme == "s3:" else GCS)(bucket, "".join(f"{folder}/" for folder in folders))
        self.files = model_files(self.store.list())
        contents = [(name, size, checksum) for name, (size, checksum, _) in self.files.items()]
        self.fingerprint = hashlib.sha256(json.dumps(contents).encode()).hexdigest()[:40]
        if not self.files.keys() & CONFIGS:
            raise BucketError("there is no config.json. Set spec.model.name to the folder that holds it")
        if expected and expected != self.fingerprint:
            raise BucketError(CHANGED)

    def confirm(self) -> None:
        if model_files(self.store.list()) != self.files:
            raise BucketError(CHANGED)


def check_weights(names: list[str], streamed: bool) -> None:
    shards = Counter((found[1], int(found[2])) for name in names if (found := re.fullmatch(SHARD, name)))
    if shards and all(count < total for (_, total), count in shards.items()):
        (_, total), count = shards.most_common(1)[0]
        raise BucketError(f"only {count} of its {total} safetensors files are there. Finish the upload")
    copies = [f"{stem}-*-of-{total:05}" for (stem, total), count in shards.items() if count >= total]
    copies += [name.removesuffix(".safetensors") for name in names if name.endswith(".safetensors")]
    copies = [name for name in copies if re.fullmatch(WHOLE_MODEL, name)]
    if streamed and len(copies) > 1:  # The streamer reads no index, and the last tensor to arrive would win.
        raise BucketError(
            f"it holds the weights twice, as {copies[0]}.safetensors and {copies[1]}.safetensors, and the streamer"
            " would load both. Remove one, or set spec.model.cache"
        )
    if not any(name.endswith(".safetensors") for name in names):
        if not any(re.fullmatch(OTHER_FORMATS, name) for name in names):
            raise BucketError("there are no weights beside its config. Upload them")
        if streamed:
            raise BucketError("only safetensors can be streamed. Convert the weights, or set spec.model.cache")


def report(fingerprint: str, text: bytes, sizes: dict[str, int]) -> str:
    """As much as a termination message holds."""
    try:
        config = json.loads(text)
    except ValueError:
        config = None
    if not isinstance(config, dict):
        raise BucketError("its config.json is not a JSON object. Upload it again")
    weights = {name: size for name, size in sizes.items() if name.endswith(".safetensors")}
    for more in ({"config": config, "files": weights}, {"config": config}, {}):
        whole = json.dumps({"fingerprint": fingerprint, **more}, separators=(",", ":"))
        if len(packed := base64.b85encode(lzma.compress(whole.encode())).decode()) <= REPORT_BYTES:
            break
    return packed


def check(address: str, expected: str, folder: str) -> str:
    if folder and Path(folder, DONE).exists():
        sizes = {path.name: path.stat().st_size for path in Path(folder).iterdir()}
        return report(expected, Path(folder, min(sizes.keys() & CONFIGS)).read_bytes(), sizes)
    model = Model(address, expected)
    check_weights(list(model.files), streamed=not folder)
    config = model.store.read(min(model.files.keys() & CONFIGS))
    model.confirm()
    return report(model.fingerprint, config, {name: about[0] for name, about in model.files.items()})


def copy(address: str, expected: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".tandem-lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (folder / DONE).exists():
            return
        model, partial = Model(address, expected), folder / ".tandem-partial"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()

        def fetch(name: str) -> None:
            model.store.save(name, partial / name)
            model.confirm()  # So that a later try may keep whatever has its name.
            (partial / name).rename(folder / name)

        missing = [name for name in model.files if not (folder / name).exists()]
        print(f"downloading {len(missing)} files of {address}", flush=True)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(fetch, missing))
        (folder / DONE).write_text(model.fingerprint)


def explain(error: Exception) -> tuple[str, bool]:
    """The cause, and whether it will last. Never the client's own words, which may quote a credential."""
    kind = type(error).__name__
    response = getattr(error, "response", None)
    code = response.get("Error", {}).get("Code", "") if isinstance(response, dict) else ""
    status = (
        response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        if isinstance(response, dict)
        else getattr(response, "status_code", 0)
    )
    said = f"the store answered {status}" + (f" ({code})" if re.fullmatch(r"([A-Z][a-z]+)+", code) else "")
    if isinstance(error, BucketError):
        return str(error), True
    if isinstance(error, ImportError):
        return f"the image lacks the Python module {error.name}. Use one that has runai-model-streamer[s3,gcs]", True
    if status == 404:
        return f"{said}. Check the bucket in spec.model.name", True
    if status in (401, 403):
        return f"{said}. {ACCESS}", True
    if status:
        return f"{said}. {REACH}", False
    if re.search("Credential|RefreshError", kind):
        return f"the pod has no credentials that work ({kind}). {ACCESS}", False
    if isinstance(error, OSError) and error.errno in BY_ERRNO:
        return BY_ERRNO[error.errno], True
    return f"the store cannot be reached ({kind}). {REACH}", False


def fail(address: str, error: Exception, log: str = "") -> NoReturn:
    cause, lasts = explain(error)
    print(message := f"BucketError: cannot load {address}: {cause}.", file=sys.stderr, flush=True)
    if os.access(log, os.W_OK):
        Path(log).write_text(message)
    os._exit(2 if lasts else 1)


def buffer_bytes(files: Files) -> int:
    """The streamer would take 40 GB for each GPU, where the pod asks for 8Gi. No tensor is larger than its file."""
    return min(40 * 10**9, max(4 << 30, *(size for size, _, _ in files.values())))


def guard(address: str, model: Model) -> None:
    """Keeps a worker from the routers unless the files stayed the same for as long as it loaded them."""
    dynamo: Any = import_module("dynamo.llm")
    register, fetch, unconfirmed = dynamo.register_model, dynamo.fetch_model, [model]

    async def register_model(*args: Any, **options: Any) -> Any:
        if unconfirmed:  # Adapters are registered later, when the bucket no longer matters.
            try:
                await asyncio.to_thread(model.confirm)
            except Exception as error:
                fail(address, error)
            unconfirmed.clear()
        return await register(*args, **options)

    async def fetch_model(name: str, *args: Any, **options: Any) -> Any:
        """Dynamo's vLLM worker would ask the hub for a bucket's address."""
        return name if name == address else await fetch(name, *args, **options)

    dynamo.register_model, dynamo.fetch_model = register_model, fetch_model


def run(option: str, program: str, *arguments: str) -> None:
    sys.argv[1:] = arguments
    if option == "-m":
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        exec(program, {"__name__": "__main__"})


def main() -> None:
    action, address, expected, *rest = sys.argv[1:]
    try:
        prepare_environment()
        if action == "check":
            Path(rest[0]).write_text(check(address, expected, rest[1]))
        elif action == "copy":
            copy(address, expected, Path(rest[1]))
        else:
            model = Model(address, expected)
    except Exception as error:
        fail(address, error, "" if action == "serve" else rest[0])
    if action == "serve":
        os.environ.setdefault("RUNAI_STREAMER_MEMORY_LIMIT", str(buffer_bytes(model.files)))
        guard(address, model)
        run(*rest)


if __name__ == "__main__":
    main()
