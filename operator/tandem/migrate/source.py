"""What each format's reader is given, and the model servers that it hands back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tandem.migrate.credentials import Credentials
from tandem.migrate.draft import Put
from tandem.migrate.ledger import Ledger, Node
from tandem.migrate.shell import Variable


@dataclass
class Source:
    load: Callable[[str, str], Any]
    """Parses the YAML or JSON of an engine's config file, given its text and its place. Raises ValueError."""
    given: Mapping[str, str] = field(default_factory=dict)
    """Values for placeholders."""
    ledger: Ledger = field(default_factory=Ledger)
    credentials: Credentials = field(default_factory=Credentials)
    resources: list[Node] = field(default_factory=list)

    def of_kind(self, *kinds: str) -> list[Node]:
        return [each for each in self.resources if each["kind"].text in kinds]

    def named(self, kind: str, name: str) -> Node:
        return next((each for each in self.of_kind(kind) if each["metadata"]["name"].text == name), Node())

    def identify(self, resource: Node) -> None:
        """Settles what says which resource this is, and what the API server added."""
        metadata = resource["metadata"]
        self.ledger.carry("says what the resource is", resource["apiVersion"], resource["kind"])
        kept = ("creationTimestamp", "generation", "managedFields", "ownerReferences", "resourceVersion", "uid")
        applied = metadata["annotations"]["kubectl.kubernetes.io/last-applied-configuration"]
        if applied:
            applied.scalar = "..."  # A copy of the whole resource, with any secrets in it.
        self.ledger.drop("the cluster wrote it", resource["status"], applied, *(metadata[key] for key in kept))


@dataclass
class Launch:
    """One command that starts an engine or Dynamo's frontend."""

    program: str
    """An engine's name, or `router`."""
    under_dynamo: bool
    words: list[str]
    where: str
    env: dict[str, Variable] = field(default_factory=dict)
    """What the script exported to it."""
    files: dict[str, Node] = field(default_factory=dict)
    """The text of the files that it can read, by path."""
    hint: str = ""
    """A comment or a name that may tell its role."""


@dataclass
class Server:
    launch: Launch
    pod: Node = field(default_factory=Node)
    """A pod template."""
    main: Node = field(default_factory=Node)
    """The engine's container in it."""
    variables: dict[str, Variable] = field(default_factory=dict)
    """The container's own."""
    role: str = ""
    """What the manifest says it is, if anything."""
    follower: bool = False
    """It is a further node of the server before it."""
    nodes: Node = field(default_factory=Node)
    replicas: Node = field(default_factory=Node)
    metadata: Node = field(default_factory=Node)
    """Of its workload."""
    selector: Node = field(default_factory=Node)
    model: Node = field(default_factory=Node)
    """The weights' address, where the manifest has it and the command line does not."""
    implied: dict[str, Node] = field(default_factory=dict)
    """Flags that fields of the manifest stand for."""
    scaler: Node = field(default_factory=Node)
    """`minReplicas` and `maxReplicas`."""
    puts: list[Put] = field(default_factory=list)
    """What its reader has translated already."""


@dataclass
class Service:
    """What becomes one InferenceDeployment."""

    servers: list[Server]
    metadata: Node = field(default_factory=Node)
    puts: list[Put] = field(default_factory=list)
