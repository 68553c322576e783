import os
import re
import signal
import sys
from contextlib import ExitStack

import pytest

from raider_worker.system.fast_imports import gc_paused
from tests.support.daemon import start_daemon
from tests.support.model import ModelServer
from tests.support.outside import Outside
from tests.support.programs import STAND_INS
from tests.support.world import World

# The only variables that tests inherit. A machine's keys, proxies and certificates would change results.
INHERITED = re.compile(r"PATH|HOME|LANG|TMPDIR|CORE_EXAMPLES|RAIDER_PORTABLE|(RAIDER_TESTS|PYTEST)_.*")


def pytest_configure():
    for name in [name for name in os.environ if not INHERITED.fullmatch(name)]:
        del os.environ[name]
    if sys.platform != "linux":
        os.environ["PATH"] += f":{STAND_INS}"
    # Under `nohup` or `&` these are ignored, and the processes that tests start would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGHUP, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)  # unlike SIG_IGN, a handler is reset by exec


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with gc_paused():
        return (yield)


@pytest.fixture(scope="session", autouse=True)
def scratch_home(tmp_path_factory):
    os.environ["HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def world(tmp_path):
    world = World(tmp_path, forks=True)
    yield world
    world.close()
    assert "Traceback" not in world.log()


@pytest.fixture
def unguarded(world):
    """For tests whose agents run commands, and that are not about permissions."""
    world.allow("Bash")


@pytest.fixture
def daemon(world):
    """Spares a test with several runs the start of a Hall, a fork server and an SDK for each."""
    return start_daemon(world)


@pytest.fixture
def outside(world):
    """`outside(play)` makes a scripted ACP agent the runner `scripted`. `entry` adds to its config."""
    programs = []

    def install(play=None, name="scripted", entry=None, **options):
        programs.append(Outside(world.folder / "outside" / name, play, **options))
        return programs[-1].install(world.home, name, **entry or {})

    yield install
    assert [bug for program in programs for bug in program.received("bug")] == []


@pytest.fixture
def github(tmp_path):
    from tests.support.forges.github import FakeGitHub

    with FakeGitHub(tmp_path / "github") as fake:
        yield fake


@pytest.fixture
def gitlab(tmp_path):
    from tests.support.forges.gitlab import FakeGitLab

    with FakeGitLab(tmp_path / "gitlab") as fake:
        yield fake


@pytest.fixture
def gitea(tmp_path_factory):
    """An empty repository on a real Gitea."""
    from tests.support.forges.gitea import GiteaSite, shared_server

    return GiteaSite(**shared_server(tmp_path_factory.getbasetemp()))


@pytest.fixture
def model(world):
    """`model(script)` starts a model server for the world. No request to it may be invalid."""
    servers = []
    with ExitStack() as stack:

        def serve(script, engine="openai", **options):
            servers.append(stack.enter_context(ModelServer(script, **options)))
            return world.use(servers[-1], engine)

        yield serve
    assert [reason for server in servers for reason in server.rejected] == []
