"""`model.multimodal` on each engine, and what keeps a request's URLs away from the cluster's own addresses."""

from collections.abc import Mapping

from tandem.api.keys import DECODE
from tandem.api.revision import ImageProbe
from tandem.api.spec import Spec
from tandem.engines.base import Report, Setting, Worker
from tandem.sizing import vision
from tandem.sizing.facts import ModelFacts

FIELD, INTERNAL = "spec.model.multimodal", "spec.model.allowInternalMediaURLs"
_EMBEDDING_BUFFER_BYTES = 8 << 30
"""Dynamo fills this much host memory in each worker that receives embeddings."""
_DOMAINS = "--allowed-media-domains"
_NO_HOST = "inline.invalid"
"""To SGLang an empty list allows every host, so the list has one that cannot exist."""


def _on(worker: Worker) -> bool:
    return vision.takes_images(worker.spec, worker.facts)


def _off(worker: Worker) -> bool:
    return vision.asked(worker.spec) is False


def _source(spec: Spec) -> str:
    return "spec.encode" if spec.encode else FIELD if spec.model.multimodal is not None else ""


def switch(worker: Worker) -> Setting:
    return Setting(vision.ON, _on(worker), _source(worker.spec))


def _asks_encoder(worker: Worker) -> bool:
    return worker.spec.encode is not None and worker.reads_prompts


def vllm(worker: Worker) -> list[Setting]:
    spec, facts = worker.spec, worker.facts
    # Dynamo gives Qwen's decode workers blank embeddings, from which they work out the images' positions.
    blanks = spec.disaggregated and worker.role == DECODE and (not facts or facts.vision_family in vision.QWEN)
    has_tower = not facts or bool(facts.vision_family or facts.encoder_parameters)
    return [
        switch(worker),
        Setting(vision.TEXT_ONLY, _off(worker) and has_tower, FIELD),
        Setting("--route-to-encoder", _asks_encoder(worker), "spec.encode"),
        Setting("--enable-mm-embeds", _on(worker) and (blanks or _asks_encoder(worker)), _source(spec)),
    ]


def vllm_host_memory(worker: Worker) -> int:
    return _EMBEDDING_BUFFER_BYTES * _asks_encoder(worker)


def sglang(worker: Worker) -> list[Setting]:
    """It takes most models' media without being told to, and fetches URLs itself, past Dynamo's check."""
    may_fetch = _on(worker) or (not _off(worker) and (not worker.facts or bool(worker.facts.encoder_parameters)))
    return [
        switch(worker),
        Setting("--limit-mm-data-per-request", _off(worker) and dict.fromkeys(("image", "video", "audio"), 0), FIELD),
        Setting(_DOMAINS, may_fetch and not worker.spec.model.allow_internal_media_urls and _NO_HOST),
    ]


def env(spec: Spec) -> dict[str, str]:
    """For workers, and for routers, which fetch an image's size. Without it, both keep to public addresses."""
    return {"DYN_MM_ALLOW_INTERNAL": "1"} if spec.model.allow_internal_media_urls else {}


def check(worker: Worker, flags: Mapping[str, object], report: Report) -> None:
    spec, facts, asked = worker.spec, worker.facts, vision.asked(worker.spec)
    against = {True: vision.TEXT_ONLY, False: vision.ON, None: ""}[asked]
    if flags.get(against):
        report.refuse(_source(spec), f"contradicts {against} in extraArgs; remove one of the two")
    if asked and facts and not (facts.vision_family or facts.encoder_parameters):
        report.warn(FIELD, f"the config.json of {spec.model.name} shows no vision tower, so images will be refused")
    if spec.model.allow_internal_media_urls and _off(worker):
        report.warn(INTERNAL, "does nothing, as multimodal is false")
    if spec.engine.name == "sglang" and _on(worker) and not (spec.model.allow_internal_media_urls or _DOMAINS in flags):
        report.warn(
            INTERNAL,
            "SGLang cannot tell public addresses from the cluster's, so it takes images only as data: URLs; name your"
            f" image hosts with {_DOMAINS} in spec.engine.extraArgs, or set this to allow every address",
        )


def probe(spec: Spec, facts: ModelFacts | None) -> ImageProbe | None:
    """A deployment that has only ever served text must not lose its rollouts to a default."""
    if spec.engine.name == "mocker" or not vision.takes_images(spec, facts) or (facts and not facts.vision_family):
        return None
    return "Required" if vision.asked(spec) else "Tried"
