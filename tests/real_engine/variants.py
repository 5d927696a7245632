"""A short and a long variant of one model on real vLLM, behind an InferenceEndpoint."""

import time

import anthropic
import httpx
import openai
import pytest

from tandem.sandbox.waiting import wait_until
from tests.integration import endpoints
from tests.integration.serving import manifest
from tests.real_engine.deployments import MODEL, PATIENCE, metric

SHORT = 512
QUESTION = "What is the capital of France?"
# Few words and many tokens, so that only the short variant's router can tell that it does not fit.
LONG_QUESTION = f"Order number {'1234567890' * 55} has shipped. {QUESTION}"


def deploy_beside(ns, long):
    model = {"name": MODEL, "maxContextLength": SHORT}
    router = {"replicas": 1, "anthropicAPI": True}
    ns.apply(manifest("short", model=model, engine={"name": "vllm"}, prefill=None, router=router))
    ns.apply(endpoints.secret(a="key-a", b="key-b"))
    ns.apply(endpoints.manifest(long, "short", tenants=[endpoints.tenant("a"), endpoints.tenant("b")]))
    ns.wait_for("api", timeout=PATIENCE, kind="iep")
    return ns.service_url("api")


def check_clients(ns, url, long):
    def clients(key):
        options = {"api_key": key, "max_retries": 0}
        return (
            openai.OpenAI(base_url=f"{url}/v1", http_client=openai.DefaultHttpxClient(trust_env=False), **options),
            anthropic.Anthropic(base_url=url, http_client=anthropic.DefaultHttpxClient(trust_env=False), **options),
        )

    def request(text):
        messages = [{"role": "user", "content": text}]
        return {"model": MODEL, "messages": messages, "max_tokens": 12, "extra_body": {"temperature": 0}}

    first, second = clients("key-a")
    assert [each.id for each in first.models.list()] == [each.id for each in second.models.list()] == [MODEL]
    for text, deployment in ((QUESTION, "short"), (LONG_QUESTION, long)):
        chunks = first.chat.completions.create(**request(text), stream=True)
        said = ["".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)]
        with second.messages.stream(**request(text)) as stream:
            said += ["".join(stream.text_stream), second.messages.create(**request(text)).content[0].text]
        assert all("Paris" in each if text == QUESTION else each for each in said), said
        assert endpoints.answered(ns, tenant="a", deployment=deployment, code="200") == 3
    with pytest.raises(openai.BadRequestError) as refused:
        first.chat.completions.create(**request(LONG_QUESTION * 20))
    assert refused.value.response.json()["details"]["limit"] == 8192

    first, second = clients("wrong")
    with pytest.raises(openai.AuthenticationError):
        first.chat.completions.create(**request(QUESTION))
    with pytest.raises(anthropic.AuthenticationError):
        second.messages.create(**request(QUESTION))


def check_caches(ns, url):
    """On each path, a tenant finds its own prefix again, and another does not, even by naming the first one's salt."""
    (worker,) = ns.pods("short", "decode")

    def hits(key, path, body):
        def cached():
            return metric(ns, worker, "vllm:prefix_cache_hits_total")

        before, headers = cached(), {"x-api-key": key, "x-tenant-id": "api.a"}
        body |= {"model": MODEL, "cache_salt": "api.a"}
        httpx.post(url + path, json=body, headers=headers, trust_env=False, timeout=PATIENCE).raise_for_status()
        return cached() - before

    for path in ("/v1/chat/completions", "/v1/messages", "/v1/completions", "/v1/responses"):
        text = f"{path} " + "A ferry leaves the harbour at nine. " * 20
        body = {
            "/v1/completions": {"prompt": text, "max_tokens": 1},
            "/v1/responses": {"input": text, "max_output_tokens": 16},
        }.get(path, {"messages": [{"role": "user", "content": text}], "max_tokens": 1})
        hits("key-a", path, body)
        # Tenant b may have the chat template's own opening cached, from the path before.
        assert hits("key-b", path, body) <= 32 < 100 < hits("key-a", path, body), path


def check_hang_up(ns, url):
    (worker,) = ns.pods("short", "decode")
    before = metric(ns, worker, "vllm:generation_tokens_total")
    body = {"model": MODEL, "prompt": "Once", "max_tokens": SHORT - 12, "ignore_eos": True, "stream": True}
    options = {"json": body, "headers": {"x-api-key": "key-a"}, "trust_env": False, "timeout": PATIENCE}
    with httpx.stream("POST", f"{url}/v1/completions", **options) as reply:
        lines = reply.iter_lines()
        assert next(lines).startswith("data: ")
        wait_until(lambda: metric(ns, worker, "vllm:num_requests_running") == 1, "the worker to report it")

    def stands_still():
        count = metric(ns, worker, "vllm:generation_tokens_total")
        time.sleep(1)
        return count == metric(ns, worker, "vllm:generation_tokens_total")

    wait_until(stands_still, "the worker to stop", PATIENCE)
    assert metric(ns, worker, "vllm:generation_tokens_total") - before < SHORT / 2
