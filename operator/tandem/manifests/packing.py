"""Packs a script into a short argument for `python3 -c`, and reads packed scripts back out of a manifest.

After a change to a script's code, run `make generate`. The result is committed, and not made when
the operator starts, since other versions of Python and zlib give other bytes, and other bytes replace every router.
"""

import ast
import base64
import json
import re
import zlib
from pathlib import Path

PACKED = Path(__file__).with_name("scripts") / "packed.json"
_LOADER = "# tandem/{name}.py\nimport base64,zlib;exec(zlib.decompress(base64.b64decode('{data}')))"
_DATA = re.compile(r"b64decode\('+([A-Za-z0-9+/=]+)")  # YAML may double the quote.
_NAME = re.compile(r"# tandem/(\w+)\.py")
_MAX_SOURCE = 2**16


class _CodeOnly(ast.NodeTransformer):
    """Drops docstrings and annotations. Comments and layout never reach the tree."""

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) and isinstance(node.value.value, str) else node

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_AsyncFunctionDef(self, node: ast.AsyncFunctionDef) -> ast.AST:
        return self.visit_FunctionDef(node)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        node.annotation = None
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST | None:
        return node.value and ast.copy_location(ast.Assign([node.target], node.value), node)


def pack(name: str, source: str, previous: str = "") -> str:
    """`previous` itself, for as long as it holds the same code."""
    code = ast.unparse(_CodeOnly().visit(ast.parse(source)))
    if any(ast.dump(ast.parse(old)) == ast.dump(ast.parse(code)) for _, old in unpack(previous)):
        return previous
    return _LOADER.format(name=name, data=base64.b64encode(zlib.compress(code.encode(), 9)).decode())


def unpack(text: str) -> list[tuple[str, str]]:
    """The name and code of each distinct packed script in YAML or JSON. Raises ValueError for a damaged one."""
    _, *parts = _NAME.split(text)
    packed = ((name, _DATA.search(rest)) for name, rest in zip(parts[::2], parts[1::2], strict=True))
    scripts = []
    for name, data in dict.fromkeys((name, found[1]) for name, found in packed if found):
        stream = zlib.decompressobj()
        try:
            code = stream.decompress(base64.b64decode(data), _MAX_SOURCE).decode()
        except (ValueError, zlib.error) as error:
            raise ValueError(f"{name}.py is damaged: {error}") from None
        if not stream.eof:
            raise ValueError(f"{name}.py is cut short, or longer than the limit of {_MAX_SOURCE:,} bytes")
        scripts.append((name, code))
    return scripts


def generated() -> str:
    """What PACKED should hold."""
    previous = json.loads(PACKED.read_text())
    sources = sorted(PACKED.parent.glob("[!_]*.py"))
    packed = {path.stem: pack(path.stem, path.read_text(), previous.get(path.stem, "")) for path in sources}
    return json.dumps(packed, indent=2) + "\n"
