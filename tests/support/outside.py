"""Makes `acp_agent.py` a runner, and reads what it received.

    def play(agent):  # called for each prompt, with an `acp_agent.Session`
        agent.run("make")
        return f"Done with {agent.prompt}"

    program = outside(play)
    world.hall("run", "--runner", "scripted", "Build it")

A script runs in the agent's process, to which its source is copied. So it must be a `def`, and of the names
around it, it can use only modules, plain values, paths and other such functions.
"""

import dis
import inspect
import json
import sys
import textwrap
from pathlib import Path

import yaml

AGENT = Path(__file__).with_name("acp_agent.py")
DEFAULTS = {
    "steers": False,  # takes `_session/steering`
    "loads": True,  # takes `session/load`
    "http": True,  # takes MCP servers over HTTP
    "stubborn": False,  # ignores a cancel, TERM and the end of its input
    "initialize": {},  # fields that replace those of its answer to `initialize`
}


class Outside:
    def __init__(self, folder, play=None, before=None, **options):
        """`before(agent, method, params)` runs before each request. What it returns is the response."""
        assert set(options) <= set(DEFAULTS), options
        self.folder = folder
        self.command = [sys.executable, "-IS", str(AGENT), str(folder)]
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "log.jsonl").touch()
        (folder / "options.json").write_text(json.dumps(DEFAULTS | options))
        scripts = [_source(name, script) for name, script in (("play", play), ("before", before)) if script]
        (folder / "script.py").write_text("\n".join(["from pathlib import Path, PosixPath", *scripts]))

    def install(self, home, name="scripted", **entry):
        """As a runner in the user's own config, whose other settings stay."""
        file = home / ".raider/config.yml"
        config = yaml.safe_load(file.read_text()) if file.exists() else {}
        config.setdefault("runners", {})[name] = {"command": self.command, **entry}
        file.parent.mkdir(exist_ok=True)
        file.write_text(yaml.safe_dump(config))
        return self

    @property
    def log(self):
        """{method, params, pid} of each message, and of each `start`, `response`, `note`, `TERM` or `bug`."""
        return [json.loads(line) for line in (self.folder / "log.jsonl").read_text().split("\n")[:-1]]

    def received(self, *methods):
        return [entry["params"] for entry in self.log if entry["method"] in methods]

    @property
    def prompts(self):
        return self._texts("session/prompt")

    @property
    def steered(self):
        return self._texts("_session/steering")

    @property
    def notes(self):
        return self.received("note")

    @property
    def starts(self):
        """{arguments, env, cwd} of each process."""
        return self.received("start")

    @property
    def pids(self):
        return [entry["pid"] for entry in self.log if entry["method"] == "start"]

    def heard(self, session):
        """The prompts and steering messages that a session has kept."""
        updates = map(json.loads, (self.folder / f"{session}.session").read_text().splitlines())
        return [one["content"]["text"] for one in updates if one["sessionUpdate"] == "user_message_chunk"]

    def release(self, name):
        """Ends `agent.wait(name)`."""
        (self.folder / f"{name}.released").touch()

    def forget_sessions(self):
        for file in self.folder.glob("*.session"):
            file.unlink()

    def _texts(self, method):
        return ["\n".join(b.get("text", "") for b in params["prompt"]) for params in self.received(method)]


def _source(name, value):
    """Python that gives `name` this value."""
    if inspect.ismodule(value):
        return f"import {value.__name__} as {name}"
    if inspect.isclass(value):
        return f"from {value.__module__} import {value.__name__} as {name}"
    if not inspect.isfunction(value):
        return f"{name} = {value!r}"
    around = {**value.__globals__, **inspect.getclosurevars(value).nonlocals}
    used = [_source(n, around[n]) for n in _names(value.__code__) if n in around and around[n] is not value]
    return "\n".join([*used, textwrap.dedent(inspect.getsource(value)), f"{name} = {value.__name__}"])


def _names(code):
    """The global and enclosing names that the code reads."""
    yield from code.co_freevars
    for step in dis.get_instructions(code):
        if step.opname == "LOAD_GLOBAL" and step.argval.isidentifier():  # unlike those that pytest adds
            yield step.argval
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names(inner)
