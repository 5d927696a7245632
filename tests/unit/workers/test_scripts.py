"""The drain hook, the launcher and the probe as processes, against workers on loopback."""

import json
import os
import subprocess
import sys
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tandem.manifests import scripts

METRICS = """dynamo_component_inflight_requests{{dynamo_component="backend",dynamo_endpoint="kv_query"}} 7
dynamo_component_inflight_requests{{dynamo_endpoint="generate",worker_id="1"}} {}
vllm:kv_cache_usage_perc{{engine="0",model_name="m"}} 0.0
vllm:kv_cache_usage_perc{{engine="1",model_name="m"}} {}
vllm:kv_cache_usage_perc_peak{{engine="1",model_name="m"}} 0.5
"""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        worker = self.server
        body = METRICS.format(worker.in_flight, worker.kv_usage).encode()
        self.send_response(worker.metrics_status if self.path == "/metrics" else worker.health)
        self.end_headers()
        self.wfile.write(body)
        worker.asked.release()

    def log_message(self, *_):
        pass


class Member(ThreadingHTTPServer):
    """A worker's system port. Rank N lives at 127.0.0.1N."""

    def __init__(self, rank, port):
        super().__init__((f"127.0.0.1{rank}", port), Handler, bind_and_activate=False)
        self.server_bind()  # The port is ours, and refuses connections until `start`.
        self.in_flight, self.health, self.metrics_status, self.asked = 0, 200, 200, threading.Semaphore(0)
        self.kv_usage, self.started = 0.0, False

    def start(self):
        self.server_activate()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        self.started = True
        return self

    def server_close(self):
        if self.started:
            self.shutdown()  # A thread that goes on polling a closed socket takes a whole core.
        super().server_close()

    def keeps(self, process):
        """Whether `process` goes on asking, and so has not left."""
        return all(self.asked.acquire(timeout=30) for _ in range(3)) and process.poll() is None


class Replica:
    def __init__(self, stack):
        self.stack, self.port = stack, 0
        self.leader = self.member(0)

    def member(self, rank):
        member = self.stack.enter_context(Member(rank, self.port))
        self.port = member.server_address[1]
        return member

    def run(self, script, *arguments, rank=None, serving=1):
        env = {"PATH": os.environ["PATH"], "DYN_SYSTEM_HOST": f"127.0.0.1{rank or 0}"}
        if rank is not None:
            env |= {"TANDEM_RANK": str(rank), "TANDEM_MEMBER": "127.0.0.1{}", "TANDEM_SERVING": str(serving)}
        argv = [sys.executable, *scripts.command(script, self.port, *arguments)[1:]]
        process = self.stack.enter_context(subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, text=True))
        self.stack.callback(process.kill)
        return process


@pytest.fixture
def replica():
    with ExitStack() as stack:
        yield Replica(stack)


FOREVER = 3600
KV_USAGE = "vllm:kv_cache_usage_perc"


def test_a_busy_worker_is_held_until_its_last_stream_ends(replica):
    worker = replica.leader.start()
    worker.in_flight = 2
    drain = replica.run("drain", 0, FOREVER)
    assert worker.keeps(drain)
    worker.in_flight = 0
    assert drain.wait(30) == 0


@pytest.mark.parametrize("holder", [0, 1])
def test_a_prefill_replica_is_held_until_the_kv_of_every_data_rank_has_been_read(replica, holder):
    members = [replica.leader.start(), replica.member(1).start()]
    members[holder].kv_usage = 4.2e-05
    drain = replica.run("drain", 0, FOREVER, KV_USAGE, rank=0, serving=2)
    assert members[holder].keeps(drain)
    members[holder].kv_usage = 0.0
    assert drain.wait(30) == 0


@pytest.mark.parametrize("arguments", [(0.2, KV_USAGE), (FOREVER,)], ids=["past the timeout", "not asked to"])
def test_kv_that_is_never_read_does_not_hold_a_worker_for_good(replica, arguments):
    replica.leader.start().kv_usage = 0.004
    assert replica.run("drain", 0, *arguments).wait(30) == 0


def test_a_stream_that_never_ends_is_held_only_until_the_timeout(replica):
    replica.leader.start().in_flight = 1
    assert replica.run("drain", 0, 0.2).wait(30) == 0


@pytest.mark.parametrize("state", ["idle", "not listening", "loading"])
def test_a_worker_without_streams_leaves_at_once(replica, state):
    if state == "loading":
        replica.leader.metrics_status, replica.leader.health = 500, 503
    if state != "not listening":
        replica.leader.start()
    assert replica.run("drain", 0, FOREVER).wait(30) == 0


def test_a_serving_worker_that_gives_no_count_is_taken_to_be_busy(replica):
    replica.leader.start().metrics_status = 500
    assert replica.leader.keeps(replica.run("drain", 0, FOREVER))


def test_a_follower_outlasts_its_leader(replica):
    leader = replica.leader.start()
    drain = replica.run("drain", 0, FOREVER, rank=1)
    assert leader.keeps(drain)
    leader.server_close()
    assert drain.wait(30) == 0


def test_an_idle_leader_waits_for_the_streams_of_other_serving_members(replica):
    replica.leader.start()
    other = replica.member(1).start()
    other.in_flight = 1
    drain = replica.run("drain", 0, FOREVER, rank=0, serving=2)
    assert other.keeps(drain)
    other.in_flight = 0
    assert drain.wait(30) == 0


def test_a_follower_starts_its_engine_with_its_own_arguments_once_the_leader_answers(replica):
    table = json.dumps([["zero"], ["one", "{leader}", "{leader}:29500"]])
    launch = replica.run("launch", table, "echo", "{leader} stays", rank=1)
    assert launch.stdout.readline().startswith("waiting for leader 127.0.0.10")
    replica.leader.start()
    assert launch.stdout.read().splitlines() == [
        "rank 1 resolved leader 127.0.0.10 to 127.0.0.10",
        "{leader} stays one 127.0.0.10 127.0.0.10:29500",
    ]


def test_a_leader_waits_for_nobody(replica):
    launch = replica.run("launch", '[["{leader}"], null]', "echo", rank=0)
    assert launch.stdout.read().splitlines()[-1] == "127.0.0.10"


def test_a_simulated_follower_runs_no_engine_and_stops_when_asked(replica):
    replica.leader.start()
    launch = replica.run("launch", "[[], null]", "echo", "engine", rank=1)
    assert "resolved leader" in launch.stdout.readline()
    launch.terminate()
    assert (launch.wait(30), launch.stdout.read()) == (0, "")


def test_a_serving_member_is_probed_and_a_follower_only_until_its_leader_is_up(replica):
    def verdicts():
        asked = [(0, "leader"), (1, "leader"), (1,)]
        probes = [replica.run("probe", "/live", *rest, rank=rank) for rank, *rest in asked]
        return [probe.wait(30) for probe in probes]

    replica.leader.start().health = 503
    assert verdicts() == [1, 1, 0]
    replica.leader.health = 200
    assert verdicts() == [0, 0, 0]
