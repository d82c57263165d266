import os
import signal

import pytest

import robeval
from robeval.engine.shards import Shards
from robeval.runs.store import Store
from tests.builders import SAMPLE

ray = pytest.importorskip("ray")


@pytest.fixture
def two_nodes():
    from ray.cluster_utils import Cluster

    from robeval.engine.cluster import confined

    with confined():
        node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100_000_000}
        cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
        try:
            cluster.add_node(**node)
            yield cluster.address
        finally:
            ray.shutdown()
            cluster.shutdown()


def test_two_nodes_give_the_local_verdicts_even_when_a_worker_dies(two_nodes, fashion, monkeypatch):
    psutil = pytest.importorskip("psutil")
    options = {"data": fashion[0], "labels": fashion[1], "pixels": 2, "linf": "3/255", "pairs": 20}
    local = robeval.evaluate(SAMPLE, **options)
    monkeypatch.setattr(Shards, "size", 8)
    save, killed = Store.save, []

    def save_and_kill(self, name, shard):
        stored = save(self, name, shard)
        if name.startswith("attack") and not killed:
            actors = [p for p in psutil.Process().children(recursive=True) if "ray::_Actor" in " ".join(p.cmdline())]
            assert len({actor.ppid() for actor in actors}) == 2, "one actor on each node"
            killed.extend(actors)
            os.kill(max(actors, key=lambda actor: ".do" in " ".join(actor.cmdline())).pid, signal.SIGKILL)
        return stored

    monkeypatch.setattr(Store, "save", save_and_kill)
    spread = robeval.evaluate(SAMPLE, ray=two_nodes, **options)
    assert killed and spread.tables["attacks"].status.equals(local.tables["attacks"].status)
    assert spread.record["passes"] == local.record["passes"]
    assert spread.metrics["interference_area"] == pytest.approx(local.metrics["interference_area"])
