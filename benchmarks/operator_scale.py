"""The operator's speed and memory on the sandbox's real API server. Prints a Markdown table.

    python benchmarks/operator_scale.py [--sizes 100,1000]
    python benchmarks/operator_scale.py --sizes 1000,5000 --skip baseline --skip idle --skip pods

Each deployment has a router, a prefill and a decode pool. They are spread over 50 namespaces: in a single one,
Kubernetes' own controllers take minutes to catch up. There are no nodes, so pods exist but never start.
Creation is timed in two fresh clusters, one for the operator and one for a bare client, with Kubernetes' own
controllers paused in both. They run for everything after that. Both apply the children with the operator's
ServiceAccount, since an administrator's requests skip RBAC, flow control and the audit log.
"""

import asyncio
import contextlib
import math
import os
import re
import signal
import ssl
import tempfile
import time
from collections import Counter
from pathlib import Path

import aiohttp
import click
import orjson
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tandem.api import keys, units
from tandem.api.resource import InferenceDeployment
from tandem.cli.render import render
from tandem.kube import kinds
from tandem.kube.client import APPLY, MERGE
from tandem.kube.kinds import Kind
from tandem.sandbox.cluster import Sandbox

NAMESPACES = [f"team-{number}" for number in range(50)]
CONCURRENCY = 16
EDITS = 200
PATIENCE = 480
"""Seconds that any one wait may take, for each 1,000 deployments."""
MEMORY_TARGET = "target: at most 200 MB for 1,000"
UID = "00000000-0000-0000-0000-000000000000"
WORKLOAD = kinds.KNOWN["apps/v1", "Deployment"]


def say(text):
    click.echo(f"{time.strftime('%T')} {text}", err=True)


def manifest(index):
    return {
        "apiVersion": keys.API_VERSION,
        "kind": keys.KIND,
        "metadata": {"name": f"model-{index}", "namespace": NAMESPACES[index % len(NAMESPACES)]},
        "spec": {
            "model": {"name": f"org/model-{index}"},
            "engine": {"name": "mocker"},
            "router": {"replicas": 1},
            "prefill": {"replicas": 1},
            "decode": {"replicas": 1},
        },
    }


def children_of(body):
    return render(InferenceDeployment.model_validate({**body, "metadata": {**body["metadata"], "uid": UID}}))[0]


def path_of(body):
    return Kind.of(body).path(body["metadata"]["namespace"], body["metadata"]["name"])


async def for_each(items, work):
    pending = iter(items)

    async def worker():
        for item in pending:
            await work(item)

    await asyncio.gather(*(worker() for _ in range(CONCURRENCY)))


class Bench:
    def __init__(self, sandbox, http, as_operator, patience):
        self.sandbox, self.http, self.as_operator, self.operator = sandbox, http, as_operator, sandbox.operator
        self.patience = patience

    async def until(self, check, period):
        async with asyncio.timeout(self.patience):
            while not await check():
                await asyncio.sleep(period)

    async def send(self, method, path, data=None, content_type="application/json", http=None):
        headers = {"Content-Type": content_type}
        async with (http or self.http).request(method, path, data=data, headers=headers) as response:
            raw = await response.read()
            if not response.ok:
                raise click.ClickException(f"{method} {path}: {raw.decode()}")
            return raw

    async def apply(self, path, data, http=None):
        return await self.send("PATCH", f"{path}?fieldManager=bare&force=true", data, APPLY, http)

    async def count(self, kind):
        page = orjson.loads(await self.send("GET", f"{kind.path()}?limit=1"))
        return len(page["items"]) + page["metadata"].get("remainingItemCount", 0)

    async def wait_for_count(self, kind, count, period=0.1):
        async def enough():
            return await self.count(kind) >= count

        await self.until(enough, period)

    @contextlib.contextmanager
    def controllers_paused(self, *, resume=True):
        for process in self.sandbox.controllers:
            process.signal(signal.SIGSTOP)
        yield
        for process in self.sandbox.controllers if resume else ():
            process.signal(signal.SIGCONT)

    async def create_bare(self, families):
        """Each resource and then its children in order, from bytes that were rendered beforehand."""
        prepared = [[(path_of(body), orjson.dumps(body)) for body in family] for family in families]

        async def create(family):
            uid = orjson.loads(await self.apply(*family[0]))["metadata"]["uid"].encode()
            for path, data in family[1:]:
                await self.apply(path, data.replace(UID.encode(), uid), self.as_operator)

        started = time.perf_counter()
        await for_each(prepared, create)
        return time.perf_counter() - started

    async def create_by_operator(self, families):
        counts = Counter(Kind.of(child) for family in families for child in family[1:])
        for kind in counts:
            counts[kind] += await self.count(kind)
        started = time.perf_counter()
        await for_each(families, lambda family: self.apply(path_of(family[0]), orjson.dumps(family[0])))
        for kind, count in reversed(counts.items()):
            await self.wait_for_count(kind, count)
        return time.perf_counter() - started

    async def counters(self):
        """The operator's passes, its writes (the Lease is renewed by PUT), and its waiting keys."""
        self.operator.check()
        async with self.http.get(f"{self.operator.url}/metrics") as response:
            own = re.findall(
                r"^tandem_(?:reconcile_total|api_requests_total|workqueue).*\n", await response.text(), re.M
            )
        found = Counter()
        for family in text_string_to_metric_families("".join(own)):
            for sample in family.samples:
                found[sample.labels.get("method") or sample.labels.get("result") or "waiting"] += int(sample.value)
        return found["success"], found["PATCH"] + found["POST"] + found["DELETE"], found["waiting"]

    async def settle(self):
        """Until nothing has been written for 5 s."""
        last = None

        async def quiet():
            nonlocal last
            before, (_, last, waiting) = last, await self.counters()
            return last == before and waiting < CONCURRENCY

        await self.until(quiet, 5)

    async def wait_until_ready(self):
        async def ready():
            self.operator.check()
            with contextlib.suppress(aiohttp.ClientError):
                async with self.http.get(f"{self.operator.url}/readyz") as response:
                    return response.ok

        await self.until(ready, 0.1)

    async def wait_for_passes(self, count):
        async def done():
            return (await self.counters())[0] >= count

        await self.until(done, 2)

    async def edit_latencies(self, size):
        """From sending a new replica count until a watch shows it on the pool's Deployment."""
        path = f"{WORKLOAD.path()}?labelSelector={keys.ROLE_LABEL}%3D{keys.DECODE}"
        version = orjson.loads(await self.send("GET", f"{path}&limit=1"))["metadata"]["resourceVersion"]
        latencies = []
        async with self.http.get(f"{path}&watch=true&resourceVersion={version}") as watch:
            for edit in range(EDITS):
                body, replicas = manifest(edit % size), 2 + edit // size
                patch = orjson.dumps({"spec": {"decode": {"replicas": replicas}}})
                started = time.perf_counter()
                await self.send("PATCH", path_of(body), patch, MERGE)
                while True:
                    pool = orjson.loads(await watch.content.readline())["object"]
                    seen = pool["metadata"]["labels"][keys.DEPLOYMENT_LABEL], pool["spec"]["replicas"]
                    if seen == (body["metadata"]["name"], replicas):
                        break
                latencies.append(time.perf_counter() - started)
                await asyncio.sleep(0.1)
        return sorted(latencies)

    async def create_unrelated_pods(self, count):
        spec = {"schedulerName": "nobody", "containers": [{"name": "main", "image": "unrelated"}]}
        pods = (orjson.dumps({"metadata": {"name": f"unrelated-{n}"}, "spec": spec}) for n in range(count))
        await for_each(pods, lambda pod: self.send("POST", kinds.POD.path(NAMESPACES[0]), pod))

    def megabytes(self, field="VmRSS"):
        status = Path(f"/proc/{self.operator.pid}/status").read_text()
        return int(re.search(rf"{field}:\s*(\d+)", status)[1]) * 1024 / 1e6

    def cpu_seconds(self):
        fields = Path(f"/proc/{self.operator.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@contextlib.asynccontextmanager
async def cluster(size, *, operator):
    patience = PATIENCE * max(1, size / 1000)
    with (
        tempfile.TemporaryDirectory() as state,
        Sandbox(Path(state), nodes=(), operator=operator, runner=False, progress=lambda _: None) as sandbox,
    ):
        for name in NAMESPACES:
            sandbox.namespace(name)
        pki = sandbox.operator_kubeconfig.parent
        tls = ssl.create_default_context(cafile=pki / "ca.crt")
        tls.load_cert_chain(pki / "admin.crt", pki / "admin.key")
        server = yaml.safe_load(sandbox.kubeconfig.read_text())["clusters"][0]["cluster"]["server"]
        token = yaml.safe_load(sandbox.operator_kubeconfig.read_text())["users"][0]["user"]["token"]
        anonymous = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=pki / "ca.crt"))
        timeout = aiohttp.ClientTimeout(total=patience)
        async with (
            aiohttp.ClientSession(server, connector=aiohttp.TCPConnector(ssl=tls), timeout=timeout) as http,
            aiohttp.ClientSession(server, connector=anonymous, headers={"Authorization": f"Bearer {token}"}) as limited,
        ):
            yield Bench(sandbox, http, limited, patience)


async def measure_idle(bench, size, unrelated, report):
    passes, writes, _ = await bench.counters()
    idle_since = units.timestamp(time.time())
    await bench.create_unrelated_pods(unrelated)
    await bench.wait_for_passes(passes + size)
    report(f"RSS with {unrelated:,} unrelated pods", f"{bench.megabytes():.0f} MB")
    report("Writes while idle, for one pass per deployment (target: 0)", (await bench.counters())[1] - writes)
    for event in bench.sandbox.audit(bench.sandbox.OPERATOR_USER, writes=True):
        if event["requestReceivedTimestamp"] > idle_since and event["objectRef"]["resource"] != "leases":
            say(f"written while idle: {event['verb']} {event['requestURI']}")


async def measure_restart(bench, size, report):
    bench.operator.stop()
    started = time.perf_counter()
    bench.operator.start(wait=False)
    await bench.wait_until_ready()
    report("Restart until ready", f"{time.perf_counter() - started:.1f} s")
    await bench.wait_for_passes(size)
    await bench.settle()
    report("Writes after the restart (target: 0)", (await bench.counters())[1])
    report(f"Peak RSS after the restart ({MEMORY_TARGET})", f"{bench.megabytes('VmHWM'):.0f} MB")


async def measure(size, unrelated, skip):
    families = [[body, *children_of(body)] for body in map(manifest, range(size))]
    rows = {}

    def report(name, value):
        say(f"{size} deployments: {name}: {value}")
        rows[name] = value

    report("Children", f"{sum(len(family) - 1 for family in families):,}")
    if "baseline" not in skip:
        async with cluster(size, operator=False) as bench:
            with bench.controllers_paused():
                bare = await bench.create_bare(families)
        report("Bare client applies the resources and their children", f"{bare:.1f} s")

    async with cluster(size, operator=True) as bench:
        pods = "pods" not in skip
        with bench.controllers_paused(resume=pods):
            cpu = bench.cpu_seconds()
            took = await bench.create_by_operator(families)
            cpu = bench.cpu_seconds() - cpu
        report("Resources applied and all children made by the operator", f"{took:.1f} s")
        if "baseline" not in skip:
            report("Ratio (target: at most 1.5)", f"{took / bare:.2f}")
        report("Operator CPU for that, per deployment", f"{cpu / size * 1000:.1f} ms")
        if pods:
            await bench.wait_for_count(kinds.POD, 3 * size, period=2)
        await bench.settle()

        latencies = await bench.edit_latencies(size)
        median, p99 = (latencies[math.ceil(len(latencies) * share) - 1] * 1000 for share in (0.5, 0.99))
        report(f"Edit to changed child, median of {EDITS}", f"{median:.0f} ms")
        report("Edit to changed child, p99 (target: under 250 ms)", f"{p99:.0f} ms")
        # Each edit adds a pod, and the cluster is not idle until Kubernetes has made them all.
        if pods:
            await bench.wait_for_count(kinds.POD, 3 * size + EDITS, period=2)
        await bench.settle()
        report(f"RSS ({MEMORY_TARGET})", f"{bench.megabytes():.0f} MB")

        if "idle" not in skip:
            await measure_idle(bench, size, unrelated, report)
        if "restart" not in skip:
            await measure_restart(bench, size, report)
    return rows


@click.command(help=__doc__)
@click.option("--sizes", default="100,1000", show_default=True, help="Numbers of deployments.")
@click.option("--unrelated", default=10_000, show_default=True, help="Pods that are none of Tandem's business.")
@click.option(
    "--skip",
    type=click.Choice(["baseline", "pods", "idle", "restart"]),
    multiple=True,
    help="Leave out the bare client, the pods (Kubernetes' controllers stay paused), the idle pass or the restart. "
    "Repeatable.",
)
def main(sizes, unrelated, skip):
    load = os.getloadavg()[0]
    columns = {size: asyncio.run(measure(size, unrelated, skip)) for size in map(int, sizes.split(","))}
    click.echo("| |" + "".join(f" {size:,} deployments |" for size in columns))
    click.echo("|---|" + "---:|" * len(columns))
    for name in next(iter(columns.values())):
        click.echo(f"| {name} |" + "".join(f" {rows[name]} |" for rows in columns.values()))
    click.echo(f"\nEverything shared {len(os.sched_getaffinity(0))} cores; the load average before was {load:.1f}.")
    if "pods" in skip:
        click.echo("There were no pods and no controllers, so edits and memory cannot be held against their targets.")


if __name__ == "__main__":
    main()
