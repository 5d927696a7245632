"""`tandem demo` with the real engine, from a checkout, a wheel and a git URL."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tandem.sandbox.models import SMALL_MODEL

pytestmark = pytest.mark.timeout(1200)
ROOT = Path(__file__).parents[2]
PAIRED = r"\d+ tokens; prefill on demo-prefill-\S+, decode on demo-decode-"
MINE = f"""apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata: {{name: mine}}
spec:
  model: {{name: {SMALL_MODEL}, servedName: small, maxContextLength: 1024, cache: {{claimName: models}}}}
  gpu: {{type: l4}}
  router: {{replicas: 1}}
  decode: {{extraArgs: [--max-num-seqs, "7"]}}
"""


def output_of(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def demo_from(source, folder, *flags):
    """Installs `source` outside the checkout, and runs the demo as an ordinary user."""
    uv, python = find_uv_bin(), folder / "env/bin/python"
    output_of(uv, "venv", "--python", sys.executable, folder / "env", cwd=folder)
    output_of(uv, "pip", "install", "-p", python, "-c", ROOT / "constraints.txt", source, cwd=folder)
    # This drops every privilege, but keeps the caller's access to the interpreter and the cache.
    as_nobody = ["unshare", "--map-user=65534", "--map-group=65534"] if os.geteuid() == 0 else []
    (temporary := folder / "tmp").mkdir()
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {"TMPDIR": str(temporary)}
    output = output_of(
        *as_nobody, python.with_name("tandem"), "demo", "--once", "--port=0", *flags, cwd=folder, env=env
    )
    assert not list(temporary.glob("tandem-demo-*"))
    return output


def assert_sensible(output):
    assert re.search(r"capital of France\?\n.*Paris", output), output
    assert re.search(r"through Paris\?\n.*Seine", output), output


def test_make_demo_answers_in_english_through_prefill_and_decode():
    output = output_of("make", "demo", "ARGS=--once", cwd=ROOT)
    assert_sensible(output)
    assert len(re.findall(PAIRED, output)) == 3


def test_a_wheel_serves_the_real_model_for_an_ordinary_user(tmp_path):
    output_of(find_uv_bin(), "build", "--wheel", "--out-dir", tmp_path / "dist", ROOT, cwd=tmp_path)
    output = demo_from(next((tmp_path / "dist").glob("*.whl")), tmp_path)
    assert_sensible(output)
    assert len(re.findall(PAIRED, output)) == 3


def test_an_install_from_git_serves_a_manifest_with_its_own_engine_settings(tmp_path):
    (tmp_path / "mine.yaml").write_text(MINE)
    commit = output_of("git", "rev-parse", "HEAD", cwd=ROOT).strip()
    output = demo_from(
        f"git+{ROOT.as_uri()}@{commit}", tmp_path, "--engine=vllm", "-f", "mine.yaml", "--state-dir=state"
    )
    assert_sensible(output)
    assert re.search(r"Leaving out what the sandbox cannot honour: spec.model.cache\n", output)
    (log,) = tmp_path.glob("state/pods/default/mine-decode-*/main.log")
    assert re.search(r"max_num_seqs\W+7\b", log.read_text())
    assert re.search(r"max_seq_len=1024\b", log.read_text())
