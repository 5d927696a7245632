"""`tandem demo` with the real engine, from a checkout, a wheel and a git URL."""

import os
import re
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from tandem.sandbox import kernel
from tandem.sandbox.models import SMALL_MODEL, look_up
from tandem.sandbox.mounts import make_private
from tandem.sandbox.tools import Tools
from tandem.toolchain.cache import cache_dir

pytestmark = pytest.mark.timeout(1200)
ROOT = Path(__file__).parents[2]
NOBODY = 65534
PAIRED = r"\d+ tokens; prefill on demo-prefill-\S+, decode on demo-decode-"
MINE = f"""apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata: {{name: mine}}
spec:
  model: {{name: {SMALL_MODEL}, servedName: small, maxContextLength: 1024, cache: {{claimName: models}}}}
  gpu: {{type: l4}}
  router: {{replicas: 1}}
  decode: {{extraArgs: [--seed, "7"]}}
"""


def output_of(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def folder():
    """Unlike pytest's own, it can be handed to another user."""
    with tempfile.TemporaryDirectory() as path:
        yield Path(path)


def become_nobody():
    """In a private view of the file system, where the way to root's interpreter and cache is open."""
    kernel.call("unshare", kernel.NEW_MOUNT)
    kernel.mount("none", "/", kernel.RECURSIVE | kernel.PRIVATE)
    for needed in (Path(sys.base_prefix), cache_dir()):
        for parent in reversed(needed.parents):
            if not parent.stat().st_mode & stat.S_IXOTH:
                make_private(parent)
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)


def demo_from(source, folder, *flags):
    """Installs `source` outside the checkout, and runs the demo as an ordinary user."""
    uv, python = find_uv_bin(), folder / "env/bin/python"
    output_of(uv, "venv", "--python", sys.executable, folder / "env", cwd=folder)
    install = ["pip", "install", "--compile-bytecode", "-p", python, "-c", ROOT / "constraints.txt", source]
    output_of(uv, *install, cwd=folder)
    (temporary := folder / "tmp").mkdir()
    if as_root := os.geteuid() == 0:
        Tools.fetch(engines=["vllm"], models=[look_up(SMALL_MODEL)])  # That user may only read the cache.
        for path in (folder, temporary):
            os.chown(path, NOBODY, NOBODY)
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    env |= {"TMPDIR": str(temporary), "TANDEM_CACHE": str(cache_dir())}
    demo = [python.with_name("tandem"), "demo", "--once", "--port=0", *flags]
    output = output_of(*demo, cwd=folder, env=env, preexec_fn=become_nobody if as_root else None)
    assert not list(temporary.glob("tandem-demo-*"))
    return output


def assert_sensible(output):
    assert re.search(r"capital of France\?\n.*Paris", output), output
    assert re.search(r"through Paris\?\n.*Seine", output), output


def test_make_demo_answers_in_english_through_prefill_and_decode():
    output = output_of("make", "demo", "ARGS=--once", cwd=ROOT)
    assert_sensible(output)
    assert len(re.findall(PAIRED, output)) == 3


@pytest.mark.slow
def test_a_wheel_serves_the_real_model_for_an_ordinary_user(folder):
    output_of(find_uv_bin(), "build", "--wheel", "--out-dir", folder / "dist", ROOT, cwd=folder)
    output = demo_from(next((folder / "dist").glob("*.whl")), folder)
    assert_sensible(output)
    assert len(re.findall(PAIRED, output)) == 3


def test_an_install_from_git_serves_a_manifest_with_its_own_engine_settings(folder):
    (folder / "mine.yaml").write_text(MINE)
    commit = output_of("git", "rev-parse", "HEAD", cwd=ROOT).strip()
    output = demo_from(f"git+{ROOT.as_uri()}@{commit}", folder, "--engine=vllm", "-f", "mine.yaml", "--state-dir=state")
    assert_sensible(output)
    assert re.search(r"Leaving out what the sandbox cannot honour: spec.model.cache\n", output)
    (log,) = folder.glob("state/pods/default/mine-decode-*/main.log")
    assert re.search(r"seed=7\b", log.read_text())
    assert re.search(r"max_seq_len=1024\b", log.read_text())
