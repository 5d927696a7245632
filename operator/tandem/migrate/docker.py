"""The options of `docker run`, and what an image starts when it is given only arguments."""

import re
from dataclasses import dataclass, field

from tandem.engines.base import words as names
from tandem.migrate.ledger import Ledger

PROGRAMS = ("docker", "podman", "nerdctl")
_SWITCHES = names("--rm --detach --interactive --tty --privileged --init --read-only --replace --publish-all --quiet")
_REASONS = {
    "--gpus --runtime --device": "pods get as many GPUs as spec.decode.parallelism needs",
    "-v --volume --mount": "a folder of one machine; for weights, use spec.model.source or spec.model.cache",
    "-p --publish --network --net": "clients reach port 8000 of the Service",
    "--ipc --shm-size": "Tandem mounts its own /dev/shm",
    "--env-file": "its variables are not in the input; set them in spec.workers.podTemplate",
}
IMAGE_LACKS_DYNAMO = "workers need an image with Dynamo, so they get Tandem's; name your own in spec.engine.image"


@dataclass
class Run:
    image: str = ""
    entrypoint: list[str] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)
    env: list[str] = field(default_factory=list)


def read(words: list[str], ledger: Ledger, where: str) -> Run:
    run, rest = Run(), list(words)
    while rest and rest[0].startswith("-"):
        word = rest.pop(0)
        name, attached, value = word.partition("=")
        if re.match(r"-[evp][^=]", word):
            name, value = word[:2], word[2:]
        elif rest and not (attached or name in _SWITCHES or re.fullmatch(r"-[ditPq]+", name)):
            value = "" if rest[0].startswith("--") else rest.pop(0)
        if name in ("-e", "--env"):
            run.env.append(value if re.match(r"[A-Za-z_]\w*(=|$)", value) else "")
        if name == "--entrypoint":
            run.entrypoint = value.split()
        elif name not in ("-e", "--env") or not run.env[-1]:
            reason = next((why for options, why in _REASONS.items() if name in options.split()), "it is Docker's own")
            ledger.drop(reason, ledger.open(f"{where}: docker run {name}", value or True))
    run.env = list(filter(None, run.env))
    if rest:
        run.image, *run.arguments = rest
        ledger.drop(IMAGE_LACKS_DYNAMO, ledger.open(f"{where}: docker run", run.image))
    return run


def entrypoint(image: str, arguments: list[str]) -> list[str]:
    """Empty if neither the image's name nor the arguments tell."""
    flags = {word.partition("=")[0].partition(" ")[0].replace("_", "-") for word in arguments}
    serve = ["serve"] * (arguments[:1] != ["serve"])
    if not arguments or arguments[0].endswith((".sh", ".py")) or re.match(r"(/usr)?/bin/", arguments[0]):
        return []
    if serve and "vllm-openai" not in image and not re.search(r"^\W|\w/\w", arguments[0]):
        return []
    if "sglang" in image.lower() or ("--model-path" in flags and "vllm" not in image.lower()):
        return ["sglang", *serve]
    own = {"--tensor-parallel-size", "--max-model-len", "--gpu-memory-utilization", "--served-model-name"}
    other = re.search(r"router|proxy|sidecar|exporter|bench", image.rpartition("/")[2])
    return ["vllm", *serve] if (re.search(r"vllm|llm-d", image.lower()) or flags & own) and not other else []
