"""Starts a router that also listens on loopback, which `kubectl port-forward` dials. Arguments: those of Python."""

import os
import sys

if __name__ == "__main__":
    addresses = os.environ["POD_IPS"].split(",")
    if os.environ.get("DYN_HTTP_HOST") in addresses:
        # :: takes both families, but cannot be bound where the kernel has no IPv6.
        os.environ["DYN_HTTP_HOST"] = "::" if any(":" in address for address in addresses) else "0.0.0.0"
    if policy := os.environ.get("TANDEM_ROUTER_POLICY"):
        # Dynamo reads it only from a file, and the pod may have nowhere to write one.
        os.write(file := os.memfd_create("policy", 0), policy.encode())
        os.environ["DYN_ROUTER_POLICY_CONFIG"] = f"/proc/self/fd/{file}"
    os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
