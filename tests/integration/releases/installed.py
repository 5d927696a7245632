"""The releases that today's code must stay true to, each installed from this repository's history."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml
from uv import find_uv_bin

from tandem.toolchain.cache import cached, entry

RELEASES = {
    "0.1.0": "e554b00bb1a2212f6576996aab9cc2658f59ca17",
}
ROOT = Path(__file__).parents[3]


def run(*argv, stdin=""):
    done = subprocess.run(argv, input=stdin, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{' '.join(map(str, argv))[:200]} failed:\n{done.stderr}"
    return done.stdout


def documents(text):
    return [each for each in yaml.load_all(text, yaml.CSafeLoader) if each]


@dataclass(frozen=True)
class Version:
    source: Path
    python: tuple[str, ...]

    def ask(self, question, *arguments):
        """Calls a function of describe.py in this version's own interpreter."""
        script = Path(__file__).with_name("describe.py")
        return json.loads(run(*self.python, script, question, stdin=json.dumps(arguments)))

    def documents(self, pattern):
        files = sorted(self.source.glob(pattern))
        assert files, f"{self.source} has no {pattern}"
        return [each for file in files for each in documents(file.read_text())]


TODAY = Version(ROOT, (sys.executable, "-P"))


def install(commit, repository=ROOT):
    interpreter = os.path.realpath(sys.executable)

    def build(path):
        git = ["git", "-C", repository, "archive", f"--output={path}/source.tar", commit]
        done = subprocess.run(git, capture_output=True, text=True, check=False)
        assert done.returncode == 0, (
            f"The released commit {commit} cannot be read from {repository}: {done.stderr.strip()}\n"
            "These tests need the whole history: run `git fetch --unshallow`, or check out with `fetch-depth: 0`."
        )
        (source := path / "source").mkdir()
        run("tar", "-xf", path / "source.tar", "-C", source)
        uv, python = find_uv_bin(), path / "venv/bin/python"
        run(uv, "venv", "--no-project", "--python", interpreter, path / "venv")
        run(uv, "pip", "install", "--python", python, "--constraint", source / "constraints.txt", source)

    path = cached(entry("release", commit, interpreter), build)
    # Isolated, so that no PYTHONPATH puts today's code in its place.
    return Version(path / "source", (str(path / "venv/bin/python"), "-I"))
