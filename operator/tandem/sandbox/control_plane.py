"""Command lines of etcd and Kubernetes' servers. Flags added after these override them."""

from dataclasses import dataclass
from pathlib import Path

import yaml

from tandem.sandbox import pki
from tandem.sandbox.addresses import SERVICE_NETWORK

API_PORT = 6443
_ETCD = "http://127.0.0.1:2379"
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
}
_CLIENT_FLAGS = ("--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=1000")


@dataclass(frozen=True)
class ControlPlane:
    bin: Path
    state: Path
    address: str

    @property
    def server(self) -> str:
        return f"https://{self.address}:{API_PORT}"

    @property
    def pki(self) -> Path:
        return self.state / "pki"

    @property
    def kubeconfig(self) -> Path:
        """The admin's, for use where `address` can be reached."""
        return self.pki / "admin.kubeconfig"

    @property
    def audit_log(self) -> Path:
        """Every request made by a ServiceAccount."""
        return self.state / "audit.log"

    def prepare(self) -> None:
        """Writes the files that the command lines name."""
        names = ["127.0.0.1", self.address, "10.96.0.1", "kubernetes.default", "kubernetes.default.svc"]
        pki.write_pki(self.pki, names)
        pki.kubeconfig(self.kubeconfig, self.pki, self.server)
        (self.state / "audit-policy.yaml").write_text(yaml.safe_dump(_AUDIT_POLICY))

    def etcd(self) -> list[str]:
        return [
            f"{self.bin}/etcd",
            f"--data-dir={self.state}/etcd",
            f"--listen-client-urls={_ETCD}",
            f"--advertise-client-urls={_ETCD}",
            "--listen-peer-urls=http://127.0.0.1:2380",
            "--heartbeat-interval=40",
            "--election-timeout=200",
            "--unsafe-no-fsync",
            f"--quota-backend-bytes={8 * 2**30}",  # Benchmarks outgrow the default.
        ]

    def api_server(self) -> list[str]:
        return [
            f"{self.bin}/kube-apiserver",
            f"--etcd-servers={_ETCD}",
            f"--bind-address={self.address}",
            f"--advertise-address={self.address}",
            f"--secure-port={API_PORT}",
            f"--tls-cert-file={self.pki}/server.crt",
            f"--tls-private-key-file={self.pki}/server.key",
            f"--client-ca-file={self.pki}/ca.crt",
            "--authorization-mode=RBAC",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self.pki}/accounts.key",
            f"--service-account-signing-key-file={self.pki}/accounts.key",
            f"--service-cluster-ip-range={SERVICE_NETWORK}",
            f"--audit-policy-file={self.state}/audit-policy.yaml",
            f"--audit-log-path={self.audit_log}",
        ]

    def controller_manager(self) -> list[str]:
        return [
            f"{self.bin}/kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            f"--root-ca-file={self.pki}/ca.crt",
            f"--service-account-private-key-file={self.pki}/accounts.key",
            f"--flex-volume-plugin-dir={self.state}/volume-plugins",
            *_CLIENT_FLAGS,
        ]

    def scheduler(self) -> list[str]:
        return [f"{self.bin}/kube-scheduler", f"--kubeconfig={self.kubeconfig}", *_CLIENT_FLAGS]
