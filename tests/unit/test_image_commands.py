"""The commands without the packages that the Dockerfile removes."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tandem.cli.main import COMMANDS

ROOT = Path(__file__).parents[2]
LEFT_OUT = re.search(r'LEFT_OUT="(.*)"', (ROOT / "Dockerfile").read_text())[1].split()


def python_without(packages, code, *args, **options):
    hidden = [name.removeprefix("py-") for name in packages]
    argv = [sys.executable, "-c", f"import sys; sys.modules.update(dict.fromkeys({hidden})); {code}", *args]
    return subprocess.run(argv, capture_output=True, text=True, check=False, **options)


def refusal(packages, folder, *args):
    env = os.environ | {"TANDEM_CACHE": str(folder / "cache")}
    done = python_without(packages, "from tandem.cli.main import main; main()", *args, env=env)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1), done.stderr
    assert not (folder / "cache").exists()
    return done.stderr


def test_every_command_has_help():
    code = "from tandem.cli.main import cli; [cli([name, '--help'], standalone_mode=False) for name in sys.argv[1:]]"
    done = python_without(LEFT_OUT, code, *COMMANDS)
    assert done.stdout.count("Usage:") == len(COMMANDS), done.stderr


@pytest.mark.parametrize("packages", [LEFT_OUT, *([name] for name in LEFT_OUT)], ids=" ".join)
def test_demo_says_what_to_install_before_it_fetches_anything(packages, tmp_path):
    assert f"pip install {' '.join(packages)}`" in refusal(packages, tmp_path, "demo", "--once", "--engine=mocker")


def test_simulate_says_what_to_install(tmp_path):
    trace = tmp_path / "trace.jsonl"
    trace.write_text('{"timestamp": 0, "input_length": 10, "output_length": 10, "hash_ids": [1]}\n')
    args = "simulate", "-f", ROOT / "examples/qwen3-8b.yaml", "--trace", trace
    assert "pip install uv`" in refusal(LEFT_OUT, tmp_path, *args)


def test_a_plain_install_has_them():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert set(LEFT_OUT) <= {re.match(r"[\w-]+", line)[0] for line in dependencies}
