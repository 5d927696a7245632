"""The sandbox's addresses, which exist only inside it."""

from ipaddress import IPv4Network

POD_NETWORK = IPv4Network("10.244.0.0/16")
SERVICE_NETWORK = "10.96.0.0/16"
HOST_IP = "10.244.0.1"
"""Where the control plane listens. Kubernetes refuses loopback addresses in EndpointSlices."""
KUBELET_PORT = 10250
HUB_PORT = 18000
HUB = f"http://{HOST_IP}:{HUB_PORT}"
