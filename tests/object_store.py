"""A real S3 server, SeaweedFS, on loopback or inside a sandbox.

with object_store(tmp_path, sandbox) as store:
    name = store.upload("models/qwen", folder)      # s3://weights/models/qwen
    ns.apply(store.secret("bucket"))                # for model.credentialsSecretRef
"""

import json
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import httpx

from tandem.sandbox.addresses import HOST_IP
from tandem.sandbox.waiting import wait_until
from tandem.toolchain.environments import conda_env

BUCKET = "weights"
KEY_ID, SECRET_KEY = "TESTREADERKEYID", "test-reader-secret-key"
_PORTS = [f"{server}.port{kind}" for server in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
_HTTP = httpx.Client(trust_env=False, timeout=120)


@dataclass(frozen=True)
class ObjectStore:
    endpoint: str
    """As pods reach it, or without a sandbox any process."""
    _filer: str
    """The server's own file interface, which asks for no signature."""

    def env(self, **changes):
        """Credentials that may list and read. No SDK that has these looks for any other address."""
        return {
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        } | changes

    def secret(self, name, **changes):
        return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": self.env(**changes)}

    def put(self, key, content):
        _HTTP.put(self._url(key), content=content).raise_for_status()

    def delete(self, key):
        _HTTP.delete(self._url(key)).raise_for_status()

    def upload(self, prefix, folder):
        """Copies a folder's files, and returns their address."""
        for file in Path(folder).glob("[!.]*"):
            self.put(f"{prefix}/{file.name}", file.read_bytes())
        return f"s3://{BUCKET}/{prefix}"

    def _url(self, key):
        return f"{self._filer}/buckets/{BUCKET}/{quote(key)}"


def _free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def _command(folder, ip, ports):
    (folder / "data").mkdir(parents=True)
    reader = {"name": "reader", "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET_KEY}]}
    (folder / "s3.json").write_text(json.dumps({"identities": [reader | {"actions": ["Read", "List"]}]}))
    settings = {
        "dir": folder / "data",
        "ip": ip,
        "ip.bind": ip,
        "master.telemetry": "false",
        "master.raftHashicorp": "true",
        "master.electionTimeout": "1s",
        "master.volumeSizeLimitMB": 1024,
        "volume.max": 32,
        "volume.minFreeSpace": "100MiB",
        "s3": "true",
        "s3.config": folder / "s3.json",
        "s3.port.iceberg": 0,
    } | ports
    weed = conda_env("seaweedfs", ["seaweedfs 4.18.*"]) / "bin/weed"
    return [weed, "server", *(f"-{name}={value}" for name, value in settings.items())]


@contextmanager
def object_store(folder, sandbox=None):
    """Starts a server with one empty bucket. It keeps its files and its log in `folder`."""
    ip = HOST_IP if sandbox else "127.0.0.1"
    # Inside, below the ports that the kernel hands out.
    ports = dict(zip(_PORTS, range(19000, 19008) if sandbox else _free_ports(8), strict=True))
    command = _command(folder, ip, ports)
    with ExitStack() as stack:
        if sandbox:
            stack.callback(sandbox.spawn("seaweedfs", command).kill)
        else:
            log = stack.enter_context((folder / "log").open("wb"))
            server = stack.enter_context(subprocess.Popen(command, cwd=folder, env={}, stdout=log, stderr=log))
            stack.callback(server.kill)
        s3, filer = (
            sandbox.url(ip, ports[name]) if sandbox else f"http://{ip}:{ports[name]}"
            for name in ("s3.port", "filer.port")
        )
        store = ObjectStore(f"http://{ip}:{ports['s3.port']}", filer)

        def serves():
            try:
                _HTTP.get(f"{s3}/status").raise_for_status()
                store.put("started", b"yes")
            except httpx.HTTPError:
                return False
            return True

        wait_until(serves, "SeaweedFS to start", 120)
        yield store
