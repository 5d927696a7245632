"""Each engine's flags for speculative decoding, as `model.speculative`."""

from tandem.api.base import Json
from tandem.migrate.options import Option
from tandem.migrate.pool import Pool

_VLLM, _SGLANG, _TRT = "--speculative-config", "--speculative-", "--trtllm.speculative_config"
_METHODS = {
    **{name: name for name in ("eagle", "eagle3", "mtp", "ngram", "dflash", "dspark", "medusa", "suffix", "pard")},
    **dict.fromkeys(("draft_model", "standalone", "draft_target", "drafttarget"), "draft"),
    "nextn": "mtp",
    "sa": "suffix",
    "[ngram]": "ngram",
}


def translate(pool: Pool) -> None:
    """What the field cannot say exactly stays as flags."""
    get = pool.options.get
    method = get(f"{_VLLM}.method", f"{_SGLANG}algorithm", f"{_TRT}.decoding_type")
    draft = get(
        *(f"{_VLLM}.model", f"{_SGLANG}draft-model-path", f"{_TRT}.speculative_model", f"{_TRT}.speculative_model_dir")
    )
    tokens = get(
        *(f"{_VLLM}.num_speculative_tokens", f"{_SGLANG}num-steps"),
        *(f"{_TRT}.max_draft_len", f"{_TRT}.num_nextn_predict_layers"),
    )
    written = method.text.lower() if method else ""
    name = "mtp" if written.endswith("_mtp") else _METHODS.get(written)
    if not (method and name and tokens and tokens.count and tokens.count <= 32):
        return
    taken = [method, tokens, *filter(None, [draft])]
    if pool.engine == "sglang":
        name = "mtp" if name == "eagle" and not draft else name
        if (chain := _chain(pool, tokens.count)) is None or name not in ("mtp", "eagle", "eagle3", "draft"):
            return
        taken += chain
    value: Json = {"method": name}
    value |= {"tokens": tokens.count} if tokens.count != 3 else {}
    value |= {"draftModel": {"name": draft.text}} if draft else {}
    put = pool.agreed("model.speculative", value, *(pool.options.left.pop(each.name) for each in taken))
    for option in list(pool.options.left.values()):
        if option.name.startswith((f"{_VLLM}.", f"{_TRT}.")):
            pool.add(pool.as_flag(pool.options.left.pop(option.name))).needs = [put]


def _chain(pool: Pool, steps: int) -> list[Option] | None:
    """SGLang's flags for one chain of tokens. None if they describe a tree."""
    width, total = pool.options.get(f"{_SGLANG}eagle-topk"), pool.options.get(f"{_SGLANG}num-draft-tokens")
    return [width, total] if width and total and (width.count, total.count) == (1, steps + 1) else None
