"""Small programs that run inside pods. They travel packed on the command line, so any image with Python will do.

Pods run what `packed.json` holds: see `packing`.
"""

import json
from importlib.resources import files

_PACKED: dict[str, str] = json.loads(files(__name__).joinpath("packed.json").read_text())


def command(name: str, *args: object) -> list[str]:
    """Runs `<name>.py` from this folder. The caller escapes arguments where the kubelet would expand them."""
    return ["python3", "-c", _PACKED[name], *map(str, args)]
