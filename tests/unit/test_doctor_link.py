import pytest
from click.testing import CliRunner

from tandem.api import keys
from tandem.cli import doctor, doctor_link, kube


class Answering:
    """An API server with some deployments, whose operator answers a request with each of `results` in turn."""

    namespace, server = "llm", "https://cluster"

    def __init__(self, *results, names=("qwen",), **spec):
        self.results, self.names, self.annotations = list(results), names, {}
        self.spec = {"model": {"name": "org/m"}, "decode": {}, **spec}

    def patch(self, path, merge):
        self.annotations |= merge["metadata"]["annotations"]

    def get(self, path):
        if path.endswith(keys.PLURAL):
            return {"items": [{"metadata": {"name": name}} for name in self.names]}
        record = {"revision": "r", "inputs": {"request": "earlier"}, "result": "Passed"}
        if self.annotations and self.results:
            record |= {"inputs": {"request": self.annotations[keys.LINK_TEST_ANNOTATION]}, **self.results.pop(0)}
        metadata = {"name": "qwen", "annotations": self.annotations}
        return {"metadata": metadata, "spec": self.spec, "status": {"updateRevision": "r", "linkTest": record}}


@pytest.mark.parametrize(
    ("cluster", "code", "said"),
    [
        (Answering({"result": "Running"}, {"message": "40 GB/s"}), 0, "40 GB/s"),
        (Answering({"result": "Failed", "reason": "LinkCorrupt", "message": "2 blocks"}), 1, "cables"),
        (Answering({"result": "Waiting", "message": "a rollout is under way"}), 1, "was not tested"),
        (Answering(paused=True), 1, "spec.paused"),
        (Answering(names=("a", "b")), 1, "has a, b; name one"),
    ],
)
def test_it_reports_the_answer_to_its_own_request(monkeypatch, cluster, code, said):
    monkeypatch.setattr(kube, "Kube", lambda *_: cluster)
    monkeypatch.setattr(doctor_link, "_POLL_SECONDS", 0)
    done = CliRunner().invoke(doctor.command, ["--link"])
    assert done.exit_code == code and said in f"{done.output} {done.exception}"


def test_an_earlier_result_is_no_answer_and_the_request_is_withdrawn(monkeypatch):
    cluster = Answering()
    monkeypatch.setattr(kube, "Kube", lambda *_: cluster)
    monkeypatch.setattr(doctor_link, "_ANSWER_SECONDS", 0.01)
    monkeypatch.setattr(doctor_link, "_POLL_SECONDS", 0.01)
    done = CliRunner().invoke(doctor.command, ["--link", "qwen"])
    assert done.exit_code == 1 and "has not answered" in f"{done.output} {done.exception}"
    assert cluster.annotations == {keys.LINK_TEST_ANNOTATION: None}


def test_a_name_needs_the_flag():
    assert CliRunner().invoke(doctor.command, ["qwen"]).exit_code == 2
