"""The streaming loader: which pods may use it, and which folders."""

import json
import subprocess
import sys

import pytest

from tandem.manifests import scripts
from tests.unit.workers.building import frozen, main

CACHED = {"cache": {"claimName": "weights"}}
SHOW = "import os, sys; print(*sys.argv[3:], os.environ.get('RUNAI_STREAMER_MEMORY_LIMIT', 'usual'))"
SHARDS = {"model.safetensors.index.json": {"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}}
SHARDS |= {"1.safetensors": 1, "2.safetensors": 3 << 30}


@pytest.mark.parametrize(
    ("changes", "streams"),
    [
        ({"model": CACHED}, True),
        ({"model": {"source": {"persistentVolumeClaim": {"claimName": "weights"}}}}, True),
        ({"model": CACHED, "engine": {"extraArgs": ["--seed", "-1", "--max-model-len=4096"]}}, True),
        ({}, False),
        ({"model": CACHED, "engine": {"name": "sglang"}}, False),
        ({"model": CACHED, "engine": {"extraArgs": ["--load-format", "auto"]}}, False),
        ({"model": CACHED, "decode": {"extraArgs": ["--load_form=fastsafetensors"]}}, False),
        ({"model": CACHED, "engine": {"extraArgs": ["--model-loader-extra-config.num_threads", "4"]}}, False),
        ({"model": CACHED | {"quantization": "fp8"}}, False),
        ({"model": CACHED | {"speculative": {"method": "ngram"}}}, False),
        ({"model": CACHED, "gpu": {"perNode": 1}}, False),
    ],
)
def test_it_is_for_whole_models_on_a_volume_and_the_users_own_choice_wins(changes, streams):
    assert (main(frozen(**changes))["command"][:3] == scripts.command("stream_weights")) == streams


@pytest.mark.parametrize(
    ("files", "outcome"),
    [
        ({"model.safetensors": 1}, f"--load-format runai_streamer {2 << 30}"),
        (SHARDS, f"--load-format runai_streamer {3 << 30}"),
        (SHARDS | {"consolidated.safetensors": 1}, "usual"),
        (SHARDS | {"2.safetensors": None}, "usual"),
        ({"pytorch_model.bin": 1}, "usual"),
        ({"model.safetensors": {}}, "usual"),
        ({"model.safetensors": 1, "config.json": {"quantization_config": {"quant_method": "torchao"}}}, "usual"),
        ({"model.safetensors": 1, "runai_model_streamer.py": None}, "usual"),
    ],
)
def test_only_a_folder_that_it_would_read_rightly_is_streamed(tmp_path, files, outcome):
    for name, content in ({"config.json": {}, "runai_model_streamer.py": {}} | files).items():
        if isinstance(content, int):
            header = json.dumps({"__metadata__": {}, "w": {"data_offsets": [0, content]}}).encode()
            (tmp_path / name).write_bytes(len(header).to_bytes(8, "little") + header)
        elif content is not None:
            (tmp_path / name).write_text(json.dumps(content))
    _, *packed = scripts.command("stream_weights", sys.executable, "-S", "-c", SHOW, "--model", tmp_path)
    done = subprocess.run([sys.executable, "-S", *packed], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.strip() == outcome and ("not streamed" in done.stderr) == (outcome == "usual")
