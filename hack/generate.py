"""Writes the files that are generated from the API types and the pods' scripts.

With --check, fails if any is out of date.
"""

import sys
from pathlib import Path

from tandem.api import crd, rbac, reference
from tandem.cli.output import as_yaml
from tandem.manifests import packing

ROOT = Path(__file__).resolve().parent.parent
NOTICE = "Generated from operator/tandem/api by `make generate`. Do not edit."


def _yaml(data: object) -> str:
    return f"# {NOTICE}\n{as_yaml([data])}"


def generated() -> dict[str, str]:
    rules = {
        "namespaced": rbac.NAMESPACED_RULES,
        "cluster": rbac.CLUSTER_RULES,
        "lease": rbac.LEASE_RULES,
        "dcgm": rbac.DCGM_RULES,
    }
    files = {
        "charts/tandem/files/rbac.yaml": _yaml(rules),
        "docs/reference/api.md": f"<!-- {NOTICE} -->\n{reference.markdown()}",
        "operator/tandem/manifests/scripts/packed.json": packing.generated(),
    }
    for definition in crd.definitions():
        for folder in ("crds", "charts/tandem/files/crds"):
            files[f"{folder}/{definition['metadata']['name']}.yaml"] = _yaml(definition)
    return files


def main() -> None:
    files = {ROOT / name: text for name, text in generated().items()}
    stale = [path for path, text in files.items() if not path.exists() or path.read_text() != text]
    if "--check" in sys.argv and stale:
        sys.exit(f"Out of date; run `make generate`: {', '.join(str(path.relative_to(ROOT)) for path in stale)}")
    for path in stale:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(files[path])


if __name__ == "__main__":
    main()
