import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.engines.environments import Parser
from tests.engines.specs import CONFIGS, ENGINES


@pytest.fixture(scope="session")
def parsers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parsers")
    with ThreadPoolExecutor() as pool:
        started = dict(zip(ENGINES, pool.map(lambda engine: Parser(engine, folder), ENGINES), strict=True))
    yield started
    for parser in started.values():
        parser.close()


@pytest.fixture(scope="session")
def hub(tmp_path_factory):
    """A folder for each model, with no weights or tokenizer. The publishers' own code is not here, so none is named."""
    root = tmp_path_factory.mktemp("hub")
    for config in CONFIGS.glob("*.json"):
        (root / config.stem).mkdir()
        read = json.loads(
            config.read_text(), object_hook=lambda part: {k: v for k, v in part.items() if k != "auto_map"}
        )
        (root / config.stem / "config.json").write_text(json.dumps(read))
    for config in CONFIGS.glob("hf_quant_config/*.json"):
        shutil.copy(config, root / config.stem / "hf_quant_config.json")
    return root
