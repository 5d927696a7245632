"""What the rollout tests start from, and what they hold true throughout."""

from tests.unit.plan.virtual import VirtualCluster


def serving(prefill=2, decode=2, **more):
    return VirtualCluster(**{"prefill": {"replicas": prefill}, "decode": {"replicas": decode}} | more).ready()


def always_serves(cluster):
    def check():
        assert cluster.routable(), "no revision has a whole pair"

    cluster.checks.append(check)


def never_dips(cluster, **least):
    def check():
        for role, count in least.items():
            assert sum(len(cluster.pods(role, name, ready=True)) for name in cluster.routable()) >= count

    cluster.checks.append(check)


def uids(cluster, revision=None):
    return {pod.uid for pod in cluster.pods(revision=revision)}
