"""Reads shell text into statements and words. It runs nothing: what only running would tell becomes a placeholder."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from tandem.migrate import placeholders
from tandem.migrate.ledger import Node, Unimportable
from tandem.migrate.placeholders import ANGLED, CLOSE, MARKED, OPEN, mark

MAX_TEXT = 256 * 1024
_MAX_DEPTH = 16
_BLANK = re.compile(r"(?:[ \t]|\\\n)+")
# What people put after a backslash, and between continued lines, though a shell would end the command there.
_LOOSE_BREAK = re.compile(r"\\[ \t]*(?:#[^\n]*)?\n(?:[ \t]*#[^\n]*\n)*|\\(?=[ \t]+-|[ \t]*\Z)|`#[^`\n]*`")
_OPERATOR = re.compile(r"&&|\|\||;;|\|&|[;|\n()]|&(?!>)")
_HEREDOC = re.compile(r"""<<-?[ \t]*(["']?)(\w+)\1""")
_REDIRECT = re.compile(r"(?:[0-9]|&)?(?:>>|>&|<&|<<<|>|<)[ \t]*")
_WHOLE = re.compile(rf"{ANGLED}|{OPEN}[^{CLOSE}]*{CLOSE}|\{{\{{[^{{}}\n]{{0,200}}\}}\}}")
_CLOSERS = {"$(": ")", "${": "}", "(": ")", '"': '"', "'": "'", "`": "`"}
_PARAMETER = re.compile(r"(\w+|[@*])(?:\[[@*]\])?(?:(:?)([-=+?])(.*))?", re.DOTALL)
_PLAIN_PARAMETER = re.compile(r"\$([A-Za-z_]\w*|[0-9@*#?!$])")
_FIELD = re.compile(rf"(?:{MARKED.pattern}|\S)+|\s+")
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)


@dataclass
class Statement:
    line: int
    after: str = ""
    """The operator before it."""
    comment: str = ""
    """The nearest comment above it."""
    words: list[str] = field(default_factory=list)
    """As written, with quotes."""
    redirects: list[str] = field(default_factory=list)
    heredoc: str = ""
    joined: bool = False
    """A line of flags was taken into it, though no backslash led there."""


@dataclass
class Variable:
    values: list[str]
    """One, unless it is an array."""
    origin: Node
    exported: bool = False
    used: bool = False


Variables = dict[str, Variable]


def statements(text: str) -> list[Statement]:
    if len(text) > MAX_TEXT:
        raise Unimportable(f"a script is larger than the limit of {MAX_TEXT >> 10} KiB; keep the server's command only")
    found: list[Statement] = []
    current, waiting = Statement(1), list[tuple[Statement, str]]()
    at, line = 0, 1
    while at < len(text):
        start = at
        if match := _LOOSE_BREAK.match(text, at) or _BLANK.match(text, at):
            at = match.end() if match[0][0] in "\\`" else at + len(match[0].partition("\\")[0])
        elif text[at] == "#":
            at = _line_end(text, at)
            current.comment = current.comment if current.words else f"{current.comment} {text[start:at]}"[-200:]
        elif match := _OPERATOR.match(text, at):
            at = match.end()
            if current.words or current.redirects:
                found.append(current)
                current = Statement(line, match[0])
            elif match[0] != "\n":
                current.after = match[0]
            while waiting and match[0] == "\n":
                owner, word = waiting.pop(0)
                end = re.compile(rf"^[ \t]*{word}[ \t]*$|\Z", re.MULTILINE).search(text, at)
                assert end
                owner.heredoc, at = text[at : end.start()], end.end()
        elif match := _HEREDOC.match(text, at):
            waiting.append((current, match[2]))
            at = match.end()
        elif not _WHOLE.match(text, at) and (match := _REDIRECT.match(text, at)):
            at = _word_end(text, match.end(), line)
            current.redirects.append(text[start:at])
        else:
            at = max(_word_end(text, at, line), at + 1)
            if not current.words and current.after == "\n" and re.match(r"--?[A-Za-z]", text[start:at]):
                current = found.pop()
                current.joined = True
            current.line = current.line if current.words else line
            current.words.append(text[start:at])
        line += text.count("\n", start, at)
    return [*found, current] if current.words or current.redirects else found


def _line_end(text: str, at: int) -> int:
    return end if (end := text.find("\n", at)) >= 0 else len(text)


def _word_end(text: str, at: int, line: int) -> int:
    start = at
    while at < len(text):
        if whole := _WHOLE.match(text, at):
            at = whole.end()
        elif text[at] == "\\":
            if _LOOSE_BREAK.match(text, at) and not re.match(r"\\\n[^\s-]", text[at : at + 3]):
                break
            at += 2
        elif text[at] in "\"'`" or text.startswith(("$(", "${"), at) or (at > start and text[at - 1 : at + 1] == "=("):
            at = _closed(text, at, line)
        elif text[at] in " \t\n;&|<>()":
            break
        else:
            at += 1
    return min(at, len(text))


def _closed(text: str, at: int, line: int = 0) -> int:
    """The end of the quotes or brackets that open at `at`."""
    start, closers = at, list[str]()
    while at < len(text):
        inside = closers[-1] if closers else ""
        opener = text[at : at + 2] if text[at : at + 2] in _CLOSERS else text[at]
        if text[at] == OPEN:
            at = max(at, text.find(CLOSE, at))
        elif text[at] == inside:
            closers.pop()
        elif inside == "'":
            pass
        elif text[at] == "\\":
            at += 1
        elif text[at] == "#" and inside == ")" and text[at - 1].isspace():
            at = _line_end(text, at)
        elif opener in _CLOSERS and inside != "`" and not (inside == '"' and opener in "'("):
            closers.append(_CLOSERS[opener])
            at += len(opener) - 1
        at += 1
        if not closers:
            return at
    raise Unimportable(f"the {text[start]} on line {line or 1} of the script is never closed; check the quotes")


def expand(word: str, variables: Variables, *, split: bool = True, depth: int = 0) -> list[str]:
    """The arguments that one written word becomes."""
    if depth > _MAX_DEPTH:
        raise Unimportable(f"a script nests more than {_MAX_DEPTH} substitutions, which is the limit")
    fields: list[str | None] = [None]
    size = 0
    for piece in _pieces(word, variables, split, depth):
        if piece is None:
            fields.append(None)
        elif (size := size + len(piece)) > MAX_TEXT:
            raise Unimportable(f"a variable grows past the limit of {MAX_TEXT >> 10} KiB")
        else:
            fields[-1] = (fields[-1] or "") + piece
    return [each for each in fields if each is not None]


def _pieces(word: str, variables: Variables, split: bool, depth: int) -> Iterator[str | None]:
    """Text, and None between two arguments."""
    at, quoted = 0, False
    while at < len(word):
        char, end = word[at], at + 1
        plain = _PLAIN_PARAMETER.match(word, at)
        if (whole := _WHOLE.match(word, at)) and not (quoted and char == "<"):
            end = whole.end()
            yield mark(whole[0])
        elif char == "\\":
            end += 1
            following = word[at + 1 : end]
            yield "" if following == "\n" else following if not quoted or following in '$`"\\' else word[at:end]
        elif char == '"':
            quoted = not quoted
            yield from [""] * (not re.search(r"\$\{?@|\[@\]", word))
        elif char == "'" and not quoted:
            end = word.find("'", end) + 1 or len(word)
            yield word[at + 1 : end - 1]
        elif char == "`" or word.startswith("$(", at):
            end = _closed(word, at)
            yield mark(word[at:end])
        elif plain or word.startswith("${", at):
            end = plain.end() if plain else _closed(word, at)
            inner = plain[1] if plain else word[at + 2 : end - 1]
            for index, value in enumerate(_parameter(inner, word[at:end], variables, depth)):
                yield from [None] * (index > 0)
                if quoted or not split:
                    yield value
                else:
                    yield from (None if part.isspace() else part for part in _FIELD.findall(value))
        else:
            yield char
        at = end


def _parameter(inner: str, written: str, variables: Variables, depth: int) -> list[str]:
    if not (found := _PARAMETER.fullmatch(inner)):
        return [mark(written)]
    name, colon, operator, other = found.groups()
    variable = variables.get("@" if name == "*" else name)
    if variable:
        variable.used = True
    values = variable.values if variable and (any(variable.values) or not colon) else None
    if operator == "+" and values is None:
        return []
    if operator == "+" or (operator in ("-", "=") and values is None):
        default = " ".join(expand(other, variables, split=False, depth=depth + 1))
        if operator == "=":
            variables[name] = Variable([default], Node())
        return [default]
    return values if values is not None else [] if name in "@*" else [mark(written)]


def expand_argument(text: str, variables: Variables) -> str:
    """One item of a container's `args`: the kubelet fills in `$(NAME)`, and people leave `${NAME}` to envsubst."""

    def value(found: re.Match[str]) -> str:
        if found[0] == "$$":
            return "$"
        if variable := variables.get(next(filter(None, found.groups()))):
            variable.used = True
            return " ".join(variable.values)
        defaulted = placeholders.with_defaults(found[0])
        return defaulted if defaulted != found[0] else mark(found[0])

    return re.sub(r"\$\$|\$\((\w+)\)|\$\{(\w+)(?::?[-=?][^{}]*)?\}|\$([A-Z][A-Z0-9_]+)", value, text)
