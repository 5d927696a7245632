"""`kubectl port-forward`, which the container runtime serves by dialling loopback inside the pod."""

import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

import httpx

from tandem.sandbox import tools
from tests.e2e.cluster import Namespace


@contextmanager
def port_forward(namespace: Namespace, target: str, port: int) -> Iterator[httpx.Client]:
    where = ("--kubeconfig", namespace.cluster.kubeconfig, "--namespace", namespace.name)
    argv = (tools.kubernetes() / "kubectl", *where, "port-forward", "--address=127.0.0.1")
    with subprocess.Popen([*argv, target, f":{port}"], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            local = re.search(r"127\.0\.0\.1:\d+", process.stdout.readline())
            assert local, f"kubectl could not forward to {target}"
            with httpx.Client(base_url=f"http://{local[0]}", timeout=60, trust_env=False) as client:
                yield client
        finally:
            process.kill()
