"""Starts a router that also listens on loopback, which `kubectl port-forward` dials. Arguments: those of Python."""

import os
import sys

if __name__ == "__main__":
    addresses = os.environ["POD_IPS"].split(",")
    if os.environ.get("DYN_HTTP_HOST") in addresses:
        # :: takes both families, but cannot be bound where the kernel has no IPv6.
        os.environ["DYN_HTTP_HOST"] = "::" if any(":" in address for address in addresses) else "0.0.0.0"
    os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
