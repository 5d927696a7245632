"""Reads the manual's pages and runs their examples. docs/contributing.md has the conventions."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from tandem.sandbox.waiting import wait_until

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
ADDRESS = "http://127.0.0.1:8000"
_AGE = re.compile(r"\b(\d+m)?\d+[sm]\b(?= |$)", re.MULTILINE)
_END = "end of the command, status"


@dataclass
class Step:
    command: str
    output: str = ""


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def blocks(page, *languages):
    return [token.content for token in tokens(page) if token.type == "fence" and token.info in languages]


def files(page):
    """The blocks that begin with a file's name."""
    named = (re.match(r"# (\S+\.(?:yaml|py))\n.*", block, re.DOTALL) for block in blocks(page, "yaml", "python"))
    return {found[1]: found[0] for found in named if found}


def steps(page):
    found = []
    typed = [block for block in blocks(page, "console") if block.startswith("$ ")]
    for line in "".join(typed).splitlines():
        if line.startswith("$ "):
            found.append(Step(line[2:]))
        elif line.startswith("> ") and not found[-1].output:
            found[-1].command += f"\n{line[2:]}"
        else:
            found[-1].output += f"{line}\n"
    return found


def matches(expected, output):
    """Spacing and ages do not count, and `...` stands for any text."""

    def plain(text):
        return "".join(_AGE.sub("0s", text).split())

    return re.fullmatch(".*".join(re.escape(plain(part)) for part in expected.split("...")), plain(output)) is not None


def _environment():
    """No proxy, and no cluster but the one that a page names."""
    kept = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    return kept | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "KUBECONFIG": os.devnull}


def run(typed, folder):
    """Types the steps into one shell. Each must succeed, and print what the page shows."""
    script = "".join(f'{step.command}\nstatus=$?; echo "{_END} $status"; [ $status = 0 ] || exit\n' for step in typed)
    done = subprocess.run(
        ["bash", "-c", f"exec 2>&1\n{script}"],
        cwd=folder,
        env=_environment(),
        text=True,
        capture_output=True,
        check=False,
    )
    results = re.findall(rf"(.*?){_END} (\d+)\n", done.stdout, re.DOTALL)
    wrong = [
        f"$ {step.command}\nThe page shows:\n{step.output}It exited {status} and printed:\n{output}"
        for step, (output, status) in zip(typed, results, strict=False)
        if status != "0" or not matches(step.output, output)
    ]
    if wrong or len(results) < len(typed):
        pytest.fail("\n".join(wrong) or done.stdout, pytrace=False)


@contextmanager
def demo(command, folder, log, patience):
    """Runs a command that starts the demo. Gives the address that it serves at, and what it has printed."""
    with (
        log.open("w") as file,
        subprocess.Popen(
            ["bash", "-c", command], cwd=folder, env=_environment(), stdout=file, stderr=file, start_new_session=True
        ) as process,
    ):

        def address():
            if process.poll() is not None:
                pytest.fail(log.read_text())
            return re.search(r"Serving at (http://127\.0\.0\.1:\d+)", log.read_text())

        try:
            yield wait_until(address, "the demo to serve", patience)[1], log.read_text()
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGINT)
