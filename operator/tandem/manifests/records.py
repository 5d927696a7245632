"""Children that only hold data: the frozen revision, and the scale target for external autoscalers."""

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.resource import Metadata
from tandem.api.revision import Revision
from tandem.manifests import common, names


def build_controller_revision(owner: Metadata, revision: Revision, sequence: int) -> Json:
    name = names.revision(owner.name, revision.name)
    body = common.child(owner, "apps/v1", "ControllerRevision", name, revision=revision.name)
    return body | {"revision": sequence, "data": revision.to_json()}


def build_pool_scale(owner: Metadata, role: str, replicas: int) -> Json:
    """Created once with `replicas`; from then on the count belongs to whoever scales it."""
    body = common.child(owner, keys.API_VERSION, keys.SCALE_KIND, names.pool_scale(owner.name, role), role)
    return body | {"spec": {"replicas": replicas}}
