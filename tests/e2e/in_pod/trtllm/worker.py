"""Stands in for `dynamo.trtllm`: prints its arguments, and serves as the mocker."""

import json
import os
import sys

arguments = sys.argv[1:]
print("arguments:", json.dumps(arguments), flush=True)
model, name = (arguments[arguments.index(flag) + 1] for flag in ("--model", "--served-model-name"))
mocker = ["-m", "dynamo.mocker", "--model-path", model, "--model-name", name, "--decode-speedup-ratio", "0.125"]
healthy = {"DYN_SYSTEM_USE_ENDPOINT_HEALTH_STATUS": '["generate"]'}
os.execve(sys.executable, [sys.executable, *mocker], os.environ | healthy)
