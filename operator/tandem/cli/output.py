"""Kubernetes objects as YAML that people can read: no anchors, keys in their order, scripts as blocks."""

from collections.abc import Iterable

import yaml

from tandem.cli.documents import scalar


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # PyYAML would leave N and 1e-3 bare, which kubectl reads as a boolean and a number.
        style = "|" if "\n" in data else None if isinstance(scalar(data), str) else "'"
        return self.represent_scalar("tag:yaml.org,2002:str", data, style=style)


_Dumper.add_representer(str, _Dumper.represent_str)


def as_yaml(documents: Iterable[object], *, explicit_start: bool = False) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=120, explicit_start=explicit_start)


def as_flow(value: object) -> str:
    """On one line."""
    return yaml.dump([value], Dumper=_Dumper, default_flow_style=True, sort_keys=False, width=2**30)[1:-2]
