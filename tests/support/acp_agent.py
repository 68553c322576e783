"""An ACP agent with no SDK, so that it starts fast and can misbehave. See `outside.py` for its use.

Its argument is a folder with its options and its script. It keeps its sessions there, and a log of all that
it received.
"""

import itertools
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

FOLDER = Path(sys.argv[1])
OPTIONS = json.loads((FOLDER / "options.json").read_text())
CHOICES = [{"optionId": kind, "name": kind, "kind": kind} for kind in
           ("allow_always", "allow_once", "reject_once", "reject_always")]  # fmt: skip
MODES = [{"id": name, "name": name} for name in ("auto", "default")]

_ids, _replies, _sessions, _output = itertools.count(1), {}, {}, threading.Lock()


class Failure(Exception):
    """Becomes the JSON-RPC error of the request that is being handled."""


class Cancelled(Exception):
    pass


def append(file, value):
    with open(FOLDER / file, "a") as log:
        log.write(json.dumps(value) + "\n")


def log(method, params):
    append("log.jsonl", {"method": method, "params": params, "pid": os.getpid()})


def text_of(blocks):
    return "\n".join(block.get("text", "") for block in blocks)


def post(url, body, headers):
    """The status, the headers and the text of the response."""
    import http.client
    from urllib.parse import urlsplit

    address = urlsplit(url)
    assert address.hostname == "127.0.0.1", url
    connection = http.client.HTTPConnection(address.netloc)
    path = url.partition(address.netloc)[2]
    connection.request("POST", path, json.dumps(body), {"content-type": "application/json", **headers})
    response = connection.getresponse()
    return response.status, response.headers, response.read().decode()


class Process:
    """What a script can do at any time."""

    def print(self, text):
        with _output:
            sys.stdout.buffer.write((text if isinstance(text, bytes) else text.encode()) + b"\n")
            sys.stdout.buffer.flush()

    def complain(self, text):
        print(text, file=sys.stderr, flush=True)

    def send(self, **message):
        self.print(json.dumps({"jsonrpc": "2.0", **message}))

    def request(self, method, params):
        """The whole response, with its `result` or `error`."""
        _replies[number := next(_ids)] = queue.Queue()
        self.send(id=number, method=method, params=params)
        return _replies[number].get()

    def note(self, value):
        """For the test, which reads `Outside.notes`."""
        log("note", value)

    def once(self, name="once"):
        """True the first time, among all the processes of this runner."""
        try:
            (FOLDER / f"{name}.done").touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def wait(self, condition):
        """Until a function is true, or the test calls `Outside.release` with this name."""
        while not (condition() if callable(condition) else (FOLDER / f"{condition}.released").exists()):
            self.check_cancelled()
            time.sleep(0.01)

    def check_cancelled(self):
        pass

    def hang(self):
        """For ever, in spite of a cancel."""
        threading.Event().wait()

    def exit(self, code=1):
        os._exit(code)

    def leave_child(self):
        """Starts a process that ignores TERM, in a session of its own, and returns its id."""
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        return subprocess.Popen(
            ["sh", "-c", "trap '' TERM; exec sleep 914"], start_new_session=True, **quiet
        ).pid

    def fail(self, message, code=-32603, data=None):
        raise Failure({"code": code, "message": message, "data": data})

    def demand_login(self):
        self.fail("Authentication required", -32000)

    def hit_limit(self):
        self.fail("You've hit your usage limit. It resets at 5pm.", data={"errorKind": "rate_limit"})


class McpClient:
    def __init__(self, server):
        self.url, self.process = server.get("url"), None
        pairs = {pair["name"]: pair["value"] for pair in server.get("headers", server.get("env", []))}
        if self.url:
            self.headers = {"accept": "application/json, text/event-stream", **pairs}
        else:
            command, pipe = [server["command"], *server["args"]], subprocess.PIPE
            self.process = subprocess.Popen(command, env=os.environ | pairs, stdin=pipe, stdout=pipe)
        about = {"capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        self.request("initialize", {"protocolVersion": "2025-06-18", **about})
        self.send({"method": "notifications/initialized"})

    def send(self, message):
        """The lines that may hold the response."""
        message = {"jsonrpc": "2.0", **message}
        if self.process:
            self.process.stdin.write(json.dumps(message).encode() + b"\n")
            self.process.stdin.flush()
            return self.process.stdout
        status, headers, text = post(self.url, message, self.headers)
        assert status < 300, (status, text)
        if session := headers.get("mcp-session-id"):
            self.headers["mcp-session-id"] = session
        return [line.removeprefix("data:") for line in text.split("\n") if line.startswith(("data: {", "{"))]

    def request(self, method, params):
        lines = self.send({"id": (number := next(_ids)), "method": method, "params": params})
        return next(message for line in lines if (message := json.loads(line)).get("id") == number)


class Session(Process):
    """What a script can do in a turn."""

    def __init__(self, session_id, params):
        self.id, self.params, self.cwd = session_id, params, Path(params["cwd"])
        self.mode, self.is_busy, self.stop_reason, self.usage = "auto", False, "end_turn", None
        self.cancelled, self.steered, self._clients = threading.Event(), [], {}
        self.prompt, self.steering = "", threading.Lock()
        _sessions[self.id] = self

    @property
    def history(self):
        """The updates that a load replays, which outlive the process."""
        return [json.loads(line) for line in (FOLDER / f"{self.id}.session").read_text().splitlines()]

    @property
    def heard(self):
        """Every prompt and steering message of this session."""
        return [u["content"]["text"] for u in self.history if u["sessionUpdate"] == "user_message_chunk"]

    def hear(self, blocks):
        content = {"type": "text", "text": text_of(blocks)}
        append(f"{self.id}.session", {"sessionUpdate": "user_message_chunk", "content": content})
        return content["text"]

    def needs_another_step(self):
        """True if it was steered since it last asked. Otherwise the turn takes no more steering."""
        with self.steering:
            self.is_busy, self.steered = bool(self.steered), []
            return self.is_busy

    def check_cancelled(self):
        if self.cancelled.is_set():
            raise Cancelled

    def update(self, kind, /, **fields):
        append(f"{self.id}.session", update := {"sessionUpdate": kind, **fields})
        self.send(method="session/update", params={"sessionId": self.id, "update": update})

    def say(self, text):
        self.update("agent_message_chunk", content={"type": "text", "text": text})

    def think(self, text):
        self.update("agent_thought_chunk", content={"type": "text", "text": text})

    def plan(self, *steps):
        """Each step is (text, status)."""
        self.update("plan", entries=[{"content": s, "status": how, "priority": "medium"} for s, how in steps])

    def report_usage(self, used=1000, size=200_000, usd=None):
        cost = {} if usd is None else {"cost": {"amount": usd, "currency": "USD"}}
        self.update("usage_update", used=used, size=size, **cost)

    def announce(self, title, kind="other", arguments=None, **fields):
        call = {"toolCallId": uuid.uuid4().hex, "title": title, "kind": kind, "rawInput": arguments, **fields}
        self.update("tool_call", status="pending", **call)
        return call

    def ask(self, call, options=CHOICES):
        """The id of the chosen option, which is also its kind, or else `cancelled` or `error`."""
        params = {"sessionId": self.id, "toolCall": call, "options": options}
        outcome = self.request("session/request_permission", params).get("result", {}).get("outcome", {})
        return outcome.get("optionId") or outcome.get("outcome", "error")

    def finish(self, call, text, status="completed"):
        content = [{"type": "content", "content": {"type": "text", "text": text}}]
        self.update("tool_call_update", toolCallId=call["toolCallId"], status=status, content=content)

    def tool(self, title, kind="other", arguments=None, work=lambda: "done", ask=True, **fields):
        """Announces a call, asks, and does the work. Returns its result, or None if it was refused."""
        call = self.announce(title, kind, arguments, **fields)
        if ask and not self.ask(call).startswith("allow"):
            return self.finish(call, "refused", "failed")
        self.update("tool_call_update", toolCallId=call["toolCallId"], status="in_progress")
        self.finish(call, result := work())
        return result

    def run(self, command, **options):
        def work():
            pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            return subprocess.run(command, shell=True, cwd=self.cwd, text=True, **pipes).stdout

        return self.tool(command, "execute", {"command": command}, work, **options)

    def write(self, path, text, **options):
        file = self.cwd / path
        diff = {"type": "diff", "path": str(file), "oldText": None, "newText": text}
        options = {"locations": [{"path": str(file)}], "content": [diff], **options}
        arguments = {"file_path": str(file), "content": text}
        return self.tool(
            f"Write {path}", "edit", arguments, lambda: f"{file.write_text(text)} written", **options
        )

    def read(self, path, **options):
        file = self.cwd / path
        options = {"locations": [{"path": str(file)}], **options}
        return self.tool(f"Read {path}", "read", {"file_path": str(file)}, file.read_text, **options)

    def mcp(self, server="hall"):
        if server not in self._clients:
            self._clients[server] = McpClient(
                next(s for s in self.params["mcpServers"] if s["name"] == server)
            )
        return self._clients[server]

    def tools(self, server="hall"):
        return [tool["name"] for tool in self.mcp(server).request("tools/list", {})["result"]["tools"]]

    def hall(self, tool, /, **arguments):
        """Calls one of the Hall's tools as Claude Code does. A failure's text starts with `error: `."""

        def work():
            response = self.mcp().request("tools/call", {"name": tool, "arguments": arguments})
            result = response.get("result") or {
                "isError": True,
                "content": [{"text": str(response["error"])}],
            }
            return "error: " * bool(result.get("isError")) + text_of(result["content"])

        return self.tool(f"mcp__hall__{tool}", "other", arguments, work, name=f"mcp__hall__{tool}")

    def call_model(self, text="Hello", engine="anthropic", path=None, **fields):
        """The status and the text of the response, from the address and key in the engine's variables."""
        url, key = (os.environ[f"{engine.upper()}_{name}"] for name in ("BASE_URL", "API_KEY"))
        said = [{"role": "user", "content": text}]
        if engine == "anthropic":
            body = {"model": "claude-sonnet-4-5", "max_tokens": 1000, "messages": said}
            usual, headers = "/v1/messages", {"x-api-key": key, "anthropic-version": "2023-06-01"}
        else:
            body = {"model": "gpt-5", "input": said, "store": False}
            usual, headers = "/responses", {"authorization": f"Bearer {key}"}
        status, _, text = post(url.rstrip("/") + (path or usual), {**body, "stream": True, **fields}, headers)
        return status, text


def initialize(_):
    capabilities = {
        "loadSession": OPTIONS["loads"],
        "mcpCapabilities": {"http": OPTIONS["http"]},
        "promptCapabilities": {"image": True},
    }
    return {
        "protocolVersion": 1,
        "agentInfo": {"name": "scripted", "version": "1.0"},
        "agentCapabilities": capabilities,
        "authMethods": [{"id": "login", "name": "Log in", "description": "Run `scripted login`"}],
        "_meta": {"steering": {"supported": OPTIONS["steers"]}},
        **OPTIONS["initialize"],
    }


def new_session(params):
    session = Session(uuid.uuid4().hex, params)
    (FOLDER / f"{session.id}.session").touch()
    return {"sessionId": session.id, "modes": {"currentModeId": session.mode, "availableModes": MODES}}


def load_session(params):
    if not (FOLDER / f"{params['sessionId']}.session").exists():
        PROCESS.fail("Resource not found", -32002)
    session = Session(params["sessionId"], params)
    for update in session.history:
        session.send(method="session/update", params={"sessionId": session.id, "update": update})
    return {"modes": {"currentModeId": session.mode, "availableModes": MODES}}


def set_mode(params):
    _sessions[params["sessionId"]].mode = params["modeId"]
    return {}


def prompt(params):
    session = _sessions[params["sessionId"]]
    session.prompt, session.steered, session.stop_reason = session.hear(params["prompt"]), [], "end_turn"
    try:
        if answer := SCRIPT["play"](session):
            session.say(answer)
    except Cancelled:
        session.stop_reason = "cancelled"
    finally:
        session.is_busy = False
    return {"stopReason": session.stop_reason, **({"usage": session.usage} if session.usage else {})}


def steer(params):
    session = _sessions[params["sessionId"]]
    with session.steering:
        if not session.is_busy:
            return {"outcome": "promptRequired", "reason": "noRunningTurn"}
        session.steered.append(session.hear(params["prompt"]))
    return {"outcome": "injected"}


def answer(request):
    method, params = request["method"], request.get("params")
    try:
        result = SCRIPT["before"](PROCESS, method, params)
        if result is None and method not in METHODS:
            PROCESS.fail("Method not found", -32601)
        PROCESS.send(id=request["id"], result=METHODS[method](params) if result is None else result)
    except Failure as failure:
        PROCESS.send(id=request["id"], error=failure.args[0])
    except Exception:
        import traceback

        log("bug", trace := traceback.format_exc())
        PROCESS.send(id=request["id"], error={"code": -32603, "message": trace})


PROCESS = Process()
METHODS = {
    "initialize": initialize,
    "session/new": new_session,
    "session/set_mode": set_mode,
    "session/prompt": prompt,
    **({"session/load": load_session} if OPTIONS["loads"] else {}),
    **({"_session/steering": steer} if OPTIONS["steers"] else {}),
}
SCRIPT = {"play": lambda _: "Done.", "before": lambda *_: None}
exec((FOLDER / "script.py").read_text(), SCRIPT)

if OPTIONS["stubborn"]:
    signal.signal(signal.SIGTERM, lambda *_: log("TERM", None))
log("start", {"arguments": sys.argv[2:], "env": dict(os.environ), "cwd": os.getcwd()})
for line in sys.stdin:
    message = json.loads(line)
    if "method" not in message:
        log("response", message)
        _replies.get(message["id"], queue.Queue()).put(message)
        continue
    log(message["method"], message.get("params"))
    addressed = _sessions.get((message.get("params") or {}).get("sessionId"))
    if message["method"] == "session/prompt" and addressed:  # here, so that it keeps its order with a cancel
        addressed.is_busy = True
        addressed.cancelled.clear()
    if message["method"] == "session/cancel" and addressed and not OPTIONS["stubborn"]:
        addressed.cancelled.set()
    elif "id" in message:
        threading.Thread(target=answer, args=[message], daemon=True).start()
if OPTIONS["stubborn"]:
    PROCESS.hang()
os._exit(0)
