"""Text as people paste it from a page, a chat or a terminal. Line numbers are kept."""

import re
from dataclasses import dataclass, field

from tandem.migrate.placeholders import bare

_TYPESET = str.maketrans({"“": '"', "”": '"', "„": '"', "‘": "'", "’": "'", "\xa0": " ", "\u200b": None})  # noqa: RUF001
_DASHES = re.compile(r"(?<!\S)(?:[—–−]-?|-[—–])(?=[A-Za-z])")  # noqa: RUF001
_PROMPT = re.compile(
    r"[ \t]*(?:\([\w.-]+\) )?(?:[\w.-]+@[\w.-]+[: ]\S{0,200}?[$#%] |[$%\u276f\u279c] +|PS [^>\n]{0,200}> |!(?=\w))"
)
_FENCE = re.compile(r"[ \t]*(```|~~~)[^`]*$")
_KIND = re.compile(r"""^[ \t-]*["']?kind["']? *: *["']?[A-Z]|\bapiVersion["']? *:""", re.MULTILINE)
_APPLIED = re.compile(r"""\b(kubectl|oc)\b""")
_HEREDOC = re.compile(r"""<<-?[ \t]*["']?(\w+)""")


@dataclass
class Pasted:
    text: str
    is_manifest: bool
    around: list[tuple[int, str]] = field(default_factory=list)
    """The lines that are no part of it, with their numbers."""


def read(text: str) -> Pasted:
    lines = bare(text).split("\n")
    blocks = _blocks(lines)
    manifests = [block for block in blocks if _KIND.search("\n".join(lines[index] for index in block))]
    kept = {index for block in manifests or blocks for index in block}
    around = [(index + 1, line.strip()) for index, line in enumerate(lines) if index not in kept]
    around = [(number, line) for number, line in around if line and not _FENCE.match(line)]
    if not manifests:
        return Pasted(_script([line if index in kept else "" for index, line in enumerate(lines)]), False, around)
    result = [""] * len(lines)
    for block in manifests:
        indent = min(len(lines[index]) - len(lines[index].lstrip(" ")) for index in block if lines[index].strip())
        for index in block:
            result[index] = lines[index][indent:]
        if block[0] and len(manifests) > 1:
            result[block[0] - 1] = "---"
    return Pasted("\n".join(result), True, around)


def _blocks(lines: list[str]) -> list[range]:
    """Markdown's code blocks, or what is piped to kubectl, or else all of it."""
    kind = next((index for index, line in enumerate(lines) if re.match(r"(kind|apiVersion) *:", line)), len(lines))
    fences = [index for index, line in enumerate(lines) if _FENCE.match(line)]
    if fences and fences[0] > kind:  # They are inside a manifest's text.
        fences = []
    blocks = [range(start + 1, end) for start, end in zip(fences[::2], [*fences[1::2], len(lines)], strict=False)]
    return [_applied(lines, block) for block in blocks or [range(len(lines))]]


def _applied(lines: list[str], block: range) -> range:
    for index in block:
        if _KIND.search(lines[index]):
            break
        if (found := _HEREDOC.search(lines[index])) and (_APPLIED.search(lines[index]) or ".y" in lines[index]):
            end = next((at for at in range(index, block.stop) if lines[at].strip() == found[1]), block.stop)
            if _KIND.search("\n".join(lines[index + 1 : end])):
                return range(index + 1, end)
    return block


def _script(lines: list[str]) -> str:
    cleaned: list[str] = []
    for written in lines:
        line = _DASHES.sub("--", written.translate(_TYPESET))
        if cleaned and cleaned[-1].rstrip().endswith("\\"):
            line = re.sub(r"^> ", "", line)
        elif prompt := _PROMPT.match(line):
            line = line[prompt.end() :]
        line = re.sub(r"^[ \t]*`([^`]+)`[ \t]*$", r"\1", line)
        # PowerShell and cmd continue a line in their own ways.
        cleaned.append(re.sub(r" [`^][ \t]*$", r" \\", line))
    return "\n".join(cleaned)
