"""What `tandem import` prints, against a real API server and operator."""

from tests.importing import SAMPLES, tandem

MOCKER = """
python -m dynamo.frontend --router-mode kv &
python -m dynamo.mocker --model-path org/model --model-name chat --block-size 32
"""


def test_imported_manifests_are_accepted_and_one_is_reconciled(ns):
    ns.apply(tandem(MOCKER, "import", "--name", "chat").stdout)
    texts = [text.replace("namespace: models", f"namespace: {ns.name}") for text in SAMPLES.values()]
    printed = [tandem(text, "import", "--name", f"m{index}").stdout for index, text in enumerate(texts)]
    said = ns.kubectl("apply", "--dry-run=server", "--validate=strict", "-f", "-", stdin="---\n".join(printed)).stdout
    assert said.count("created (server dry run)") == len(SAMPLES)

    ns.wait_for("chat")
    [worker] = ns.pods(role="decode")
    assert " --block-size 32" in " ".join(worker["spec"]["containers"][0]["args"])
