"""What Tandem only estimates about a model is never the reason for a refusal."""

import pytest

from tests.unit.sizing.specs import config_of
from tests.unit.workers.building import frozen, refusal, warned

KNOWN = config_of("Qwen/Qwen3-32B")


@pytest.mark.parametrize(
    ("config", "changes", "cause"),
    [
        ({}, {"decode": {"parallelism": {"expert": 2}}}, "no experts to split"),
        ({"intermediate_size": 25601}, {}, "cannot be cut 2 ways"),
        ({"num_key_value_heads": 3}, {}, "neither divides the model's 3 KV heads"),
        ({}, {"model": {"maxContextLength": 65536}}, "more than the model's 40960 tokens"),
    ],
)
def test_a_fault_in_a_known_model_is_a_warning_in_an_unknown_one(config, changes, cause):
    assert cause in refusal(config=KNOWN | config, **changes)
    unknown = KNOWN | config | {"model_type": "novel", "architectures": ["NovelForCausalLM"]}
    assert warned(frozen(config=unknown, **changes), cause)
