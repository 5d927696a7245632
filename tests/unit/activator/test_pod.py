import asyncio
import json
import os
import sys

from aiohttp import web
from click.testing import CliRunner

from tandem.activator.__main__ import main
from tandem.api import keys
from tandem.api.resource import Metadata
from tandem.api.site import Site
from tandem.api.spec import Spec
from tandem.dataplane.demand import held
from tandem.dataplane.http import url
from tandem.manifests import activator
from tests.unit.dataplane.pods import address, until

NAME = "/models/$(POD_IP)"


def template(**fields):
    spec = Spec.model_validate({"model": {"name": "org/m"}, "decode": {}, **fields})
    return activator.build_deployment(Metadata(name="qwen", namespace="ns"), spec, NAME, Site())["spec"]["template"]


def test_the_pod_is_restricted_undiscoverable_and_outlasts_its_drain():
    pod = template(drainTimeout="2m")
    [container] = pod["spec"]["containers"]
    assert pod["metadata"]["labels"][keys.ROLE_LABEL] == "activator"
    assert keys.DISCOVERABLE_LABEL not in pod["metadata"]["labels"]
    assert pod["spec"]["securityContext"] == {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}
    assert "--drain-timeout=120.0" in container["args"]
    assert pod["spec"]["terminationGracePeriodSeconds"] > 120 + container["lifecycle"]["preStop"]["sleep"]["seconds"]


def test_the_pod_runs_where_the_routers_do_and_takes_nothing_else_from_them():
    placement = {"nodeSelector": {"a": "b"}, "tolerations": [{"key": "c"}], "imagePullSecrets": [{"name": "d"}]}
    pod = template(router={"podTemplate": {"spec": placement | {"hostNetwork": True}}})
    assert pod["spec"] == template()["spec"] | placement


def test_outside_a_cluster_it_says_what_to_set():
    arguments = template()["spec"]["containers"][0]["args"]
    env = {"POD_NAMESPACE": "ns", "KUBECONFIG": None, "KUBERNETES_SERVICE_HOST": None}
    result = CliRunner().invoke(main, arguments, env=env)
    assert (result.exit_code, "set KUBECONFIG" in result.stderr) == (1, True)


async def test_the_rendered_command_finds_a_router_and_serves_what_it_holds_after_sigterm(pods, http, tmp_path):
    async def route(request):
        return web.json_response({"namespaces": {"q": {"ready": True}}, "from": request.method})

    router, bystander = [await pods.start(8000, route) for _ in range(2)]
    leaving = {"addresses": [bystander.ip], "conditions": {"terminating": True}}
    slices = [
        {"ports": None, "endpoints": None},
        {"ports": [{"name": "system"}], "endpoints": [{"addresses": [bystander.ip]}]},
        {"ports": [{"name": "http"}], "endpoints": [leaving]},
    ]
    api = await pods.start(6443, json.dumps({"items": slices}))
    kubeconfig = {
        "clusters": [{"name": "c", "cluster": {"server": f"http://{api.ip}:6443"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "users": [{"name": "u", "user": {"token": "t"}}],
        "current-context": "c",
    }
    (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
    ip, [container] = address(), template()["spec"]["containers"]
    env = {"KUBECONFIG": str(tmp_path / "kubeconfig"), "POD_NAMESPACE": "ns", "no_proxy": "*"}
    arguments = [word.replace("$$", "$") for word in container["command"][1:] + container["args"]]
    arguments.append(f"--host={ip}")  # The stand-ins share this network, and its ports.
    process = await asyncio.create_subprocess_exec(sys.executable, *arguments, env=os.environ | env)

    async def asked():
        return await held(http, ip) == 1 and api.requests

    async def closed():
        return await http.get(url(ip, 8000, "/health")) is None

    try:
        await until(lambda: http.get(url(ip, 8000, "/health")))
        assert not api.requests
        call = asyncio.ensure_future(http.session.post(url(ip, 8000, "/v1/completions"), json={"model": NAME}))
        await until(asked)
        process.terminate()
        await until(closed)
        slices[-1]["endpoints"].append({"addresses": [router.ip]})
        api.reply = json.dumps({"items": slices})
        assert (await (await call).json())["from"] == "POST"
        assert await process.wait() == 0
    finally:
        if process.returncode is None:
            process.kill()
    assert api.requests[0].path == "/apis/discovery.k8s.io/v1/namespaces/ns/endpointslices"
    assert api.requests[0].query["labelSelector"] == "kubernetes.io/service-name=qwen-discovery"
    assert not bystander.requests
