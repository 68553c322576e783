import socket
import sys
from contextlib import closing, suppress
from threading import Event

import psutil
import pytest

from tests.support.cluster import Cluster
from tests.support.daemon import find, heard, spawn, start_daemon, until_gone, worker_of
from tests.support.model import Reply
from tests.support.plays import agent, asked, bash, calls, define, play
from tests.support.programs import not_on_macos
from tests.support.world import eventually

pytestmark = [
    pytest.mark.usefixtures("unguarded"),
    not_on_macos("the address 127.0.0.2"),
    pytest.mark.skipif(sys.version_info >= (3, 15), reason="Ray has no build for this Python"),
]


def listening(process):
    return [each.laddr for each in process.net_connections("tcp") if each.status == psutil.CONN_LISTEN]


def test_a_tree_on_two_nodes_outlives_one_and_the_workers_that_it_leaves_behind_can_no_longer_act(
    world, model
):
    paint, go_on = Event(), Event()
    steps = [calls(bash("echo x >> begun")), calls(bash("echo x >> ended"), until=go_on), "report"]
    team = [agent("child", name=f"c{number}") for number in range(4)]
    spawns = [agent("gpu", subagent_type="painter"), agent("never", subagent_type="greedy")]
    gpu = [calls(bash("echo devices $CUDA_VISIBLE_DEVICES; env | grep -c API_KEY"), until=paint), "painted"]
    server = model(play(lead=[calls(*spawns), calls(*team), "done"], child=steps, gpu=gpu))
    define(world, "painter", resources="{gpu: 1}")
    define(world, "greedy", resources="{gpu: 2}")
    with closing(Cluster(world)) as cluster:
        cluster.start("head", "--num-gpus=0")
        cluster.start("other", "--num-gpus=1")
        times = "heartbeat_timeout: 5\ncancel_grace: 600\npark_after: 600\n"
        world.write(".raider-hall.yml", f"launcher: ray\nray: {{address: '{cluster.address}'}}\n{times}")
        world.trust()
        hall = start_daemon(world)
        lead = spawn(world, "lead")
        heard(server, "gpu")
        world.hall("kill", spawn(world, "gpu", name="painter"))  # it waits for the GPU, and needs no grace
        assert len(asked(server, "gpu")) == 1
        paint.set()
        heard(server, "child", times=8)
        assert asked(server, "gpu")[-1].last.endswith("devices 0\n0")
        assert "no node of the Ray cluster has gpu: 2" in asked(server, "lead")[1].last
        assert [address.ip for address in listening(hall)] == ["127.0.0.2"]

        node = cluster.processes("other")
        workers = {name: worker_of(world, name) for name in ("c0", "c1", "c2", "c3", lead)}
        lost = [name for name, worker in workers.items() if worker in node]
        assert 0 < len({*lost} - {lead}) < 4
        # One is only cut off. It keeps its journal's lock, and an answer that it has not read.
        straggler = workers[lost[0]]
        frozen = [straggler, straggler.parent()]
        for process in node:
            with suppress(psutil.Error):
                process.suspend()
        for process in node:
            if process not in frozen:
                with suppress(psutil.Error):
                    process.kill()
        go_on.set()
        document = world.json("wait", lead)
        straggler.resume()
        until_gone(straggler)
        cluster.kill("other")

        assert document["response"] == "done" and asked(server, "lead")[-1].last.count("report") == 4
        assert (world.root / "begun").read_text() == (world.root / "ended").read_text() == "x\n" * 4
        assert all(world.journal(find(world, name).session)[-1]["status"] == "completed" for name in lost)
        world.hall("stop")
        eventually(lambda: not any("fork_server" in " ".join(p.cmdline()) for p in cluster.processes("head")))


def test_a_cluster_is_used_only_once_it_is_trusted_and_one_that_is_out_of_reach_is_named(world, model):
    server = model(lambda request: Reply("done"))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        world.write(".raider-hall.yml", f"launcher: ray\nray:\n  address: {address}\n")
        hall = start_daemon(world)
        assert "agents run on this machine" in world.hall("run", "task").stderr and not listening(hall)
        assert "launcher is left out until you run `hall trust`" in world.hall("doctor").stdout
        world.trust()
        assert "restart the Hall to apply the launcher" in world.hall("status").stdout
        world.hall("stop")
        document = world.json("run", "task", code=1)
    assert (
        document["reason"] == "cluster" and f"cannot reach the Ray cluster at {address}" in document["error"]
    )
    assert len(server.requests) == 1
