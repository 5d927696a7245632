"""The GPU memory that vLLM sets aside for adapters, whether or not any is loaded."""

from tandem.api.revision import Layout
from tandem.sizing.facts import ModelFacts


def slot_bytes(facts: ModelFacts, ranks: int, layout: Layout) -> float:
    """On one GPU, for all layers. `ranks` is the slots times their rank.

    Each projection has two 16-bit matrices. Tensor ranks split one, and each holds the whole of the hidden-sized other.
    """
    hidden, tensor = facts.hidden, layout.tensor
    attention = facts.attention.parameters / hidden / tensor + 4 * facts.layers * hidden
    dense = facts.dense_parameters / hidden / tensor + (3 * facts.layers * hidden if facts.dense_parameters else 0)
    experts = 0.0
    if facts.experts:
        # An expert is whole on one GPU, or split between all of them.
        local = facts.experts.count / layout.expert
        experts = facts.experts.parameters / hidden / (tensor * layout.data) + 3 * facts.layers * hidden * local
    return 2 * ranks * (attention + dense + experts + 2 * (facts.vocabulary + hidden))
