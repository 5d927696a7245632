"""What of a script reaches a pod, and that an administrator can read it there."""

import ast
import base64
import json
import zlib

import pytest
import yaml
from click.testing import CliRunner

from tandem.cli.main import cli
from tandem.cli.output import as_yaml
from tandem.manifests import packing, scripts
from tests.unit.workers.building import frozen

NAMES = list(json.loads(packing.PACKED.read_text()))
SOURCE = '''"""Counts."""
def count(word: str) -> int:
    """How many."""
    total: int = len(word)  # Of letters.
    return total
print(count("# not a comment"))
'''


def test_the_packed_scripts_are_current():
    assert packing.generated() == packing.PACKED.read_text(), "run `make generate`"


def test_only_code_is_packed():
    code = "def count(word):\n    total = len(word)\n    return total\nprint(count('# not a comment'))"
    assert packing.unpack(packing.pack("count", SOURCE)) == [("count", code)]


@pytest.mark.parametrize("name", NAMES)
def test_comments_docstrings_types_and_layout_change_no_pod_but_code_does(name):
    source, packed = packing.PACKED.with_name(f"{name}.py").read_text(), scripts.command(name)[2]
    edited = "# A note.\n\n" + source.replace('"""', '"""Now ', 1).replace("-> None", "-> object").replace(
        " = ", "  = "
    )
    assert packing.pack(name, edited, packed) == packed
    assert packing.pack(name, f"{source}print()", packed) != packed


def test_what_another_python_and_zlib_packed_is_kept():
    ours = packing.pack("hello", "print('hello')")
    data = base64.b64encode(zlib.compress(b'print( "hello" )', 0)).decode()
    theirs = ours.replace(ours.split("'")[1], data)
    assert packing.pack("hello", "print('hello')", theirs) == theirs != ours


@pytest.mark.parametrize("name", NAMES)
def test_a_script_suits_an_older_python_and_holds_nothing_that_the_kubelet_would_expand(name):
    packed = scripts.command(name)[2]
    [(_, code)] = packing.unpack(packed)
    assert ast.parse(code, feature_version=(3, 10)).body
    assert "$" not in packed


@pytest.mark.parametrize(
    "dump", [json.dumps, yaml.safe_dump, lambda pod: as_yaml([pod])], ids=["json", "yaml", "render"]
)
def test_every_script_of_a_pod_can_be_read_back(dump):
    read = dict(packing.unpack(dump(frozen(gpu={"perNode": 1}).templates["decode"])))
    assert read.keys() == {"launch", "supervise", "probe", "drain", "download"}
    assert "dynamo_component_inflight_requests" in read["drain"]


@pytest.mark.parametrize("data", [b"not zlib", zlib.compress(b"print()")[:-6], zlib.compress(b"#" * 2**20)], ids=len)
def test_a_damaged_script_is_named(data):
    with pytest.raises(ValueError, match=r"drain\.py is"):
        packing.unpack(f"# tandem/drain.py\nb64decode('{base64.b64encode(data).decode()}')")


def test_the_command_prints_a_pods_scripts_or_says_that_it_has_none():
    found = CliRunner().invoke(cli, ["scripts", "-f", "-"], input=yaml.safe_dump(frozen().templates))
    assert found.exit_code == 0 and found.stdout.count("# drain.py\nimport os\n") == 1
    none = CliRunner().invoke(cli, ["scripts", "-f", "-"], input="kind: Pod")
    assert none.exit_code == 1 and "holds no packed script" in none.stderr
