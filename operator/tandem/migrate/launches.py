"""Finds the commands that start a server in a script, a container or a `docker run`, with their environment."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

from tandem.migrate import credentials, docker, placeholders, shell
from tandem.migrate.ledger import Node, Unimportable
from tandem.migrate.shell import ASSIGNMENT, Statement, Variable, Variables
from tandem.migrate.source import Launch, Source

_MAX_DEPTH = 8
_MODULES = {
    r"vllm\.entrypoints\.(openai\.)?api_server|vllm\.entrypoints\.cli\.main": ("vllm", False),
    r"sglang(_router)?\.launch_server": ("sglang", False),
    **{rf"dynamo\.{name}(\.\w*(worker|main))?": (name, True) for name in ("vllm", "sglang", "trtllm", "mocker")},
    r"dynamo\.frontend": ("router", True),
}
_WRAPPERS = re.compile(
    r"exec|env|sudo|nohup|time|timeout|nice|setsid|stdbuf|command|uvx?|poetry|pipx|pixi|conda|mamba|micromamba|numactl"
    r"|taskset|mpirun|srun|torchrun|nsys|tini|dumb-init|gosu|trtllm-llmapi-launch|python[0-9.]*|vllm|sglang"
    r"|apptainer|singularity|opentelemetry-instrument|.*entrypoint.*|.*\.sh"
)
SHELLS = ("sh", "bash", "dash", "zsh", "ash")
_DECLARATIONS = ("export", "local", "readonly", "declare")
_KEYWORDS = ("if", "then", "elif", "else", "fi", "do", "done", "while", "until", "esac", "{", "}", "!")
NOT_RUN = "Tandem runs no script around the engine; put set-up in an image, or in an init container of a podTemplate"
_CONDITIONAL = "it is set under a condition, which import cannot decide; give the value with --set"


@dataclass
class Reader:
    source: Source
    where: str
    variables: Variables = field(default_factory=dict)
    files: dict[str, Node] = field(default_factory=dict)
    found: list[Launch] = field(default_factory=list)
    assigned: list[Variable] = field(default_factory=list)
    depth: int = 0
    hint: str = ""

    def finish(self) -> list[Launch]:
        """Settles the variables that are in no server's environment."""
        passed = {id(variable) for launch in self.found for variable in launch.env.values()}
        for variable in self.assigned:
            if id(variable) in passed or variable.origin.settled:
                continue
            if variable.used:
                self.source.ledger.carry("filled in where the script uses it", variable.origin)
            else:
                self.source.ledger.drop("the server's command does not use it", variable.origin)
        return self.found

    def script(self, text: str) -> None:
        if self.depth > _MAX_DEPTH:
            raise Unimportable(f"scripts are nested more than {_MAX_DEPTH} deep, which is the limit")
        before_branch: list[Variables] = []
        tested = False
        for statement in shell.statements(text):
            words = statement.words
            if before_branch and (statement.after == ";;" or words[:1] in (["elif"], ["else"], ["fi"], ["esac"])):
                self.variables = dict(before_branch.pop() if words[:1] in (["fi"], ["esac"]) else before_branch[-1])
            while words and words[0] in _KEYWORDS:
                before_branch += [dict(self.variables)] * (words[0] == "if")
                words = words[1:]
            before_branch += [dict(self.variables)] * (words[:1] == ["case"])
            tested = words[:1] in (["["], ["[["], ["test"]) or (tested and statement.after in ("&&", "||"))
            first, kept = len(self.assigned), dict(self.variables)
            self._statement(replace(statement, words=words))
            if tested or before_branch:
                self.source.ledger.drop(_CONDITIONAL, *(variable.origin for variable in self.assigned[first:]))
            if tested:
                self.variables = kept

    def _statement(self, statement: Statement) -> None:
        ledger, words = self.source.ledger, statement.words
        where = f"{self.where} line {statement.line}".strip() if self.depth == 0 else self.where
        declared = bool(words) and words[0] in _DECLARATIONS
        inner = replace(self, where=where, hint=statement.comment or self.hint, depth=self.depth + 1)
        count = next((index for index, word in enumerate(words) if not ASSIGNMENT.match(word)), len(words))
        if declared or count == len(words):
            for word in words[declared:]:
                if word in self.variables and words[0] == "export":
                    self.variables[word].exported = True
                elif not inner.assign(word, exported=words[0] == "export"):
                    ledger.drop(NOT_RUN, ledger.open(where, f"{words[0]} {word}"))
        else:
            unused = [variable for variable in self.variables.values() if not variable.used]
            inner.variables = dict(self.variables)
            for word in words[:count]:
                inner.assign(word, exported=True)
            # A shell fills in the arguments before the assignments in front of them count, but people mean them to.
            known = inner.variables | self.variables
            arguments = [each for word in words[count:] for each in shell.expand(word, known)]
            self.variables |= {name: known[name] for name in known.keys() - inner.variables.keys()}
            if not inner.command(arguments):
                for variable in unused:
                    variable.used = False
                self._other(statement, arguments, where)
                return
            if statement.joined:
                ledger.warnings.append(f"{where}: a line of flags follows with no backslash; it was taken as meant")
        for extra in (*statement.redirects, *filter(None, [statement.heredoc])):
            ledger.drop("pods write their logs to standard output", ledger.open(where, extra))

    def _other(self, statement: Statement, arguments: Sequence[str], where: str) -> None:
        ledger = self.source.ledger
        ledger.drop(NOT_RUN, ledger.open(where, " ".join([*statement.words, *statement.redirects])))
        if arguments[:1] == ["unset"]:
            for name in arguments[1:]:
                self.variables[name] = Variable([""], Node())
        if statement.heredoc:
            body = ledger.open(f"{where}, here-document", statement.heredoc)
            written = [each.lstrip("> \t") for each in statement.redirects if each.startswith(">")]
            for path in written[:1] if arguments[:1] == ["cat"] else ():
                self.files["".join(shell.expand(path, self.variables))] = body
                body.scalar = shell.expand_argument(statement.heredoc, self.variables)

    def assign(self, word: str, *, exported: bool, expanded: bool = False) -> bool:
        if not (found := ASSIGNMENT.fullmatch(word)):
            return False
        name, adds, text = found.groups()
        earlier, array = self.variables.get(name), text.startswith("(") and not expanded
        if name in self.source.given:
            values = [self.source.given[name]]
        elif array:
            written = [each for statement in shell.statements(text[1:-1]) for each in statement.words]
            values = [value for each in written for value in shell.expand(each, self.variables)]
        else:
            values = [text if expanded else " ".join(shell.expand(text, self.variables, split=False))]
        if adds and earlier:
            earlier.used = True
            values = earlier.values + values if array else ["".join(earlier.values + values)]
        if sum(map(len, values)) + len(values) > shell.MAX_TEXT:
            raise Unimportable(f"{name} grows past the limit of {shell.MAX_TEXT >> 10} KiB")
        value = " ".join(values)
        if credentials.is_secret(name, value):
            self.source.credentials.add(value)
        origin = self.source.ledger.open(f"{self.where}: {name}", value)
        self.variables[name] = Variable(values, origin, exported or bool(earlier and earlier.exported))
        self.assigned.append(self.variables[name])
        return True

    def command(self, words: Sequence[str]) -> bool:
        """Whether it starts a server or a script. If so, every word of it is accounted for."""
        names = [posixpath.basename(word) for word in words]
        if not words or not (
            _WRAPPERS.fullmatch(names[0])
            or names[0] in (*SHELLS, *docker.PROGRAMS, "eval")
            or placeholders.MARKED.fullmatch(words[0])
        ):
            return False
        for index, name in enumerate(names):
            rest = list(words[index + 1 :])
            if name in docker.PROGRAMS and rest[:1] == ["run"]:
                self._prefix(words[:index])
                self._docker(rest[1:])
            elif name == "eval" or (name in SHELLS and self._script_of(rest)):
                self._prefix(words[:index])
                options = list(takewhile(re.compile(r"[-+](?![a-z]*c).*|pipefail").fullmatch, rest))
                self._prefix(options)
                self._shell(rest, evaluated=name == "eval")
            elif program := _program(name, rest):
                self._prefix(words[:index])
                engine, under_dynamo, arguments = program
                env = {name: variable for name, variable in self.variables.items() if variable.exported}
                self.found.append(Launch(engine, under_dynamo, arguments, self.where, env, self.files, self.hint))
            else:
                continue
            return True
        return False

    def container(self, command: list[str], arguments: list[str], image: str) -> None:
        """As a container runtime puts them together."""
        words = [*command, *arguments]
        if words and (re.search(r"\s", placeholders.MARKED.sub("", words[0]).strip()) and not words[0].startswith("-")):
            self._shell(["-c", *words])
        elif words and file_at(self.files, words[0]):
            self._shell(words)
        elif not self.command(words):
            if not command and (entrypoint := docker.entrypoint(image, arguments)):
                self.command([*entrypoint, *arguments])
            elif words:
                self.source.ledger.drop(NOT_RUN, self.source.ledger.open(self.where, " ".join(words)))

    def _prefix(self, words: Sequence[str]) -> None:
        others = [word for word in words if not self.assign(word, exported=True, expanded=True)]
        if rest := [word for word in others if not re.fullmatch(r"exec|env|(.*/)?python[0-9.]*", word)]:
            self.source.ledger.drop(
                "Tandem starts the engine itself", self.source.ledger.open(self.where, " ".join(rest))
            )

    def _script_of(self, words: Sequence[str]) -> tuple[Node, list[str]] | None:
        """For a shell's arguments: the script, and what it is given as `$0` and after."""
        for index, word in enumerate(words):
            if re.fullmatch(r"-[a-z]*c[a-z]*", word):
                rest = list(words[index + 1 :])
                rest = rest[rest[:1] == ["--"] :]
                return (Node.of(rest[0]), rest[1:]) if rest else None
            if file := file_at(self.files, word):
                return file, list(words[index:])
        return None

    def _shell(self, words: list[str], *, evaluated: bool = False) -> None:
        script, given = (Node.of(" ".join(words)), []) if evaluated else self._script_of(words) or (Node(), [])
        text, inner = script.text, replace(self, variables=dict(self.variables))
        self.source.ledger.unpack(script)
        if script.source:
            inner.where, inner.depth = script.source, 0
            inner.files = {path: file for path, file in self.files.items() if file is not script}
        named = given[:1] and (bool(script.source) or not given[0].startswith("-") or given[0] == "--")
        takes_arguments = re.search(r"\$\{?[0-9@*]", text) is not None
        if given and not (takes_arguments or script.source):
            # A shell would ignore them, but whoever wrote them meant them for the command.
            text, given = " ".join([text.rstrip(), *(f"'{word}'" if '"' in word else word for word in given)]), []
        given = given[1:] if named else given
        each = {str(index): Variable([word], Node()) for index, word in enumerate(given, 1)}
        every = Variable(given, Node())
        if not evaluated:
            inner.variables |= each | {"@": every}
        inner.script(text)
        if unused := [one.values[0] for one in each.values() if not (one.used or every.used)]:
            ledger = self.source.ledger
            ledger.drop("the server's command does not use it", ledger.open(self.where, " ".join(unused)))

    def _docker(self, words: list[str]) -> None:
        run = docker.read(words, self.source.ledger, self.where)
        outer, self.variables = self.variables, {}
        for each in run.env:
            name = each.partition("=")[0]
            if each == name and name in outer:
                self.variables[name] = outer[name]
                outer[name].exported = True
            else:
                self.assign(
                    each if "=" in each else f"{name}={placeholders.mark(f'${name}')}", exported=True, expanded=True
                )
        self.container(run.entrypoint, run.arguments, run.image)


def _program(name: str, rest: list[str]) -> tuple[str, bool, list[str]] | None:
    if name in ("vllm", "sglang") and rest[:1] == ["serve"]:
        return name, False, rest[1:]
    for pattern, (engine, under_dynamo) in _MODULES.items() if name == "-m" and rest else ():
        if re.fullmatch(pattern, rest[0]):
            return engine, under_dynamo, rest[1 + (rest[1:2] == ["serve"]) :]
    return None


def file_at(files: dict[str, Node], path: str) -> Node:
    """A relative path matches by its end, as the working folder may come from the image."""
    path = posixpath.normpath(path)
    ends = (file for known, file in files.items() if f"/{posixpath.normpath(known)}".endswith(f"/{path}"))
    return next(ends, Node())
