"""A failed test on the sandbox prints the operator's log, each resource's status and the ends of the pods' logs."""

import pytest
import yaml

from tandem.sandbox.errors import SandboxError
from tandem.sandbox.namespace import Namespace
from tandem.sandbox.process import tail


def _evidence(namespace):
    sandbox = namespace.sandbox
    yield "sandbox", f"state in {sandbox.state}\n{tail((sandbox.state / 'logs/agent.log').read_text(), 15)}"
    for operator in sandbox.operators:
        if operator.pid:
            yield f"log of {operator.name}", tail(operator.logs(), 40)
    for body in (*namespace.list("idep"), *namespace.list("iep")):
        yield f"status of {body['metadata']['name']}", yaml.safe_dump(body.get("status"), width=160)
    yield "pods", namespace.kubectl("get", "pods", "--output=wide", check=False).stdout
    for log in sorted(namespace.log_dir.glob("*/*.log"), key=lambda file: file.stat().st_mtime)[-12:]:
        lines = tail(log.read_text(errors="replace"), 8).splitlines()
        yield f"{log.parent.name}/{log.name}", "\n".join(line[:300] for line in lines)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when != "teardown":
        for namespace in {value for value in item.funcargs.values() if isinstance(value, Namespace)}:
            try:
                report.sections.extend(_evidence(namespace))
            except SandboxError as error:
                report.sections.append(("no more evidence", str(error)))
    return report
