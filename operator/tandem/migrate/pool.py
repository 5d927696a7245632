"""One server on its way into a pool: what the rules read, and how they write."""

from dataclasses import dataclass, field
from typing import Any

from tandem.api.keys import DECODE
from tandem.migrate.draft import Path, Put
from tandem.migrate.ledger import Ledger, Node
from tandem.migrate.options import Option, Options
from tandem.migrate.source import Server, Source


@dataclass
class Pool:
    source: Source
    server: Server
    options: Options
    role: str = DECODE
    disaggregated: bool = False
    puts: list[Put] = field(default_factory=list)
    nodes: int = 1
    gpus: int = 1
    """Of one pod."""
    data: int = 1
    copies: int = 1
    """How many of Tandem's replicas one of the source's is."""
    own_image: bool = False
    spent_mounts: list[Node] = field(default_factory=list)
    """Mounts that a typed field has replaced, unless something else needs them."""

    @property
    def engine(self) -> str:
        return self.server.launch.program

    @property
    def ledger(self) -> Ledger:
        return self.source.ledger

    def add(self, put: Put) -> Put:
        self.puts.append(put)
        return put

    def spec(self, path: str, value: Any, *origins: Node, item: str = "") -> Put:
        """A field outside the pools, which one pool may set for all."""
        return self.add(Put(tuple(path.split(".")), value, origins, item=item))

    def agreed(self, path: str, value: Any, *options: Option) -> Put:
        """The same, but if the pools differ, each keeps its flags."""
        origins, flags = [each.origin for each in options], [self.as_flag(each) for each in options]
        return self.add(Put(tuple(path.split(".")), value, origins, agreed_by=self.role, otherwise=flags))

    def own(self, path: Path, value: Any, *origins: Node, item: str = "") -> Put:
        return self.add(Put(path, value, origins, self.role, item))

    def as_flag(self, option: Option) -> Put:
        return Put(("extraArgs",), option.words, [option.origin], self.role, option.name)

    def drop(self, why: str, *names: str) -> None:
        """Drops these flags, and their keys."""
        for option in [each for name in names for each in self.options.under(name)]:
            self.options.take(option.name)
            self.ledger.drop(why, option.origin)
