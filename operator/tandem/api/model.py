"""`spec.model`: which weights, where they come from, and how they are served."""

import re
from typing import Annotated, Literal

from pydantic import Field

from tandem.api.base import Rule, Written
from tandem.api.fields import FreeForm, ObjectName, Word

_HUB_PART = r"[A-Za-z0-9_][-A-Za-z0-9_.]*"
_SEPARATORS = r",\x00-\x20\x7f-\xa0"  # not \s, which Go and pydantic read differently
ModelName = Annotated[str, Field(max_length=512, pattern=rf"^(/[^\x00-\x1f]+|{_HUB_PART}(/{_HUB_PART})?)$")]
BUCKETS = ("s3://", "gs://")
_BUCKET = r"(s3|gs)://[A-Za-z0-9][-A-Za-z0-9_.]*(/[-A-Za-z0-9_.=@+]*[-A-Za-z0-9_=@+])*/?"
ModelOrBucket = Annotated[
    str, Field(max_length=512, pattern=rf"^(/[^\x00-\x1f]+|{_HUB_PART}(/{_HUB_PART})?|{_BUCKET})$")
]
_IN_BUCKET = "self.name.matches('^(s3|gs)://')"
_HAS_SOURCE = "has(self.source) && (has(self.source.persistentVolumeClaim) || has(self.source.image))"
GitRevision = Annotated[str, Field(max_length=255, pattern=r"^[A-Za-z0-9_][-A-Za-z0-9_./+]*$")]


class SecretKey(Written):
    name: ObjectName
    """A Secret in this namespace."""
    key: Annotated[str, Field(max_length=253, pattern=r"^[-._a-zA-Z0-9]+$")] = "token"
    """The key that holds the token."""


class SecretRef(Written):
    name: ObjectName
    """A Secret in this namespace."""


class ConfigMapRef(Written):
    name: ObjectName
    """A ConfigMap in this namespace with the key `config.json`, or Mistral's `params.json`."""


class Claim(Written):
    claim_name: ObjectName
    """A PersistentVolumeClaim in this namespace, mounted read-only."""
    sub_path: Annotated[str, Field(max_length=512)] = ""
    """The folder inside the volume that holds `config.json`."""

    rules = (
        Rule(
            "!has(self.subPath) || !(self.subPath.startsWith('/') || '..' in self.subPath.split('/'))",
            lambda claim: not (claim.sub_path.startswith("/") or ".." in claim.sub_path.split("/")),
            "must be a relative path without '..'",
            "subPath",
        ),
    )


class ImageSource(Written):
    reference: Annotated[str, Field(max_length=512, pattern=r"^[A-Za-z0-9][-A-Za-z0-9_.:/@]*$")]
    """Such as `registry.example.com/qwen@sha256:...`. It is pulled with the pod's `imagePullSecrets`."""
    sub_path: Annotated[str, Field(max_length=512)] = ""
    """The folder inside the image that holds `config.json`."""

    rules = Claim.rules


class Source(Written):
    persistent_volume_claim: Claim | None = None
    """A volume that already holds the weights."""
    image: ImageSource | None = None
    """An OCI image that holds them, mounted as an image volume."""

    rules = (
        Rule(
            "!(has(self.persistentVolumeClaim) && has(self.image))",
            lambda s: not (s.persistent_volume_claim and s.image),
            "set persistentVolumeClaim or image, not both",
            "image",
        ),
    )

    @property
    def given(self) -> bool:
        return bool(self.persistent_volume_claim or self.image)


class Cache(Written):
    claim_name: ObjectName
    """A PersistentVolumeClaim that every worker's node can mount (ReadWriteMany)."""
    pod_template: FreeForm = Field(default_factory=dict)
    """Merged over the download Job's pod."""


class DraftModel(Written):
    name: ModelName
    """Hub id, or an absolute path inside the pod."""
    revision: GitRevision = "main"
    """Branch, tag or commit. Resolved to a commit once."""
    source: Source = Source()
    """Weights that are already there."""


_NEED_A_DRAFT = ["eagle", "eagle3", "dflash", "medusa", "pard", "uno", "draft"]
DRAFTLESS = ["ngram", "suffix"]
"""These methods look for repeats in the text, and load no weights."""


class Speculative(Written):
    method: Literal["eagle3", "mtp", "ngram", "draft", "eagle", "dflash", "dspark", "medusa", "pard", "suffix", "uno"]
    """How tokens are proposed."""
    tokens: Annotated[int, Field(ge=1, le=32)] = 3
    """Tokens proposed per step."""
    draft_model: DraftModel | None = None
    """The proposing model. `mtp` and `dspark` need one only if the model's own checkpoint lacks their layers."""
    pool: Literal["decode"] | None = None
    """Only this pool speculates. Default: every pool."""

    rules = (
        Rule(
            f"!(self.method in (has(self.draftModel) ? {DRAFTLESS} : {_NEED_A_DRAFT}))",
            lambda s: s.method not in (DRAFTLESS if s.draft_model else _NEED_A_DRAFT),
            "ngram and suffix take no draftModel, mtp and dspark may have one, and the other methods need one",
            "draftModel",
        ),
    )


class StructuredOutputs(Written):
    backend: Word = "xgrammar"
    """The engine's grammar backend."""


class LoopGuard(Written):
    max_repeated_tokens: Annotated[int, Field(ge=32, le=16384)] = 256
    """How many tokens in a row may only repeat those just before. Rules and tables get four times as many."""


class Yarn(Written):
    factor: Annotated[float, Field(ge=1, le=1024)]
    """How many times longer the context becomes."""
    original_context_length: Annotated[int, Field(ge=16, le=100_000_000)]
    """The length that the model was trained on. Its model card has both."""

    @property
    def context(self) -> int:
        return int(self.factor * self.original_context_length)


class AdapterSource(Written):
    persistent_volume_claim: Claim
    """A volume with the adapter. Here `subPath` is the folder that holds `adapter_config.json`."""


class Adapter(Written):
    name: Annotated[str, Field(max_length=128, pattern=r"^[A-Za-z0-9][-A-Za-z0-9_./]*$")]
    """The `model` that clients ask for."""
    repository: Annotated[str, Field(max_length=512, pattern=rf"^({_HUB_PART}(/{_HUB_PART})?|{_BUCKET})$")] | None = (
        None
    )
    """Hub id, or a folder at `s3://` or `gs://`."""
    revision: GitRevision = "main"
    """Branch, tag or commit, resolved once. For a bucket or a claim, any label: a new one reads the files again."""
    source: AdapterSource | None = None
    """In place of `repository`."""
    base_model: Annotated[str, Field(max_length=512)] | None = None
    """The model that its config must name as its base. Default: `model.name`."""

    rules = (
        Rule(
            "has(self.repository) != has(self.source)",
            lambda a: (a.repository is None) != (a.source is None),
            "set either repository or source",
            "repository",
        ),
    )

    @property
    def on_hub(self) -> bool:
        return self.repository is not None and not self.repository.startswith(BUCKETS)


class AdapterSettings(Written):
    max_rank: Literal[8, 16, 32, 64, 128, 256, 320, 512] = 64
    """The highest rank that an adapter may have."""
    slots: Annotated[int, Field(ge=1, le=128)] = 4
    """How many adapters one batch may mix. Each slot takes GPU memory."""
    claim_names: Annotated[list[ObjectName], Field(max_length=16)] = Field(default_factory=list)
    """Claims to keep mounted, so that adapters on them come and go without a restart."""


class Model(Written):
    name: ModelOrBucket
    """Hub id such as `Qwen/Qwen3-32B`, a folder at `s3://` or `gs://`, or an absolute path inside the pod."""
    revision: GitRevision = "main"
    """Branch, tag or commit. Resolved to a commit once, the same for every pool."""
    served_name: Annotated[str, Field(max_length=255, pattern=rf"^([^-{_SEPARATORS}][^{_SEPARATORS}]*)?$")] = ""
    """The `model` that clients ask for. Default: `name`."""
    token_secret_ref: SecretKey | None = None
    """The hub token, for gated or private models."""
    credentials_secret_ref: SecretRef | None = None
    """For buckets. Its keys, such as `AWS_ACCESS_KEY_ID`, become the pods' variables. Default: the pod's identity."""
    config_map_ref: ConfigMapRef | None = None
    """The model's `config.json`, for checking layouts where the operator cannot read it from the hub."""
    source: Source = Source()
    """Weights that are already there: nothing is downloaded."""
    cache: Cache | None = None
    """One Job downloads the weights to this volume before any GPU is held."""
    trust_remote_code: bool = False
    """Lets the engine run the Python code in the model's repository."""
    max_context_length: Annotated[int, Field(ge=16, le=100_000_000)] | None = None
    """The longest prompt plus reply, in tokens. Default: the model's own."""
    yarn: Yarn | None = None
    """Stretches the model's context with YaRN. Answers to short prompts change too. Only on vLLM."""
    quantization: Word | None = None
    """Such as `fp8`. Default: what the checkpoint declares."""
    tool_call_parser: Word | None = None
    """Dynamo's parser for tool calls, such as `hermes`."""
    reasoning_parser: Word | None = None
    """Dynamo's parser for reasoning, such as `qwen3`."""
    structured_outputs: StructuredOutputs | None = None
    """Constrained decoding for JSON schemas and grammars."""
    speculative: Speculative | None = None
    """Speculative decoding."""
    multimodal: bool | None = None
    """Takes images. Default: on, if the model has a vision tower."""
    allow_internal_media_urls: bool = Field(False, alias="allowInternalMediaURLs")
    """Lets a request's media URLs use `http://` and name any address, also inside the cluster."""
    loop_guard: LoopGuard | None = None
    """Ends a reply that has collapsed into a loop. Only on vLLM."""
    adapters: Annotated[list[Adapter], Field(max_length=128)] | None = None
    """LoRA adapters. While this list is there, even empty, editing it restarts no worker. Only on vLLM."""
    adapter_settings: AdapterSettings | None = None
    """The workers' room for adapters. Changing it is a rollout."""

    rules = (
        Rule(
            "!has(self.adapters) || self.adapters.all(a, self.adapters.exists_one(b, a.name == b.name) && a.name != "
            "(has(self.servedName) && self.servedName != '' ? self.servedName : self.name))",
            lambda m: len({m.served, *(a.name for a in m.adapters or ())}) == 1 + len(m.adapters or ()),
            "each adapter needs a name of its own, other than the model's",
            "adapters",
        ),
        Rule(
            "has(self.adapters) || !has(self.adapterSettings)",
            lambda m: m.adapters is not None or m.adapter_settings is None,
            "has no effect without adapters; add `adapters: []`, or remove it",
            "adapterSettings",
        ),
        Rule(
            f"!(has(self.cache) && {_HAS_SOURCE})",
            lambda m: not (m.cache and m.source.given),
            "set source (the weights are there) or cache (download them), not both",
            "cache",
        ),
        Rule(
            "!(has(self.cache) && self.name.startsWith('/'))",
            lambda m: not (m.cache and m.name.startswith("/")),
            "cache downloads the weights, so name must be a hub id or a bucket and not a path",
            "cache",
        ),
        Rule(
            f"!({_IN_BUCKET} && {_HAS_SOURCE})",
            lambda m: not (m.in_bucket and m.source.given),
            "name is a bucket, so the weights come from there; remove source, or give another name",
            "source",
        ),
        Rule(
            f"!({_IN_BUCKET} && has(self.revision)) || self.revision.matches('^(main|[0-9a-f]{{40}})$')",
            lambda m: not m.in_bucket or bool(re.fullmatch("main|[0-9a-f]{40}", m.revision)),
            "a bucket has no branches; remove it, or give the fingerprint from status.resolved.modelCommit",
            "revision",
        ),
    )

    @property
    def in_bucket(self) -> bool:
        return self.name.startswith(BUCKETS)

    @property
    def adapter_room(self) -> AdapterSettings:
        return self.adapter_settings or AdapterSettings()

    @property
    def adapter_claims(self) -> list[str]:
        used = (adapter.source.persistent_volume_claim.claim_name for adapter in self.adapters or () if adapter.source)
        return sorted({*self.adapter_room.claim_names, *used})

    @property
    def served(self) -> str:
        return self.served_name or self.name
