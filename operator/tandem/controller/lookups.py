"""Asks the cluster and the hub about what a spec names or leaves open, and tries a new revision's pods dry."""

import base64
from collections.abc import Sequence

import orjson

from tandem.api.base import Json
from tandem.api.model import Adapter, DraftModel, Model
from tandem.api.problems import Problem, Refusal
from tandem.api.resource import InferenceDeployment
from tandem.api.revision import Revision
from tandem.api.site import Site
from tandem.api.status import Failure
from tandem.controller.cluster import ApiError, Cluster
from tandem.controller.fidelity import read_prompts
from tandem.hub import Hub, HubError
from tandem.manifests import devices, image_volumes, router, weights, workloads
from tandem.plan.bucket_check import Contents
from tandem.plan.children import missing_gang
from tandem.revision import freeze
from tandem.revision.freeze import Lookups
from tandem.sizing.checkpoint import Checkpoint
from tandem.sizing.config import FILES

_PATHS = {weights.MODEL: "spec.model", weights.DRAFT: "spec.model.speculative.draftModel"}


class RevisionResolver:
    def __init__(self, cluster: Cluster, site: Site) -> None:
        self._cluster = cluster
        self._site = site
        self._hub = Hub(site)
        self._refused: dict[str, tuple[object, Refusal]] = {}

    def forget(self, uid: str) -> None:
        self._refused.pop(uid, None)

    async def aclose(self) -> None:
        await self._hub.aclose()

    async def freeze(
        self, deployment: InferenceDeployment, previous: Revision | None, bucket: Contents | None = None
    ) -> Revision:
        """Raises Refusal, before any pod exists, if the spec cannot work."""
        spec, warnings = deployment.spec, list[str]()
        token = await self._token(deployment)
        config = await self._config_map(deployment)
        # A mistake in the prompts need not wait for a model to load.
        await read_prompts(
            lambda name: self._cluster.get("v1", "ConfigMap", deployment.metadata.namespace, name),
            spec.rollout.canary.fidelity,
        )
        commits = dict(zip(_PATHS, freeze.carried_commits(deployment, previous), strict=True))
        if spec.engine.name != "mocker" or spec.model.cache:
            for kind, model in weights.models(spec).items():
                if weights.from_hub(model) and commits[kind] is None:
                    commits[kind] = await self._commit(model, _PATHS[kind], token, warnings)
        checkpoint = Checkpoint()
        if bucket:
            commits[weights.MODEL], checkpoint = bucket.fingerprint, Checkpoint(bucket.files)
            if (config := config or bucket.config) is None:
                warnings.append("spec.model.name: its config.json is too long to pass on; set spec.model.configMapRef")
        elif spec.engine.name != "mocker" and config is None and not spec.model.name.startswith("/"):
            config = await self._config(spec.model, commits[weights.MODEL], token, warnings)
            # Weights on a volume need not be the hub's.
            if config and weights.from_hub(spec.model) and (commit := commits[weights.MODEL]):
                checkpoint = await self._hub.checkpoint(spec.model.name, commit, token)

        model_commit, draft_commit = commits.values()
        lookups = Lookups(config, model_commit, draft_commit, self._cluster.nodes(), tuple(warnings), checkpoint)
        revision = self._judge(deployment, lookups, previous)
        await self._try_dry(deployment, revision)
        return revision

    async def adapter_commit(self, deployment: InferenceDeployment, adapter: Adapter) -> str | Failure:
        try:
            return await self._hub.commit(adapter.repository or "", adapter.revision, await self._token(deployment))
        except Refusal as refusal:
            return Failure(reason=refusal.reason, message=str(refusal))
        except HubError as error:
            return Failure(reason="HubUnreachable" if error.transient else "AdapterNotFound", message=str(error))

    def _judge(self, deployment: InferenceDeployment, lookups: Lookups, previous: Revision | None) -> Revision:
        """A refusal's remedies can take most of a second to find, so it stands while its inputs do."""
        owner = deployment.metadata
        inputs = (deployment.spec, owner.annotations, lookups, previous)
        known, refusal = self._refused.pop(owner.uid, (None, None))
        if refusal is None or known != inputs:
            try:
                return freeze.freeze(deployment, lookups, self._site, previous)
            except Refusal as found:
                refusal = found
        self._refused[owner.uid] = (inputs, refusal)
        raise refusal.with_traceback(None)

    async def _data(
        self, deployment: InferenceDeployment, kind: str, name: str, keys: Sequence[str], field: str
    ) -> tuple[str, str]:
        """The first of `keys` that it has, and its value."""
        namespace = deployment.metadata.namespace
        try:
            body = await self._cluster.get("v1", kind, namespace, name)
        except ApiError as error:
            if error.status != 403:
                raise
            raise Refusal([Problem(field, f"{error.message}. Let the operator get it")], f"{kind}NotFound") from None
        if body is None:
            message = f"there is no {kind} {name} in namespace {namespace}. Create it, with the key {keys[0]}"
            raise Refusal([Problem(f"{field}.name", message)], f"{kind}NotFound")
        data: dict[str, str] = body.get("data") or {}
        if (key := next((key for key in keys if key in data), None)) is None:
            message = f"{kind} {name} has no key {keys[0]}; it has {', '.join(sorted(data)) or 'none'}"
            raise Refusal([Problem(field, message)], f"{kind}NotFound")
        return key, data[key]

    async def _token(self, deployment: InferenceDeployment) -> str | None:
        ref = deployment.spec.model.token_secret_ref
        if ref is None:
            return None
        _, encoded = await self._data(deployment, "Secret", ref.name, [ref.key], "spec.model.tokenSecretRef")
        return base64.b64decode(encoded).decode(errors="replace").strip()

    async def _config_map(self, deployment: InferenceDeployment) -> Json | None:
        ref, field = deployment.spec.model.config_map_ref, "spec.model.configMapRef"
        if ref is None:
            return None
        key, text = await self._data(deployment, "ConfigMap", ref.name, FILES, field)
        try:
            return parse_config(text)
        except ValueError as error:
            raise Refusal([Problem(field, f"{key} in ConfigMap {ref.name}: {error}")]) from None

    async def _commit(self, model: Model | DraftModel, path: str, token: str | None, warnings: list[str]) -> str | None:
        try:
            return await self._hub.commit(model.name, model.revision, token)
        except HubError as error:
            if not error.transient:
                raise Refusal([Problem(f"{path}.name", str(error))], "ModelNotFound") from None
            warnings.append(f"{path}.name: {error}")
            return None

    async def _config(self, model: Model, commit: str | None, token: str | None, warnings: list[str]) -> Json | None:
        if weights.from_hub(model) and commit is None:
            return None  # The hub has just failed to answer.
        try:
            return await self._hub.config(model.name, commit or model.revision, token)
        except HubError as error:
            if weights.from_hub(model) and error.denied:
                raise Refusal([Problem("spec.model.tokenSecretRef", str(error))], "ModelNotFound") from None
            warnings.append(f"spec.model.name: {error}")
            return None

    async def _try_dry(self, deployment: InferenceDeployment, revision: Revision) -> None:
        """A podTemplate has no schema in the CRD, so the API server is asked what it makes of the merged pod."""
        owner, spec = deployment.metadata, deployment.spec
        # Workers that no router can reach would only hold GPUs.
        routers = router.build_deployment(owner, spec, self._site, revision.resolved.router_image, 0)
        await self._dry_run(routers, ["spec.router.podTemplate"] if spec.router.pod_template else [])
        if trial := image_volumes.trial(spec, routers):
            try:
                await self._cluster.dry_run(trial)
            except ApiError as error:
                if error.status not in (400, 403, 422):
                    raise
                # Without the feature, the server drops the volume's source, and then misses it.
                if "volumes[" in error.message:
                    raise image_volumes.unsupported(spec) from None
        for child in devices.build_all(owner, [revision]):
            if not self._cluster.serves(child["apiVersion"], child["kind"]):
                raise devices.missing(child)
        for role, pool in spec.pools.items():
            if revision.resolved.pools[role].nodes == 1:
                workload = workloads.build_deployment(owner, revision, role, 0)
            else:
                workload, *gang = workloads.build_multinode_replica(owner, revision, role, 0)
                if gang and not self._cluster.serves(gang[0]["apiVersion"], gang[0]["kind"]):
                    raise missing_gang(gang[0]["apiVersion"])
            given = {f"spec.{role}": pool.pod_template, "spec.workers": spec.workers.pod_template}
            await self._dry_run(workload, [f"{path}.podTemplate" for path, template in given.items() if template])
        if revision.download and spec.model.cache and spec.model.cache.pod_template:
            await self._dry_run(weights.build_job(owner, revision), ["spec.model.cache.podTemplate"])

    async def _dry_run(self, workload: Json, sources: Sequence[str]) -> None:
        if not sources:
            return
        try:
            await self._cluster.dry_run(workload)
        except ApiError as error:
            if error.status not in (400, 403, 422):
                raise
            raise Refusal([Problem(" or ".join(sources), f"the API server refuses the pod: {error.message}")]) from None


async def missing_claims(cluster: Cluster, namespace: str, claims: Sequence[str]) -> list[str]:
    try:
        return [name for name in claims if await cluster.get("v1", "PersistentVolumeClaim", namespace, name) is None]
    except ApiError as error:
        if error.status != 403:
            raise
        return []  # Hand-written RBAC without this right must not stop every rollout.


def parse_config(text: str) -> Json:
    config = orjson.loads(text.removeprefix("\ufeff"))
    if not isinstance(config, dict):
        raise ValueError("it must be a JSON object")
    return config
