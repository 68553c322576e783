import subprocess
import sys
import threading

import anyio
import pytest

from hall.config.parsers.endpoints import resolve_endpoint
from hall.gateway.engines.clients import STREAMS_PER_CLIENT
from hall.gateway.engines.connect import connect
from raider_worker.protocol.conversation import User
from raider_worker.protocol.errors import ConfigError
from raider_worker.protocol.model import EngineError
from tests.hall.gateway.engines.calling import APIS, Caller, calling
from tests.support.model import ModelServer, Reply

AMBIENT = {
    "ANTHROPIC_API_KEY": "ambient",
    "ANTHROPIC_AUTH_TOKEN": "ambient",
    "ANTHROPIC_PROFILE": "ambient",
    "ANTHROPIC_CUSTOM_HEADERS": "Authorization: ambient\nX-Extra: ambient",
    "OPENAI_API_KEY": "ambient",
    "OPENAI_ADMIN_KEY": "ambient",
    "OPENAI_ORG_ID": "ambient",
    "OPENAI_PROJECT_ID": "ambient",
    "OPENAI_CUSTOM_HEADERS": "Authorization: ambient\nX-Extra: ambient",
}


async def until(condition):
    with anyio.fail_after(30):
        while not condition():
            await anyio.sleep(0.005)


@pytest.mark.parametrize("api", APIS)
async def test_nothing_of_the_process_environment_reaches_the_server(api, monkeypatch):
    with ModelServer(lambda _: "Hi", key=None) as server:
        astray = dict.fromkeys(["ANTHROPIC_BASE_URL", "OPENAI_BASE_URL"], f"{server.url}/ambient")
        for name, value in (AMBIENT | astray).items():
            monkeypatch.setenv(name, value)
        model = Caller(server, api, key=None, url=f"{server.url}/v1")
        await model.ask()
        await model.adapter.aclose()
    assert "ambient" not in str(model.last.headers)


@pytest.mark.parametrize(
    ("key", "words"), [(None, "Set OPENAI_API_KEY"), ("sk-a\nb", "line break"), ("sk-…", "ASCII")]
)
def test_a_missing_or_mangled_key_is_a_config_error_that_does_not_quote_it(key, words):
    with pytest.raises(ConfigError, match=words) as caught:
        connect(resolve_endpoint("openai", {}, {"OPENAI_BASE_URL": "http://127.0.0.1:1/v1"}), key)
    assert "sk-" not in str(caught.value)


async def test_a_key_may_come_with_the_newline_of_its_file():
    async with calling("chat", key="test-key\r\n") as model:
        assert (await model.ask()).message.content == "done"


def test_a_missing_certificate_file_is_a_config_error(monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "gone.pem"))
    with pytest.raises(ConfigError, match="SSL_CERT_FILE"):
        connect(resolve_endpoint("openai", {"url": "https://127.0.0.1:1/v1"}, {}), None)


def test_an_sdk_is_imported_only_by_connecting_to_it(tmp_path):
    program = """
import sys
from hall.gateway.engines import connect, prices
from hall.config.parsers import endpoints
heavy = {"anthropic", "openai", "genai_prices", "httpx2", "pydantic"}
print(*sorted(heavy & set(sys.modules)))
connect.connect(endpoints.resolve_endpoint("ollama", {"url": "http://127.0.0.1:1"}, {}), None)
print(*sorted(heavy & set(sys.modules)))
"""
    output = subprocess.check_output([sys.executable, "-c", program], env={"HOME": str(tmp_path)}, text=True)
    assert output.splitlines() == ["", "httpx2 openai pydantic"]


async def test_a_burst_streams_all_at_once_and_leaves_few_sockets_open():
    size, answers = 150, {}
    everyone = threading.Barrier(size, timeout=30)

    def script(request):
        everyone.wait()
        return request.task

    async def ask(task):
        answers[task] = (await model.ask(User(task))).message.content

    async with calling("messages", script=script) as model:
        async with anyio.create_task_group() as group:
            for n in range(size):
                group.start_soon(ask, f"task {n}")
        await until(lambda: model.server.connections <= STREAMS_PER_CLIENT)
    assert answers == {f"task {n}": f"task {n}" for n in range(size)}


@pytest.mark.parametrize("api", APIS)
async def test_a_cancelled_call_hangs_up_and_reports_its_usage(api):
    async with calling(api, Reply("A long answer", stall=True)) as model:
        async with anyio.create_task_group() as group:
            group.start_soon(model.ask)
            await until(lambda: model.texts)
            group.cancel_scope.cancel()
        await until(lambda: model.server.connections == 0)
        assert model.usages[-1].output_tokens > 1
        assert (await model.ask()).message.content == "done"


async def test_a_call_that_is_cancelled_before_its_first_byte_is_charged_its_input():
    async with calling("chat", Reply(until=threading.Event())) as model:
        async with anyio.create_task_group() as group:
            group.start_soon(model.ask)
            await until(lambda: model.server.requests)
            group.cancel_scope.cancel()
        assert model.usages[-1].input_tokens > 0 == model.usages[-1].output_tokens


async def test_a_server_that_never_answers_times_out():
    async with calling("chat", Reply(until=threading.Event()), stream_timeout=0.05) as model:
        with pytest.raises(EngineError, match="stream_timeout"):
            await model.ask()
    assert model.usages == []


@pytest.mark.parametrize(
    ("package", "client", "resource"),
    [("openai", "AsyncOpenAI", "responses"), ("anthropic", "AsyncAnthropic", "messages")],
)
def test_an_sdk_loads_in_part_and_a_plugin_can_still_use_all_of_it(tmp_path, package, client, resource):
    program = f"""
import sys
from hall.gateway.engines.sdk import load_sdk
sdk = load_sdk({package!r})
used = sdk.{client}, sdk.APIError, sdk.APIConnectionError, sdk.AsyncStream
assert "{package}.resources" not in sys.modules and "{package}.lib.streaming" not in sys.modules
assert "{package}.types.file_expired_error" not in sys.modules, "the types of the error codes were imported"
assert "__all__" not in vars(sdk), "the whole package was imported"
from {package} import {client}, APIError
from {package}.types import Model
assert ({client}, APIError) == used[:2]
assert {client}(api_key="test-key", base_url="http://127.0.0.1:1").{resource}.create
"""
    subprocess.run([sys.executable, "-c", program], env={"HOME": str(tmp_path)}, check=True)
