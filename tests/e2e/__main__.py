"""Runs the end-to-end tests on two throwaway nodes, or on your own cluster. Other arguments go to pytest."""

import argparse
import sys
from pathlib import Path

import pytest

from tandem.sandbox.errors import SandboxError
from tandem.toolchain.errors import ToolchainError
from tests.e2e import release
from tests.e2e.cluster import Cluster
from tests.e2e.nodes.local import run_on_local_cluster


class Given:
    """A pytest plugin, in which conftest.py finds the cluster."""

    def __init__(self, cluster: Cluster) -> None:
        self.__name__, self.cluster = "given-cluster", cluster


def run_tests(cluster: Cluster, arguments: list[str]) -> int:
    folder = Path(__file__).parent
    return pytest.main([f"--override-ini=testpaths={folder}", *arguments], plugins=[Given(cluster)])


def run_on_own_cluster(cluster: Cluster, arguments: list[str]) -> int:
    if taken := cluster.kubectl("get", "namespace", *release.NAMESPACES, "--ignore-not-found", "--output=name"):
        raise SandboxError(f"The tests would delete {' and '.join(taken.split())}. Remove what is left there first.")
    nodes = [node["metadata"]["name"] for node in cluster.get_nodes()]
    try:
        for node in nodes:
            cluster.set_gpus(node, 8)
        # Those tests need the images and the network of the throwaway nodes.
        return run_tests(cluster, [f"--ignore={Path(__file__).with_name('two_nodes')}", *arguments])
    finally:
        release.remove(cluster)
        for node in nodes:
            cluster.set_gpus(node, None)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.e2e", description=__doc__, allow_abbrev=False)
    own = parser.add_argument_group("your own cluster (give all four)")
    own.add_argument("--kubeconfig", type=Path, help="its current context must be an administrator's")
    own.add_argument("--operator-image", help="built from the Dockerfile, as NAME:TAG")
    own.add_argument("--dynamo-image", help="has ai-dynamo, and runs as user 1000")
    own.add_argument("--model-path", help="a folder in that image with a model's config and tokenizer")
    options, arguments = parser.parse_known_args()
    if not any(vars(options).values()):
        return run_on_local_cluster(lambda cluster: run_tests(cluster, arguments))
    if not all(vars(options).values()):
        parser.error("--kubeconfig, --operator-image, --dynamo-image and --model-path go together")
    try:
        # A resource of our own leaves the cluster's real GPUs alone.
        return run_on_own_cluster(Cluster(**vars(options), gpu_resource="e2e.tandem.dev/gpu"), arguments)
    except (SandboxError, ToolchainError) as error:
        print(error, file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
