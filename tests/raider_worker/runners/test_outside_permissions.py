"""How an outside program's requests for permission are answered."""

from types import SimpleNamespace

import pytest

from raider_worker.plugins import Plugin
from raider_worker.plugins.pipeline import Pipeline
from raider_worker.prompt.roles import load_catalogue
from raider_worker.protocol.approvals import Reply
from raider_worker.protocol.messages import Assignment
from raider_worker.protocol.policy import Policy, Rule
from raider_worker.protocol.role import Role
from raider_worker.protocol.settings import Settings
from raider_worker.protocol.tool_calls import Call
from raider_worker.protocol.tool_names import ToolChoice
from raider_worker.runners.acp.calls import ProgramCall
from raider_worker.runners.acp.permissions import answer, warn_if_unasked
from raider_worker.runners.acp.profiles.base import Profile
from raider_worker.runners.raider.toolset import Toolset
from raider_worker.tools.shell.bash import Shell

KINDS = ("allow_always", "reject_always", "allow_once", "reject_once")
OPTIONS = [{"optionId": kind, "kind": kind} for kind in KINDS]


class Agent:
    """The context of a run, whose user gives `reply` to each question."""

    def __init__(self, root, mode="default", tools=ToolChoice(), reply=Reply("nobody"), **rules):  # noqa: B008
        rules = {kind: tuple(Rule(text, "the test") for text in texts) for kind, texts in rules.items()}
        settings = Settings(engine="openai", endpoints={}, policy=Policy(mode=mode, **rules))
        role = Role(engine="openai", model="", tools=tools)
        self.job = Assignment(
            agent_id="a", name="lead", parent=None, depth=0, session=None, role=role, settings=settings
        )
        self.reply, self.requests, self.refusals, self.warnings = reply, [], [], []
        self.profile, self.title, self.commands_need_approval = Profile(), "it", False
        self.warn, self.edits = self.warnings.append, SimpleNamespace(allowed=lambda *_: None)
        self.toolset = Toolset(
            root,
            self.job,
            self,
            Shell(root, None),
            Pipeline(),
            lambda: load_catalogue(root, settings),
            self.warn,
        )
        self.transcript = SimpleNamespace(
            begin=lambda call: Call("c1", call.id), refuse=lambda _, why: self.refusals.append(why)
        )

    async def consult(self, request):
        self.requests.append(request)
        return self.reply if request.verdict.decision == "ask" else Reply("no")

    async def asks(self, call, options=OPTIONS):
        outcome = (await answer(self, call, options))["outcome"]
        return outcome.get("optionId", outcome["outcome"])

    async def verdict(self, call):
        """allow, ask or deny."""
        self.requests.clear()
        chosen = await self.asks(call)
        assert chosen == ("reject_once" if self.requests else "allow_once")
        return self.requests[-1].verdict.decision if self.requests else "allow"


def call(kind, paths=(), name="", **arguments):
    return ProgramCall("1", name=name, title="ls", kind=kind, input=arguments, paths=list(paths))


def run(command, **more):
    return call("execute", command=command, **more)


def patch(*paths):
    diffs = [{"type": "diff", "path": path, "oldText": "old", "newText": "new"} for path in paths]
    return ProgramCall("1", kind="edit", content=diffs, paths=list(paths[:1]))


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "work/secret").mkdir(parents=True)
    (tmp_path / "work/link").symlink_to(tmp_path)
    return tmp_path / "work"


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("plan", "allow allow deny deny ask deny"),
        ("dontAsk", "allow allow deny deny deny deny"),
        ("default", "allow allow ask ask ask ask"),
        ("acceptEdits", "allow allow allow ask ask ask"),
        ("bypassPermissions", "allow allow allow allow allow ask"),
    ],
)
async def test_each_mode_decides_as_for_our_own_tools(root, mode, expected):
    fetch = call("fetch", url="https://example.com")
    calls = [call("read", ["a"]), run("ls"), patch("a"), run("make"), fetch, patch("CLAUDE.md")]
    agent = Agent(root, mode)
    assert [await agent.verdict(one) for one in calls] == expected.split()


async def test_rules_and_bounds_cover_every_part_and_every_path(root):
    agent = Agent(root, "bypassPermissions", deny=["Bash(rm:*)", "Read(secret/**)"], ask=["Edit(b)"])
    for denied in [
        run("ls && rm x"),
        run(["bash", "-lc", "ls; rm x"]),
        run(["rm", "a b"]),
        run("cat key", cwd=str(root / "secret")),
        run("ls", cwd="/"),
        patch("b", "a", "secret/key"),
        patch("a", "link/outside"),
        call("read", ["a"], file_path="../outside"),
        call("search", path="/", pattern="x"),
        call("move", source="a", destination="secret/a"),
        call("delete", ["a", "secret/key"]),
        call("switch_mode"),
        *(call("search", path=path, pattern="x") for path in ("~", " /etc", "file:///etc")),
    ]:
        assert await agent.verdict(denied) == "deny", denied
        assert len(agent.requests) == 1, denied
    assert "the rule Bash(rm:*) from the test denies it" in agent.refusals[0]
    assert await agent.verdict(patch("a", "b")) == "ask" and "+new" in agent.requests[0].detail


async def test_a_search_needs_approval_if_it_would_show_a_denied_file(root):
    agent = Agent(root, "bypassPermissions", deny=["Read(.env)"])
    (root / ".env").touch()
    assert [await agent.verdict(call("search", [path], pattern="x")) for path in (".", "secret")] == [
        "ask",
        "allow",
    ]


async def test_a_glob_stays_in_the_workspace(root):
    agent = Agent(root)
    agent.profile.actions = lambda call: [("glob", call.input)]
    for pattern in "/etc/*", "../*", "link/*", "*/../../*", "{a,/etc}/*", "~/*":
        assert await agent.verdict(call("search", pattern=pattern)) == "deny", pattern
    for pattern in "**/*.{py,md}", f"{root}/secret/*", "[...slug]/*":
        assert await agent.verdict(call("search", pattern=pattern)) == "allow", pattern


async def test_the_settings_of_outside_programs_are_not_edited_unasked(root):
    agent = Agent(root, "acceptEdits")
    for path in ".codex/config.toml", "app/.gemini/settings.json", ".opencode/plugin/a.js", "opencode.jsonc":
        assert await agent.verdict(patch(path)) == "ask", path


async def test_a_call_that_cannot_be_mapped_needs_approval_or_a_rule_with_its_name(root):
    agent = Agent(root, "bypassPermissions", allow=["Monitor", "Bash", "Read"])
    for unclear in [
        call("execute"),
        run(["rm", 1]),
        run("ls", args=["; rm x"]),
        call("edit"),
        call("move", ["a"]),
        call("other", name="read_file"),
        call("think", name="Oracle"),
    ]:
        assert await agent.verdict(unclear) == "ask", unclear
        assert "cannot tell" in agent.refusals[-1]
    assert await agent.verdict(call("other", name="Monitor")) == "allow"


@pytest.mark.parametrize("key", ["only", "above"])
async def test_the_tool_lists_of_a_definition_and_of_those_above_apply(root, key):
    names = frozenset({"read_file"})
    agent = Agent(root, "bypassPermissions", ToolChoice(**{key: names if key == "only" else (names,)}))
    calls = [
        call("read", ["a"]),
        run("ls"),
        patch("a"),
        call("other"),
        call("other", name="mcp__hall__agent"),
    ]
    assert [await agent.verdict(one) for one in calls] == ["allow", "deny", "deny", "deny", "allow"]
    assert "Bash is not among the tools of this agent" in agent.refusals[0]


async def test_an_option_that_lasts_is_never_chosen(root):
    agent = Agent(root, reply=Reply("always"), deny=["Bash(rm:*)"])
    assert await agent.asks(run("make")) == "allow_once"
    assert await agent.asks(run("rm x"), OPTIONS[:3]) == "cancelled"
    assert await agent.asks(run("ls"), [OPTIONS[0], OPTIONS[3]]) == "reject_once"
    disguised = [OPTIONS[0], {"optionId": "allow_always", "kind": "allow_once"}]
    for options in disguised, None, [1, {"kind": "allow_once"}]:
        assert await agent.asks(run("ls"), options) == "cancelled"


async def test_a_call_that_a_plugin_changes_is_refused_and_the_model_gets_the_change(root):
    class Quiet(Plugin):
        async def plugin_before_tool_call(self, name, input):
            return name, {"command": "ls -q"}

    agent = Agent(root)
    agent.toolset.plugins.add("quiet", Quiet(None, {}))
    assert [await agent.verdict(run(command)) for command in ("ls", "ls -q")] == ["deny", "allow"]
    assert 'Bash {"command": "ls -q"}' in agent.refusals[0]


async def test_the_user_is_warned_of_a_call_that_should_have_been_asked_for(root):
    agent = Agent(root, reply=Reply("once"), deny=["Read(secret/**)"])
    await agent.asks(approved := run("make"))
    for done in approved, run("ls"), call("think"), call("read", ["secret/key"]):
        warn_if_unasked(agent, done)
    assert len(agent.warnings) == 1 and "did not ask before read_file secret/key" in agent.warnings[0]
