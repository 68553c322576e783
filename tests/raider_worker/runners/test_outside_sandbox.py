"""What an outside program reaches in its sandbox: its own files, and its vendor."""

import asyncio
import subprocess
import sys
from contextlib import asynccontextmanager, closing
from types import SimpleNamespace

import pytest

from raider_worker.protocol.policy import Policy
from raider_worker.protocol.settings import Sandbox
from raider_worker.runners.acp.profiles.base import Profile
from raider_worker.runners.acp.sandbox import confined
from raider_worker.system.processes.children import read_some
from raider_worker.tools.sandbox.bubblewrap import Bubblewrap
from tests.support.programs import need_bwrap, use_environment
from tests.support.proxy import Proxy

TUNNEL = """
import http.client, os, sys
for target in sys.argv[1:]:
    connection = http.client.HTTPConnection(os.environ["HTTPS_PROXY"].removeprefix("http://"))
    connection.set_tunnel(target)
    try:
        connection.request("GET", "/")
        print(connection.getresponse().read().decode())
    except OSError as error:
        print(error)
"""


class Vendor(Profile):
    def __init__(self, home):
        self.folder = home / ".codex"

    def sandbox_folders(self, setup):
        return [self.folder, *([] if setup.access else [self.folder / "auth.json"])]

    def sandbox_settings(self, setup):
        return [self.folder / "config.toml"]

    def sandbox_private(self, setup):
        return [self.folder / "snapshots"]


@pytest.fixture
def context(world, monkeypatch):
    use_environment(monkeypatch, world.env | {"PATH": f"{world.env['PATH']}:{need_bwrap()}"})
    world.write("../home/.codex/auth.json", "login\n")
    world.write("../home/.codex/config.toml", "settings\n")
    (scratch := world.folder / "scratch").mkdir()
    settings, warnings = SimpleNamespace(sandbox=Sandbox(), policy=Policy(sandboxed=True)), []
    with closing(Bubblewrap(world.root, settings.sandbox)) as bubblewrap:
        yield SimpleNamespace(
            toolset=SimpleNamespace(shell=SimpleNamespace(bubblewrap=bubblewrap)),
            job=SimpleNamespace(settings=settings),
            profile=Vendor(world.home),
            title="it",
            warn=warnings.append,
            warnings=warnings,
            commands_need_approval=False,
            setup=SimpleNamespace(scratch=scratch, access=None),
        )


async def output_of(world, context, *command):
    async with confined(context, context.setup, "http://127.0.0.1:40000") as start:
        streams = {"stdin": subprocess.DEVNULL, "stderr": None}
        with closing(start(command, world.root, environment=world.env, **streams)) as child:
            output = b""
            while chunk := await read_some(child.output):
                output += chunk
            await child.wait()
    return output.decode().splitlines()


@asynccontextmanager
async def site():
    async def reply(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.0 200 OK\r\n\r\nreached")
        writer.close()

    async with await asyncio.start_server(reply, "127.0.0.1", 0) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"


@pytest.mark.parametrize("has_key", [True, False])
async def test_it_keeps_its_state_but_cannot_change_its_settings(world, context, has_key):
    context.setup.access = has_key
    script = "cd ~/.codex; cat auth.json config.toml; touch state snapshots/one config.toml"
    *read, refusal = await output_of(world, context, "/bin/sh", "-c", script)

    assert read == ["login"] * (not has_key) + ["settings"] and "config.toml': Read-only" in refusal
    assert (world.home / ".codex/state").exists() and not (world.home / ".codex/snapshots/one").exists()
    assert context.commands_need_approval is not has_key


async def test_commands_need_approval_if_they_could_create_its_settings(world, context):
    context.setup.access = True
    (world.home / ".codex/config.toml").unlink()
    async with confined(context, context.setup, "http://127.0.0.1:40000"):
        assert context.commands_need_approval and "config.toml" in context.warnings[0]


@pytest.mark.parametrize("through_proxy", [False, True])
async def test_with_a_login_it_reaches_only_its_vendor(world, context, monkeypatch, through_proxy):
    async with site() as vendor, site() as other:
        with Proxy(login="me:secret") as proxy:
            if through_proxy:
                monkeypatch.setenv("https_proxy", f"http://me:secret@{proxy.address}")
                vendor = vendor.replace("127.0.0.1", "vendor.test")
            context.profile.login_hosts = (vendor,)
            reached, refused = await output_of(world, context, sys.executable, "-Sc", TUNNEL, vendor, other)

    assert reached == "reached" and "403" in refused and f"connection to {other}" in context.warnings[-1]
    assert proxy.asked == ["vendor.test"] * through_proxy
