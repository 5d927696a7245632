"""The hub inside the sandbox. It serves cached models to the operator and to the pods' download containers."""

from collections.abc import Sequence
from pathlib import Path

from aiohttp import web

from tandem.api.base import Json
from tandem.sandbox.addresses import HOST_IP, HUB_PORT


async def serve(models: Sequence[Json]) -> None:
    """Each model has a `name`, a `revision`, its `commit`, and `files` in a `folder`."""

    def find(request: web.Request) -> Json:
        name, revision = request.match_info["name"], request.match_info["revision"]
        for model in models:
            if model["name"] == name and revision in (model["revision"], model["commit"]):
                return model
        raise web.HTTPNotFound

    async def listing(request: web.Request) -> web.Response:
        model = find(request)
        files = [{"rfilename": file} for file in model["files"]]
        return web.json_response({"id": model["name"], "sha": model["commit"], "siblings": files})

    async def file(request: web.Request) -> web.FileResponse:
        model, name = find(request), request.match_info["file"]
        if name not in model["files"]:
            raise web.HTTPNotFound(headers={"X-Error-Code": "EntryNotFound"})
        return web.FileResponse(Path(model["folder"], name), headers={"X-Repo-Commit": model["commit"]})

    hub = web.Application()
    hub.router.add_get("/api/models/{name:.+}/revision/{revision:.+}", listing)
    hub.router.add_get("/{name:.+}/resolve/{revision:.+}/{file}", file)
    runner = web.AppRunner(hub, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, HOST_IP, HUB_PORT).start()
