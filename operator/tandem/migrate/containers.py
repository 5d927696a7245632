"""Finds the server in a pod: its container, its variables, and the files that ConfigMaps of the input give it."""

import posixpath
import re

from tandem.migrate import placeholders, shell
from tandem.migrate.launches import SHELLS, Reader
from tandem.migrate.ledger import Node
from tandem.migrate.shell import Variable, Variables
from tandem.migrate.source import Server, Source


def servers(source: Source, pod: Node, main: Node, *, default: list[str] | None = None) -> list[Server]:
    """`default` is the command that an operator gives a container that has none."""
    variables = variables_of(source, main)
    command, arguments = main["command"], main["args"]
    where = next((each.source for node in (arguments, command, main) for each in node.written()), "")
    reader = Reader(source, where, dict(variables), _files(source, pod, main))
    written, given = _words(command), _words(arguments)
    # Dynamo's operator hands arguments that are no flags to a shell.
    if default and not written and (default[0] != "python3" or not given or given[0].startswith("-")):
        written = default
    first = [*written, *given, ""]
    # A script is for the shell to fill in, after the kubelet has.
    scripted = re.match(r"[^-$<\s]\S*\s+\S", first[0].strip()) or any(
        posixpath.basename(w) in SHELLS for w in first[:4]
    )
    fill = _as_kubelet if scripted else shell.expand_argument
    written, given = ([fill(word, variables) for word in words] for words in (written, given))
    reader.container(written, given, main["image"].text)
    if all(each.scalar is not None for node in (command, arguments) for each in node.children or filter(None, [node])):
        source.ledger.unpack(command, arguments)
    return [Server(launch, pod, main, variables) for launch in reader.finish()]


def _words(node: Node) -> list[str]:
    return [each.text for each in node.items or [node] if each.scalar is not None]


def _as_kubelet(text: str, variables: Variables) -> str:
    def value(found: re.Match[str]) -> str:
        if found[1] not in variables:
            return found[0]
        variables[found[1]].used = True
        return " ".join(variables[found[1]].values)

    return re.sub(r"(?<!\$)\$\((\w+)\)", value, text)


def variables_of(source: Source, main: Node) -> Variables:
    variables: Variables = {}
    for each in main["envFrom"].items:
        for name, node in source.named("ConfigMap", each["configMapRef"]["name"].text)["data"].fields.items():
            variables[each["prefix"].text + name] = Variable([node.text], Node())
    for each in main["env"].items:
        name, reference = each["name"].text, each["valueFrom"]["configMapKeyRef"]
        known = source.named("ConfigMap", reference["name"].text)["data"][reference["key"].text]
        if each["valueFrom"] and not known:
            value = placeholders.mark(f"${name}")
        else:
            value = known.text if known else _as_kubelet(placeholders.with_defaults(each["value"].text), variables)
        variables[name] = Variable([value[: shell.MAX_TEXT + 1]], each)
    return variables


def _files(source: Source, pod: Node, main: Node) -> dict[str, Node]:
    return {path: file for mount in main["volumeMounts"].items for path, file in files_in(source, pod, mount).items()}


def files_in(source: Source, pod: Node, mount: Node) -> dict[str, Node]:
    files = {}
    for volume in pod["spec"]["volumes"].items:
        if volume["name"].text == mount["name"].text:
            data = source.named("ConfigMap", volume["configMap"]["name"].text)["data"]
            listed = {each["path"].text: data[each["key"].text] for each in volume["configMap"]["items"].items}
            for name, file in (listed or data.fields).items():
                if not mount["subPath"]:
                    files[posixpath.join(mount["mountPath"].text, name)] = file
                elif mount["subPath"].text == name:
                    files[mount["mountPath"].text] = file
    return files
