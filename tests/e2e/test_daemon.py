import json
import shutil
import signal
import socket
import stat
import subprocess
from threading import Barrier, Event

import pytest

from hall.workspace.lock import read_hall_info
from hall.workspace.log import MAX_LOG_BYTES
from tests.support.daemon import (
    agents,
    crash,
    echo,
    events,
    find,
    hall_process,
    heard,
    is_alive,
    spawn,
    start_daemon,
    until,
    until_gone,
)
from tests.support.model import ModelServer, Reply
from tests.support.plays import bash, calls, play, rules
from tests.support.world import PATIENCE, eventually

pytestmark = pytest.mark.usefixtures("unguarded")


def test_a_daemon_takes_a_mission_and_every_command_reports_on_it(world, model):
    go = Event()
    server = model(play(greet=[calls(bash("echo hello"), until=go), echo]))
    subprocess.run(["git", "init", "-q"], cwd=world.root, env=world.env, check=True)
    hall = start_daemon(world, umask=0)
    assert f"pid {hall.pid}" in world.hall("start", "--daemon", code=1).stderr

    world.write(".raider-hall.yml", "raiders:\n  bjorn: {model: test-model}\n")
    agent = spawn(world, "greet", name="bjorn")
    assert heard(server, "greet").model == "test-model"
    status = world.json("status")
    assert (status["pid"], status["mode"], status["running"], status["queued"]) == (hall.pid, "daemon", 1, 0)
    (row,) = world.json("ps")["agents"]
    assert (row["id"], row["name"], row["parent"], row["state"]) == (agent, "bjorn", None, "running")
    assert row["pid"] in [process.pid for process in hall.children(recursive=True)]

    leaving, staying = (world.start("attach", "bjorn", "--stream-json") for _ in range(2))
    log, feed = world.start("logs", agent, "--follow"), world.start("events")
    for follower in (leaving, staying, log, feed):
        assert follower.stdout.readline()
    leaving.send_signal(signal.SIGINT)
    left = world.finish(leaving)
    assert left.returncode == -signal.SIGINT and f"`hall kill {agent}` stops it" in left.stderr
    go.set()
    end = json.loads(staying.stdout.readlines()[-1])
    assert (staying.wait(), end["type"], end["response"].strip()) == (0, "run.finished", "hello")
    assert "bash succeeded: hello" in log.stdout.read()

    state = [*world.root.glob(".raider-hall/**/*"), *world.root.glob(".raider/sessions/*")]
    assert {"hall.sock", "hall.db", "hall.log", "hall.json"} <= {path.name for path in state}
    assert [path for path in state if stat.S_IMODE(path.stat().st_mode) & 0o077] == []
    assert stat.S_IMODE((world.root / ".raider-hall").stat().st_mode) == 0o700
    changes = subprocess.check_output(["git", "status", "--porcelain"], cwd=world.root, env=world.env)
    assert changes == b"?? .raider-hall.yml\n"

    family = [hall, *hall.children(recursive=True)]
    world.hall("stop")
    assert not any(map(is_alive, family))
    assert json.loads(feed.stdout.readlines()[-1])["type"] == "run.finished"
    assert feed.wait() == 0

    assert world.hall("wait", "bjorn").stdout.strip() == "hello"
    assert f"{agent}  bjorn  completed" in world.hall("ps", "--all").stdout
    assert "answer: hello" in world.hall("logs", agent).stdout
    numbers = [event["seq"] for event in events(world, "--after", 2)]
    assert numbers == list(range(3, end["seq"] + 1))
    assert world.processes() == []


def test_commands_that_report_start_no_hall_and_write_nothing(world):
    assert world.json("status")["pid"] is None
    assert world.json("ps", "--all")["agents"] == []
    assert world.hall("events").stdout == ""
    assert "No Hall" in world.hall("stop").stderr
    assert "no agent has the id or name 'ghost'" in world.hall("send", "ghost", "hello", code=2).stderr
    assert list(world.root.iterdir()) == []


def test_a_foreground_hall_starts_over_stale_files_and_stop_spares_the_pid_that_they_name(world):
    bystander = world.start("run", "-e", "script", stdin=subprocess.PIPE)  # it waits for its task
    world.write(".raider-hall/hall.lock", str(bystander.pid))
    world.write(".raider-hall/hall.json", json.dumps({"pid": bystander.pid, "token": "old"}))
    with socket.socket(socket.AF_UNIX) as stale, pytest.MonkeyPatch.context() as patch:
        patch.chdir(world.root / ".raider-hall")
        stale.bind("hall.sock")
    assert "No Hall" in world.hall("stop").stderr

    started = world.start("start", preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    assert "is listening" in started.stderr.readline()
    started.send_signal(signal.SIGHUP)  # as under nohup
    assert f"pid {started.pid}" in world.hall("start", code=1).stderr
    world.write(".raider-hall/hall.json", json.dumps({"pid": bystander.pid, "token": "old"}))
    started.send_signal(signal.SIGSTOP)
    assert f"pid {started.pid} has stopped" in world.hall("stop").stderr
    assert (started.wait(), bystander.poll()) == (0, None)
    assert "SIGHUP" not in started.stderr.read()


def test_runs_that_start_at_once_share_a_hall_but_not_their_keys_or_environments(world, model):
    both = Barrier(2, timeout=PATIENCE)

    def meet(_):
        both.wait()
        return calls(bash('echo "$COLOUR/$ONLY_RED/$OPENAI_API_KEY"'))

    script = play(show=[meet, echo])
    model(script, key="red-key")
    with ModelServer(script, key="blue-key") as other:
        red = world.start("run", "show", env={"COLOUR": "red", "ONLY_RED": "yes"})
        elsewhere = {"COLOUR": "blue", "OPENAI_BASE_URL": other.env["OPENAI_BASE_URL"]}
        blue = world.start("run", "show", "-k", "blue-key", env=elsewhere)
        assert [world.finish(run).stdout.strip() for run in (red, blue)] == ["red/yes/", "blue//"]
        assert (len(other.requests), other.rejected) == (2, [])
    assert world.log().count("is listening") == 1
    eventually(lambda: not world.processes(), "the Hall to exit")


def test_another_terminal_sees_and_steers_a_run_and_start_promotes_its_hall(world, model):
    go = Event()
    script = play(think=[Reply("first", until=go), echo], where=[calls(bash("echo $PLACE-$ONLY_RUN")), echo])
    server = model(script, key=None)
    run = world.start("run", "think", env={"PLACE": "run", "ONLY_RUN": "yes", "OPENAI_API_KEY": "run-key"})
    heard(server, "think")
    hall = hall_process(world)
    assert " lead  running " in world.hall("ps").stdout
    world.hall("send", "lead", "change", "course", env={"OPENAI_API_KEY": None})

    stand_in = world.start("start", env={"PLACE": "start", "OPENAI_API_KEY": "start-key"})
    assert f"pid {hall.pid}" in stand_in.stderr.readline()
    go.set()
    assert world.finish(run).stdout == "change course\n"

    third = {"PLACE": "spawn", "OPENAI_API_KEY": "spawn-key"}
    assert (
        world.json("spawn", "general-purpose", "where", "--attach", env=third)["response"].strip() == "spawn-"
    )
    keys = [request.headers["authorization"].split()[1] for request in server.requests]
    assert keys == ["run-key", "run-key", "spawn-key", "spawn-key"]
    assert read_hall_info(world.root).pid == hall.pid

    stand_in.terminate()
    assert world.finish(stand_in).returncode == 0
    assert not is_alive(hall)


def test_a_foreground_start_fails_when_the_hall_that_it_promoted_dies(world):
    world.write("rules.yml", "rules: [{delay: 3600, say: late}]")
    spawn(world, "idle", "-e", "script", "-o", "rules_file=rules.yml")
    stand_in = world.start("start")
    assert "The Hall runs" in stand_in.stderr.readline()
    crash(hall_process(world))
    assert (stand_in.wait(), stand_in.stderr.read()) == (1, "error: the Hall died\n")
    assert "interrupted (hall_crash)" in world.hall("ps", "--all").stdout


def test_a_daemon_outlasts_a_broken_config_bounds_its_log_and_ends_with_its_folder(world):
    good, broken = "raiders:\n  bjorn: {engine: script}\n", "raiders:\n  bjorn: {}\ncancel_grace: soon\n"
    cause = ".raider-hall.yml:3: cancel_grace: expected seconds"
    world.write("rules.yml", "rules: [{task: idle, delay: 3600, say: late}, {say: done}]")
    world.write(".raider-hall.yml", broken)
    assert cause in world.hall("start", "--daemon", code=3).stderr
    world.write(".raider-hall.yml", good)
    hall = start_daemon(world)

    world.write(".raider-hall.yml", broken)
    spawned = world.hall("spawn", "bjorn", "idle", "-o", "rules_file=rules.yml")
    assert cause in spawned.stderr
    assert find(world, "bjorn").engine == "script"
    assert cause in world.hall("status").stdout

    log = world.root / ".raider-hall" / "hall.log"
    with log.open("ab") as file:
        file.write(b"noise\n" * MAX_LOG_BYTES)
    eventually(lambda: log.stat().st_size < MAX_LOG_BYTES, "the log to be cut")
    assert log.with_name("hall.log.1").stat().st_size <= MAX_LOG_BYTES

    until(world, "bjorn", "running")
    family = [hall, *hall.children(recursive=True)]
    shutil.rmtree(world.root / ".raider-hall")
    until_gone(*family)
    assert agents(world) == []


def test_a_file_in_place_of_the_state_folder_is_named(world):
    world.write(".raider-hall", "")
    assert ".raider-hall for the Hall's state" in world.hall("start", code=1).stderr


def test_a_run_has_the_umask_of_its_command_and_a_hall_whose_lock_is_deleted_stops(world):
    offline = rules(world, {"turn": 1, "call": [{"bash": {"command": "umask"}}]}, {"say": "{{last}}"})
    hall = start_daemon(world, umask=0o022)
    assert world.hall("run", "go", *offline, umask=0o027).stdout == "0027\n"
    (world.root / ".raider-hall" / "hall.lock").unlink()
    until_gone(hall)
