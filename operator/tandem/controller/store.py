"""The newest known state of one kind. Lists, watch events and our own writes may arrive in any order."""

import logging
import sys
from collections.abc import AsyncIterator, Callable
from typing import Generic, TypeVar

from tandem.api.base import Json
from tandem.kube.kinds import Key

log = logging.getLogger(__name__)

T = TypeVar("T")


def key_of(body: Json) -> Key:
    return sys.intern(body["metadata"].get("namespace", "")), body["metadata"]["name"]


def version_of(body: Json) -> int:
    return int(body["metadata"]["resourceVersion"])


class Store(Generic[T]):
    """Keeps `reduce(body, previous)` of each object (None: of no interest), and reports `changed(key, old, new)`."""

    def __init__(
        self, reduce: Callable[[Json, T | None], T | None], changed: Callable[[Key, T | None, T | None], None]
    ) -> None:
        self.items: dict[Key, T] = {}
        self._reduce = reduce
        self._changed = changed
        self._versions: dict[Key, int] = {}
        """Also of objects that are gone, until a list has confirmed it."""
        self._deleted: dict[Key, str] = {}
        """UIDs that we deleted: the server does not say at which version."""
        self._listed: dict[str, int] = {}
        """For each listed namespace ("" is all), the version up to which nothing is news."""

    def put(self, body: Json) -> None:
        if not self._is_news(body):
            return
        key = key_of(body)
        self._versions[key] = version_of(body)
        try:
            reduced = self._reduce(body, self.items.get(key))
        except Exception:
            # Anyone can put our labels on an object. One that cannot be read must not stop the watch for all.
            log.exception("Ignored a change to %s %s/%s", body.get("kind"), *key)
        else:
            self._replace(key, reduced)

    def remove(self, body: Json) -> None:
        if self._is_news(body):
            self._versions[key_of(body)] = version_of(body)
            self._replace(key_of(body), None)

    def mark_deleted(self, key: Key, uid: str) -> None:
        """Forgets the cached object, which has this UID and is known to be deleted."""
        self._deleted[key] = uid
        self._replace(key, None)

    def clear(self, namespace: str) -> None:
        for key in [key for key in self.items if namespace in ("", key[0])]:
            self._replace(key, None)
            del self._versions[key]

    async def relist(self, namespace: str, pages: AsyncIterator[tuple[list[Json], int]]) -> int:
        """Makes the namespace match a list, keeping what has happened since. Returns the list's version."""
        deleted = dict(self._deleted)
        known = max([self._listed.get(namespace, 0), *self._versions.values()])
        present: set[Key] = set()
        listed = 0
        async for items, listed in pages:
            if listed < known:
                # etcd was restored from a backup: versions have gone back, and the deleted may live again.
                known = self._listed[namespace] = 0
                self._versions.update({key: 0 for key in self._versions if namespace in ("", key[0])})
                self._deleted.clear()
            for body in items:
                present.add(key_of(body))
                self.put(body)
        for key, version in list(self._versions.items()):
            if namespace in ("", key[0]) and key not in present and version <= listed:
                del self._versions[key]
                self._replace(key, None)
        for key, uid in deleted.items():
            if namespace in ("", key[0]) and self._deleted.get(key) == uid:
                del self._deleted[key]
        self._listed[namespace] = listed
        return listed

    def _is_news(self, body: Json) -> bool:
        key = key_of(body)
        floor = self._listed.get(key[0], self._listed.get("", 0))
        newer = version_of(body) > max(floor, self._versions.get(key, 0))
        return newer and self._deleted.get(key) != body["metadata"]["uid"]

    def _replace(self, key: Key, new: T | None) -> None:
        old = self.items.pop(key, None)
        if new is not None:
            self.items[key] = new
        if old is not None or new is not None:
            self._changed(key, old, new)
