"""Gives an imported manifest's workers to the engine's own argument parser, which knows more flags than `plan`."""

import re
import shutil
from pathlib import Path

from tandem.api.base import Json
from tandem.api.resource import InferenceDeployment
from tandem.api.site import Site
from tandem.revision.freeze import Lookups, freeze
from tests.engines.environments import Parser
from tests.engines.specs import CONFIGS, SMALL, launches

_ARGPARSE = re.compile(r"error: ((?:unrecognized arguments|argument |ambiguous option).*)")


class Engines:
    """A small model stands in for each, so only what argparse says counts."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.parsers: dict[str, Parser] = {}
        shutil.copy(CONFIGS / f"{SMALL.replace('/', '--')}.json", folder / "config.json")

    def refusal(self, manifest: Json) -> str | None:
        deployment = InferenceDeployment.model_validate({"metadata": {"name": "m"}, "spec": manifest["spec"]})
        revision = freeze(deployment, Lookups(), Site(), None)
        if revision.engine not in self.parsers:
            self.parsers[revision.engine] = Parser(revision.engine, self.folder)
        for role in revision.resolved.pools:
            argv, env = launches(revision, role, self.folder)[0]
            argv[1 + next(at for at, word in enumerate(argv) if word in ("--model", "--model-path"))] = str(self.folder)
            if refused := _ARGPARSE.search(self.parsers[revision.engine].ask("parse", argv, env=env).get("error", "")):
                return refused[1][:200]
        return None

    def close(self) -> None:
        for parser in self.parsers.values():
            parser.close()
