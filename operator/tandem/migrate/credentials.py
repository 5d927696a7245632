"""Finds the secret values in the input, so that neither the manifest nor the report repeats one."""

import base64
import re
from contextlib import suppress
from typing import Any

from tandem.migrate.ledger import Unimportable
from tandem.migrate.placeholders import OPEN

HIDDEN = "<hidden>"
_ALWAYS = re.compile(
    r"passw(or)?d|passphrase|secret|api ?keys?\b|(access|private|account) ?key|(hf|hub|auth|access|api) ?token\b"
    r"|authorization|connection string"
)
_OFTEN = re.compile(
    r"\b(token|keys?|auth|credentials?|creds|pwd|pat|dsn|cookie|signature|sig|bearer)\b|(token|\bpass)$"
)
_POINTERS = re.compile(
    r"\b(file|path|dir|name|ref|map|secrets|(topology|config|label) key|from secret|pull secret|account token)$"
)
_REFERENCE = re.compile(rf"\$[({{].*|\$[A-Z_][A-Z0-9_]*|<[^<>]*>|[{OPEN}`].*|[|>][-+]?|\{{\{{.*|Bearer", re.DOTALL)
"""What stands for a value, and is none."""
_HARMLESS = re.compile(r"(?i)true|false|yes|no|on|off|none|null|[-0-9.]{1,7}[km]?([ ,][-0-9.]{1,7})*|/.*")
_VALUE = re.compile(r"""\\?"([^"\n]{1,4096}?)\\?"|'([^'\n]{1,4096})'|([^\s"'\\;&|,]{1,4096})""")
_BEFORE_A_VALUE = (
    re.compile(r"""(?<![\w-])(-{0,2}[A-Za-z][\w-]{0,80})\\?["']?(?:=|:[-=]|: ?(?=\\?["'])|: +)"""),
    re.compile(r"(?<![\w-])(--[\w-]{1,80})(?:[ \t]|\\\n){1,200}+(?!-)"),
    re.compile(r"""name"?: *"?([\w-]{1,80})"?,?\s{0,80}"?value"?: *"""),
)
_MOST = 1000
_SHAPES = re.compile(
    r"(?<![\w-])((?:hf_[A-Za-z0-9]{16}|sk-[\w-]{12}|nvapi-[\w-]{8}|gh[pousr]_\w{16}|github_pat_|glpat-|xox[abp]-"
    r"|A[KS]IA[A-Z0-9]{12}|eyJ[\w-]{10,}\.eyJ)[\w.-]*)"
    r"""|://([^/\s"']{1,4096})@"""
    r"""|\b(?:[Bb]earer|Basic|Authorization: [Tt]oken) +([^\s"'\\]+)"""
    r"""|(?:\s-u|--user)[ =]["']?[^\s:"']{1,200}:(?![0-9]+\s)([^\s"']+)"""
    r"""|\blogin\b[^\n]{0,200}?\s-p[ =]?["']?([^\s"']+)"""
    r"""|\becho +["']?([^\s"']+)["']? *\|[^\n]{0,200}--password-stdin"""
    r"|(-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*)"
)


def is_secret(name: str, value: str) -> bool:
    """Whether a variable, flag or key of this name holds a credential."""
    spaced = " ".join(re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
    if not value or name in ("key", "PWD") or _POINTERS.search(spaced):
        return False
    return bool(_ALWAYS.search(spaced) or (_OFTEN.search(spaced) and not _HARMLESS.fullmatch(value)))


class Credentials:
    def __init__(self) -> None:
        self._values: set[str] = set()
        self._pattern: re.Pattern[str] | None = None

    def add(self, value: str) -> None:
        value = value.strip()
        if value and not _REFERENCE.fullmatch(value):
            self._values |= {value, value.replace("$", "$$")}  # As a pod's variable has it.
            self._pattern = None
        if len(self._values) > _MOST:
            raise Unimportable(f"holds more than {_MOST:,} secrets, which is the limit; leave the Secrets out")

    def collect(self, value: Any, name: str = "") -> None:
        if isinstance(value, dict):
            if isinstance(value.get("name"), str) and "value" in value:
                self.collect(value["value"], value["name"])
            for key, item in value.items():
                self.collect(item, key)
        elif isinstance(value, list):
            flag = name
            for item in value:
                dashed = isinstance(item, str) and item.startswith("-")
                self.collect(item, "" if dashed else flag)
                flag = item if dashed and "=" not in item and " " not in item else name if dashed else flag
        elif value is not None:
            if is_secret(name, str(value)):
                self.add(str(value))
            self._search(str(value))

    def collect_secret(self, data: Any) -> None:
        """The `data` or `stringData` of a Secret. Short values under harmless keys are words that others use too."""
        for key, value in data.items() if isinstance(data, dict) else ():
            forms = [str(value)]
            with suppress(ValueError):
                forms.append(base64.b64decode(str(value), validate=True).decode())
            for form in forms:
                if is_secret(key, form) or (len(form) >= 12 and "/" not in form):
                    self.add(form)

    def _search(self, text: str) -> None:
        for named in (each for pattern in _BEFORE_A_VALUE for each in pattern.finditer(text)):
            if is_secret(named[1], "any") and (found := _VALUE.match(text, named.end())):
                value = "".join(found.groups(""))
                if is_secret(named[1], value):
                    self.add(value.removesuffix("}"))
        for forms in _SHAPES.findall(text):
            self.add("".join(forms))
            self.add(forms[1].partition(":")[2])

    def hide(self, value: Any, name: str = "") -> Any:
        if isinstance(value, dict):
            named = {"value": value["name"]} if isinstance(value.get("name"), str) else {}
            return {self.hide(key): self.hide(item, str(named.get(key, key))) for key, item in value.items()}
        if isinstance(value, list):
            return [self.hide(item) for item in value]
        if value is not None and is_secret(name, str(value)) and not _REFERENCE.fullmatch(str(value)):
            return HIDDEN
        if value is None or not self._values:
            return value
        self._pattern = self._pattern or re.compile("|".join(map(_matcher, sorted(self._values, key=len)[::-1])))
        hidden = self._pattern.sub(HIDDEN, str(value))
        return value if hidden == str(value) else hidden

    def found_in(self, value: Any) -> bool:
        return bool(self.hide(value) != value)


def _matcher(secret: str) -> str:
    """A short secret counts only as a whole word, and a tiny one only as a value, or they would match everywhere."""
    if len(secret) >= 10:
        return re.escape(secret)
    if len(secret) >= 4:
        return rf"(?:(?<![\w/.-])|(?<=:-)|(?<=://)){re.escape(secret)}(?![\w/.-])"
    names = ("key", "token", "password", "secret")
    after = "|".join(rf"(?<=(?i:{name})[ =]{quote})" for name in names for quote in ("", "[\"']"))
    return rf"(?:{after}){re.escape(secret)}(?![\w/.-])"
