"""Which number format each part of a checkpoint is stored in."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Literal

from tandem.sizing.config import Config

Format = Literal["bf16", "fp8", "int8", "nvfp4", "mxfp4", "int4"]
# Scales included: NVFP4 has one byte per 16 weights, MXFP4 one per 32, INT4 two per 32 to 128.
BYTES: dict[Format, float] = {"bf16": 2, "fp8": 1, "int8": 1, "nvfp4": 0.5625, "mxfp4": 0.53125, "int4": 0.53125}
_SPELLINGS: tuple[tuple[str, Format], ...] = (
    ("mxfp4", "mxfp4"),
    ("fp4", "nvfp4"),
    ("int4|w4a|awq|gptq|bitsandbytes|bnb|4bit|wna16", "int4"),
    ("fp8|^modelopt$", "fp8"),
    ("int8|w8a|8bit", "int8"),
)
_PARTS = ("attention", "dense", "shared", "routed")


@dataclass(frozen=True)
class Precision:
    attention: Format = "bf16"
    dense: Format = "bf16"
    shared: Format = "bf16"
    routed: Format = "bf16"
    kv: Format = "bf16"
    block: int = 0
    """The side of an FP8 scale block. A weight cannot be cut inside one."""

    @property
    def quantized(self) -> bool:
        return any(getattr(self, part) != "bf16" for part in _PARTS)

    def throughout(self, fmt: Format) -> "Precision":
        return replace(self, attention=fmt, dense=fmt, shared=fmt, routed=fmt)


def named(word: str) -> Format | None:
    """The format in a word such as `modelopt_fp4`, `awq_marlin` or `Llama-3.1-8B-FP8`."""
    return next((fmt for pattern, fmt in _SPELLINGS if re.search(pattern, word.lower())), None)


def hinted(model_name: str) -> Format | None:
    """The format that a checkpoint's name claims."""
    return named(model_name.rstrip("/").rsplit("/", 1)[-1])


def read(config: Config, layers: int) -> Precision | None:
    """None for a quantization scheme that is not known here."""
    scheme, compressed = config.section("quantization_config"), bool(config.items("compress_ratios"))
    if not scheme.values:
        return Precision(kv="fp8" if compressed else "bf16")
    mixed = scheme.section("quantized_layers").values
    base = (named(scheme.word("quant_method").removeprefix("modelopt")) or "bf16") if mixed else _format(scheme)
    if base is None:
        return None
    formats: dict[str, Format] = dict.fromkeys(_PARTS, base)
    if config.word("expert_dtype") == "fp4":
        formats["routed"] = "mxfp4"
    if mixed:
        formats |= _most_common(mixed)
    else:
        skipped = scheme.items("ignore", "exclude_modules", "modules_to_not_convert", "ignored_layers")
        formats |= dict.fromkeys(_skipped_parts(skipped, layers), "bf16")
    fp8_kv = compressed or scheme.get("kv_cache_scheme") or named(scheme.word("kv_cache_quant_algo")) == "fp8"
    attention, dense, shared, routed = (formats[part] for part in _PARTS)
    return Precision(attention, dense, shared, routed, "fp8" if fp8_kv else "bf16", scheme.size("weight_block_size"))


def _format(scheme: Config) -> Format | None:
    groups = scheme.section("config_groups")
    weights = groups.section(next(iter(groups.values), "")).section("weights")
    bits = weights.size("num_bits") or scheme.size("bits", "w_bit") or (8 if scheme.get("load_in_8bit") else 0)
    if not bits:
        return named(scheme.word("quant_algo", "quant_method"))
    if weights.word("type") == "float":
        return "fp8" if bits == 8 else "mxfp4" if weights.size("group_size") == 32 else "nvfp4"
    return "int8" if bits == 8 else "int4" if bits == 4 else None


def _part(module: str) -> str | None:
    """The part that a module name or pattern stands for. Norms, routers and encoders weigh too little to count."""
    if re.search(r"norm|bias|router|vis(ion|ual)|indexer|conv|mtp|gate[$*]?$", module):
        return None
    if "shared_expert" in module:
        return "shared"
    if "experts" in module:
        return "routed"
    if re.search(r"(attn|attention)[.*]*$|o(ut)?_proj", module):
        return "attention"
    return "dense" if re.search(r"mlp|feed_forward", module) else None


def _skipped_parts(modules: list[object], layers: int) -> list[str]:
    """The parts that are left unquantized in most layers."""
    covered: dict[str, set[int]] = {}
    for module in map(str, modules):
        if part := _part(module):
            index = re.search(r"layers\.(\d{1,4})", module)
            covered.setdefault(part, set()).update([int(index[1])] if index else range(layers))
    return [part for part, indices in covered.items() if len(indices) > layers / 2]


def _most_common(modules: dict[str, object]) -> dict[str, Format]:
    votes = Counter((_part(name), Config(entry).word("quant_algo")) for name, entry in modules.items())
    return {part: fmt for (part, word), _ in reversed(votes.most_common()) if part and (fmt := named(word))}
