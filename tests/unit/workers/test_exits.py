"""What status says of a crash. `crashes/` holds the ends of real logs of Dynamo 1.6.1 and vLLM 0.31, on a CPU."""

import subprocess
import sys
from pathlib import Path

import pytest

from tandem.manifests import scripts
from tandem.plan.observed import summarise

CRASHES = Path(__file__).with_name("crashes")
EXITED = "container main exited with code 1 (Error)"
NO_CAUSE = f"{EXITED}: one of the engine's processes died, and no error of its own was recorded"


def said(message, code=1, reason="Error"):
    ended = {"terminated": {"exitCode": code, "reason": reason, "message": message}}
    status = {"containerStatuses": [{"name": "main", "restartCount": 3, "lastState": ended}]}
    return summarise({"kind": "Pod", "metadata": {"name": "p"}, "status": status}).diagnosis.message


def tail(name):
    """What the kubelet keeps of the log when there is no termination message."""
    return (CRASHES / f"{name}.txt").read_bytes()[-2048:].decode(errors="replace")


@pytest.fixture(params=["supervised", "log tail"])
def message(request, tmp_path):
    return tail if request.param == "log tail" else lambda name: supervised(name, tmp_path)


def supervised(name, folder):
    (log := folder / "termination-log").touch()
    command = scripts.command("supervise", log, "sh", "-c", 'cat "$0" >&2; exit 1', CRASHES / f"{name}.txt")
    subprocess.run([sys.executable, *command[1:]], capture_output=True, check=False, timeout=60)
    return log.read_text() or tail(name)


def test_the_engine_cores_error_is_quoted_though_the_end_of_the_log_lacks_it(tmp_path):
    assert said(tail("vllm-kv-cache-too-small")) == NO_CAUSE
    quoted = said(supervised("vllm-kv-cache-too-small", tmp_path))
    assert quoted.startswith(f"{EXITED}: ValueError: To serve at least one request with the model's max seq len (8192)")
    assert quoted.endswith("for more details.")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("mocker-unknown-flag", "unrecognized arguments: --max-num-seqz 5"),
        ("router-bad-value", "argument --router-mode: invalid choice: 'nope' (choose from 'round-robin', "),
    ],
)
def test_a_wrong_argument_is_quoted_without_the_usage_text(message, name, cause):
    quoted = said(message(name))
    assert quoted.startswith(f"{EXITED}: {cause}")
    assert "[--" not in quoted


def test_an_error_of_several_lines_is_quoted_whole(tmp_path):
    quoted = said(supervised("vllm-invalid-model-config", tmp_path))
    assert "1 validation error for ModelConfig Value error, Model architectures ['LlamaForCausalLM']" in quoted
    assert quoted.endswith("/v/value_error")


def test_an_error_without_a_message_is_quoted_with_its_code():
    lines = ["ImportError: harmless", "Traceback (most recent call last):", '  File "llama.py", line 9, in load']
    lines += ["    assert heads % tensor == 0", "           ^^^^^^^^^^^^^^", "AssertionError"]
    log = "".join(f"(EngineCore pid=7) ERROR 12-26 10:15:41 [core.py:34] {line}\n" for line in lines)
    assert said(f"{log}RuntimeError: See root cause above.") == f"{EXITED}: AssertionError: assert heads % tensor == 0"


@pytest.mark.parametrize("later", ["RuntimeError: Connection closed by peer", "RuntimeError: Rank 0 scheduler died"])
def test_the_rank_that_failed_is_quoted_rather_than_those_that_lost_it(later):
    cause = "torch.OutOfMemoryError: CUDA out of memory."
    assert said(f"[rank1]: {cause}\n[rank0]: {later}\n") == f"{EXITED}: {cause}"


def test_a_killed_engine_core_is_not_blamed_on_what_was_logged_afterwards(message):
    assert said(message("vllm-engine-core-killed")) == NO_CAUSE


@pytest.mark.parametrize("name", ["vllm-segfault", "mocker-probes"])
def test_a_signal_is_named_and_no_warning_is_quoted(message, name):
    assert said(message(name), 139) == "container main was killed by SIGSEGV (exit code 139)"
    assert "ran out of memory" in said(message(name), 137, "OOMKilled")


def test_an_engine_that_kills_itself_over_an_error_is_quoted():
    assert said("torch.OutOfMemoryError: CUDA", 137).endswith(
        "by SIGKILL (exit code 137) after this error: torch.OutOfMemoryError: CUDA"
    )


def test_probes_and_colours_are_left_out(message):
    assert said(message("mocker-probes")) == EXITED
    logged = "\x1b[2m2026-01-01T10:00:00Z\x1b[0m \x1b[31mERROR\x1b[0m port 8000 is in use\n"
    assert said(tail("mocker-probes") + logged) == f"{EXITED}: port 8000 is in use"


def test_an_error_while_shutting_down_does_not_hide_the_first():
    cleanup = "Exception ignored in: <function X.__del__>\nTraceback (most recent call last):\nAttributeError: gone\n"
    assert said(f"ValueError: no room\n{cleanup}") == f"{EXITED}: ValueError: no room"


def test_a_containers_own_message_is_quoted_as_it_is():
    own = "Cannot download org/model at main: the hub answered 401. Check the name."
    assert said(own) == f"{EXITED}: {own}"
