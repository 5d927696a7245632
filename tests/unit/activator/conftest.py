from tests.unit.dataplane.conftest import http, pods

__all__ = ["http", "pods"]
