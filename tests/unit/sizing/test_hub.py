"""The hub client against real servers on loopback."""

import asyncio
import datetime
import ipaddress
import json
import logging
import ssl
from types import SimpleNamespace

import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tandem.api.resource import InferenceDeployment
from tandem.api.site import Site
from tandem.controller.lookups import RevisionResolver
from tandem.hub import Hub, HubError
from tandem.sizing import catalog
from tandem.sizing.checkpoint import Checkpoint
from tandem.sizing.facts import from_config

COMMIT, TOKEN = "a" * 40, "hf_secret"
TREE = [{"path": "config.json", "size": 1}, {"path": "model.safetensors", "size": 9}, {"path": "original"}]
TOTALS = {"safetensors": {"parameters": {"BF16": 4}, "total": 4}}
PARAMS = {"dim": 4096, "n_layers": 32, "hidden_dim": 14336, "n_heads": 32, "n_kv_heads": 8, "vocab_size": 32768}


@pytest.fixture
async def serve():
    """Starts a server whose every reply comes from `answer(request)`; gives its URL and the requests it saw."""
    runners = []

    async def start(answer, tls=None):
        seen = []

        async def handle(request):
            seen.append(request)
            reply = answer(request)
            return await reply if asyncio.iscoroutine(reply) else reply

        runners.append(runner := web.ServerRunner(web.Server(handle, handler_cancellation=True, access_log=None)))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        return f"http{'s' * bool(tls)}://127.0.0.1:{runner.addresses[0][1]}", seen

    yield start
    for runner in runners:
        await runner.cleanup()


async def ask(url, method="commit", name="org/model", revision="main", token=TOKEN, timeout=15, **site):
    hub = Hub(Site(hub_endpoint=url, **site), timeout)
    try:
        return await getattr(hub, method)(name, revision, token)
    finally:
        await hub.aclose()


def found(_):
    return web.json_response({"sha": COMMIT})


def redirect(location):
    return web.Response(status=307, headers={"Location": location})


async def test_a_revision_resolves_with_the_token_and_a_commit_needs_no_request(serve):
    url, seen = await serve(found)
    assert await ask(f"{url}/mirror/", token=f"{TOKEN}\n") == COMMIT
    assert await ask(url, revision="b" * 40) == "b" * 40
    assert [(r.path, r.headers["Authorization"]) for r in seen] == [
        ("/mirror/api/models/org/model/revision/main", f"Bearer {TOKEN}")
    ]


@pytest.mark.parametrize(
    ("revision", "sent"), [("refs/pr/1", "refs%2Fpr%2F1"), ("a?b#c", "a%3Fb%23c"), ("..", "%2E%2E")]
)
async def test_a_revision_stays_one_path_segment(serve, revision, sent):
    url, seen = await serve(found)
    await ask(url, revision=revision, token=None)
    assert seen[0].raw_path == f"/api/models/org/model/revision/{sent}?expand=sha"
    assert "Authorization" not in seen[0].headers


async def test_a_config_is_followed_within_the_hub(serve):
    url, seen = await serve(lambda r: web.json_response({"a": 1}) if r.path == "/cache" else redirect("/cache"))
    assert await ask(url, "config", revision=COMMIT) == {"a": 1}
    assert [r.path for r in seen] == [f"/org/model/resolve/{COMMIT}/config.json", "/cache"]


async def test_a_redirect_elsewhere_is_not_followed(serve):
    elsewhere, reached = await serve(found)
    url, _ = await serve(lambda _: redirect(elsewhere))
    with pytest.raises(HubError, match="another host"):
        await ask(url)
    assert reached == []


@pytest.mark.parametrize(
    ("reply", "cause", "transient", "denied"),
    [
        (lambda: web.Response(status=401, text=TOKEN), "tokenSecretRef", False, True),
        (lambda: web.Response(status=404), "does not have", False, False),
        (lambda: web.Response(status=429), "HTTP 429", True, False),
        (lambda: web.Response(status=503), "HTTP 503", True, False),
        (lambda: web.Response(text="<html>"), "JSON object", True, False),
        (lambda: web.json_response({"sha": "../x"}), "no commit", True, False),
        (lambda: web.Response(body=b" " * (16 * 2**20 + 1)), "more than 16 MiB", False, False),
        (lambda: redirect("/again"), "more than 5 times", False, False),
    ],
)
async def test_a_failure_says_why_and_never_shows_the_token(serve, caplog, reply, cause, transient, denied):
    caplog.set_level(logging.DEBUG)
    url, _ = await serve(lambda _: reply())
    with pytest.raises(HubError, match=cause) as caught:
        await ask(url)
    assert (caught.value.transient, caught.value.denied) == (transient, denied)
    assert TOKEN not in str(caught.value) + caplog.text


async def test_a_reply_that_trickles_is_given_up_on(serve):
    async def trickle(request):
        response = web.StreamResponse()
        await response.prepare(request)
        for _ in range(500):
            await response.write(b" ")
            await asyncio.sleep(0.02)
        return response

    url, _ = await serve(trickle)
    with pytest.raises(HubError, match="did not answer"):
        await ask(url, timeout=0.2)


async def test_a_token_cannot_add_a_header(serve):
    url, seen = await serve(found)
    with pytest.raises(HubError, match="tokenSecretRef"):
        await ask(url, token="a\r\nX-Other: b")
    assert seen == []


async def test_only_the_configured_proxy_is_used(serve, monkeypatch):
    (url, direct), (proxy, proxied), (stray, strayed) = [await serve(found) for _ in range(3)]
    monkeypatch.setenv("http_proxy", stray)
    monkeypatch.setenv("no_proxy", "")
    await ask(url)
    await ask(url, hub_proxy=proxy)
    assert (len(direct), len(proxied), len(strayed)) == (1, 1, 0)


async def test_a_private_certificate_is_trusted_only_when_configured(serve, tmp_path):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=hub")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    pem = builder.add_extension(address, False).sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (tmp_path / "hub.pem").write_bytes(pem + private)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "hub.pem")
    url, _ = await serve(found, tls)
    assert await ask(url, hub_ca=pem.decode()) == COMMIT
    with pytest.raises(HubError, match="CERTIFICATE_VERIFY_FAILED"):
        await ask(url)


def repository(**files):
    """Answers with `files` by a word in the path: config, params, tree or revision."""

    def answer(request):
        body = next((body for word, body in files.items() if f"/{word}" in request.path), None)
        return web.Response(status=404) if body is None else web.json_response(body)

    return answer


async def test_params_json_is_read_only_where_there_is_no_config_json(serve):
    (both, _), (one, _), (neither, _) = [
        await serve(repository(**files)) for files in ({"config": {"a": 1}, "params": {}}, {"params": {"b": 2}}, {})
    ]
    assert (await ask(both, "config"), await ask(one, "config")) == ({"a": 1}, {"b": 2})
    with pytest.raises(HubError, match=r"does not have a config\.json or params\.json"):
        await ask(neither, "config")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"tree": TREE, "revision": TOTALS}, Checkpoint({"model.safetensors": 9}, {"BF16": 4})),
        ({"tree": TREE}, Checkpoint({"model.safetensors": 9})),
        ({"revision": TOTALS}, Checkpoint(elements={"BF16": 4})),
        ({}, Checkpoint()),
        ({"tree": {"error": "no"}, "revision": {"safetensors": None}}, Checkpoint()),
        ({"tree": [*TREE, 7, {"path": "more.safetensors"}], "revision": []}, Checkpoint()),
        ({"revision": {"safetensors": {"parameters": {"BF16": 10**400}}}}, Checkpoint()),
    ],
)
async def test_the_checkpoint_is_whatever_the_hub_says_well(serve, files, expected):
    url, _ = await serve(repository(**files))
    assert await ask(url, "checkpoint", revision=COMMIT) == expected


async def frozen_facts(url, config_map=None, **model):
    async def get(*_):
        return {"data": config_map}

    resolver = RevisionResolver(SimpleNamespace(nodes=tuple, get=get), Site(hub_endpoint=url))
    spec = {"model": {"name": "org/model", "revision": COMMIT, **model}, "gpu": {"type": "h100"}, "decode": {}}
    try:
        deployment = InferenceDeployment.model_validate({"metadata": {"name": "m"}, "spec": spec})
        return catalog.restore((await resolver.freeze(deployment, None)).facts)
    finally:
        await resolver.aclose()


async def test_a_revision_has_the_size_of_the_hubs_files_only_if_it_loads_those(serve):
    url, _ = await serve(repository(params=PARAMS, tree=[{"path": "consolidated.safetensors", "size": 14_800_000_000}]))
    assert (await frozen_facts(url)).weight_bytes == pytest.approx(14.8e9, rel=1e-3)
    assert await frozen_facts(url, source={"persistentVolumeClaim": {"claimName": "weights"}}) == from_config(PARAMS)


@pytest.mark.parametrize("key", ["config.json", "params.json"])
async def test_a_config_map_may_hold_params_json_and_spares_the_hub(serve, key):
    url, seen = await serve(repository())
    assert await frozen_facts(url, {key: json.dumps(PARAMS)}, configMapRef={"name": "shape"}) == from_config(PARAMS)
    assert seen == []
