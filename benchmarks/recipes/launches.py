"""What the first pod of a pool runs: in the published recipe, and as Tandem renders it."""

import json
import re
import shlex
from dataclasses import dataclass

import yaml

from benchmarks.recipes.configs import config_of, folder_of
from benchmarks.recipes.recipes import Recipe
from tandem.api.base import Json
from tandem.api.revision import Revision
from tandem.api.site import Site
from tandem.revision.freeze import Lookups, freeze
from tests.engines.specs import launches

_PLUMBING = re.compile(
    r"HF_\w+|HOME|USER|POD_\w+|TANDEM_\w+|CONTAINER_NAME|\w+_CACHE_(DIR|ROOT|HOME)"
    r"|DYN_(NAMESPACE\w*|DISCOVERY_\w+|SYSTEM_\w+|KUBE_\w+)"
)
"""These say where files and peers are, and leave the engine's work as it is."""


@dataclass(frozen=True)
class Launch:
    argv: list[str]
    env: dict[str, str]
    under_dynamo: bool
    shape: Json
    """What the command line does not say."""


def published(recipe: Recipe, role: str) -> Launch:
    pool = recipe.pools[role]
    args, env, options = (f"{getattr(recipe, part)} {getattr(pool, part)}" for part in ("args", "env", "options"))
    for one in recipe.translations:
        if one.was in env:
            args, env = f"{args} {one.now}", env.replace(one.was, "")
        else:
            args, options = args.replace(one.was, one.now), options.replace(one.was, one.now)
    argv = shlex.split(args)
    if options.strip():
        argv += ["--override-engine-args", json.dumps(_nested(options))]
    for mark, name in recipe.models.items():
        argv = [re.sub(rf"\b{mark}\b", f"./{folder_of(name)}", word) for word in argv]
    shape = {"replicas": pool.replicas, "gpus": pool.gpus, "router": recipe.router}
    return Launch(argv, dict(word.split("=", 1) for word in env.split()), recipe.program.startswith("dynamo"), shape)


def _nested(options: str) -> Json:
    tree: Json = {}
    for word in options.split():
        path, value = word.split("=", 1)
        *parents, key = path.split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[key] = yaml.safe_load(value)
    return tree


def revision_of(recipe: Recipe) -> Revision:
    """Raises Refusal."""
    return freeze(recipe.deployment, Lookups(config_of(recipe.models["MODEL"]), "a" * 40, "b" * 40), Site(), None)


def rendered(recipe: Recipe, revision: Revision, role: str) -> Launch:
    spec = recipe.deployment.spec
    argv, env = launches(revision, role, ".")[0]
    # A snapshot is found through the pod's mounts, so a wrong path finds no model.
    for mount in revision.templates[role]["spec"]["containers"][0]["volumeMounts"]:
        if repository := re.fullmatch(r".*models--([^/]+)", mount.get("subPath", "")):
            argv = [re.sub(rf"{mount['mountPath']}/snapshots/\w+", f"./{repository[1]}", word) for word in argv]
    env = {
        name: value.replace("$(POD_IP)", "127.0.0.1") for name, value in env.items() if not _PLUMBING.fullmatch(name)
    }
    shape = {
        "replicas": spec.pools[role].replicas or 1,
        "gpus": revision.resolved.pools[role].layout.gpus,
        "router": recipe.router and spec.router.mode,
    }
    return Launch(argv, env, True, shape)
