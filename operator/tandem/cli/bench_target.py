"""What `tandem bench` reads of the deployment that it drives."""

from dataclasses import dataclass

from pydantic import ValidationError

from tandem.api.revision import Revision
from tandem.api.spec import Spec
from tandem.api.status import Status
from tandem.bench.errors import BenchError
from tandem.bench.results import Routers
from tandem.cli import kube, router_metrics, stored, target
from tandem.cli.errors import InputError
from tandem.dataplane.exposition import Reader
from tandem.manifests import names
from tandem.sizing import catalog, workload

_SERIES = [
    f"dynamo_frontend_{histogram}_seconds_{part}"
    for histogram in ("time_to_first_token", "inter_token_latency")
    for part in ("sum", "count")
]
_READER = Reader(_SERIES)


def _ready(status: Status) -> dict[str, int]:
    return {role: pool.ready_replicas for role, pool in sorted(status.pools.items(), reverse=True)}


@dataclass(frozen=True)
class Running:
    found: target.Target
    spec: Spec
    status: Status
    revision: Revision | str
    """The one that all workers have, or why that is not known."""

    @classmethod
    def read(cls, found: target.Target) -> "Running":
        snapshot = stored.snapshot(found, found.read(), ())
        spec, status = snapshot.spec, snapshot.status
        if spec.suspend:
            raise BenchError(f"{found} is suspended; clear spec.suspend, and wait until it is ready")
        if status.sleep:
            raise BenchError(f"{found} is not awake; send it a request, and wait until it is ready")
        if not (ready := _ready(status)) or not all(ready.values()):
            raise BenchError(f"{found} has a pool with no ready replica; see `tandem status {found.name}`")
        return cls(found, spec, status, _revision(found, status))

    @property
    def ready(self) -> dict[str, int]:
        return _ready(self.status)

    def ready_now(self) -> dict[str, int]:
        return _ready(stored.snapshot(self.found, self.found.read(), ()).status)

    def routers(self) -> dict[str, Routers]:
        """By pod. Empty if they cannot be read, which must not cost the run."""
        try:
            texts = router_metrics.replies(self.found)
        except InputError:
            return {}
        return {pod: Routers(*map(_READER.read(text).total, _SERIES)) for pod, text in texts.items() if text}

    @property
    def context(self) -> int | None:
        facts = None if isinstance(self.revision, str) else catalog.restore(self.revision.facts)
        return workload.of(self.spec, facts).context if facts else self.spec.model.max_context_length


def _revision(found: target.Target, status: Status) -> Revision | str:
    if not status.current_revision or status.current_revision != status.update_revision:
        return "not all workers have the latest spec"
    name = names.revision(found.name, status.current_revision)
    try:
        body = found.cluster.get(f"{stored.REVISIONS.path(found.namespace)}/{name}")
        return Revision.model_validate((body or {}).get("data"))
    except kube.Forbidden:
        return "it takes `get` on controllerrevisions"
    except ValidationError:
        return f"revision {status.current_revision} cannot be read"
