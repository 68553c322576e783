import base64
import io
import os
import sys
from contextlib import asynccontextmanager
from threading import Event

import acp
import anyio
import PIL.Image
import pytest
from acp import schema

from hall.config.trust_record import read_record, record_file
from hall.surfaces.cli import servers
from hall.surfaces.cli.options import RunArguments
from raider_worker.protocol.errors import UsageError
from tests.support.daemon import find
from tests.support.mcp import raw_entry
from tests.support.model import Reply
from tests.support.plays import agent, all_gone, bash, calls
from tests.support.world import BIN, PATIENCE


class Editor:
    """Answers requests with `choices` in order. None leaves one unanswered, and "" dismisses it."""

    def __init__(self):
        self.updates, self.requests, self.choices, self.withdrawn = [], [], [], 0

    async def session_update(self, session_id, update, **_):
        self.updates.append((session_id, update))

    async def request_permission(self, tool_call, options, **_):
        self.requests.append((tool_call, [option.option_id for option in options]))
        if (choice := self.choices.pop(0)) is None:
            try:
                await anyio.sleep_forever()
            finally:
                self.withdrawn += 1
        outcome = schema.AllowedOutcome(option_id=choice) if choice else schema.DeniedOutcome()
        return schema.RequestPermissionResponse(outcome=outcome)

    def of(self, session, kind):
        return [update for to, update in self.updates if to == session and update.session_update == kind]

    def text(self, session):
        return "".join(update.content.text for update in self.of(session, "agent_message_chunk"))

    def cards(self, session):
        """Returns the cards by title, with all updates applied."""
        cards = {}
        for update in [*self.of(session, "tool_call"), *self.of(session, "tool_call_update")]:
            cards.setdefault(update.tool_call_id, {}).update(update.model_dump(exclude_none=True))
        return {card["title"]: card for card in cards.values()}


@asynccontextmanager
async def started(world, *flags):
    editor = Editor()
    with anyio.fail_after(PATIENCE), open(world.folder / "log", "w") as log:
        options = {"env": world.env, "cwd": world.home, "transport_kwargs": {"stderr": log.fileno()}}
        async with acp.spawn_agent_process(editor, str(BIN / "hall"), "acp", *flags, **options) as (hall, _):
            assert (await hall.initialize(protocol_version=1)).agent_capabilities.load_session
            yield editor, hall
    assert (world.folder / "log").read_text() == ""


async def until(condition):
    while not condition():
        await anyio.sleep(0.02)


async def say(hall, session, text, *more):
    blocks = [schema.TextContentBlock(text=text), *more]
    return (await hall.prompt(session_id=session, prompt=blocks)).stop_reason


def image_block(width):
    """A width of 0 gives bytes that are no image."""
    file = io.BytesIO(b"junk")
    if width:
        PIL.Image.new("RGB", (width, 20), "red").save(file, "PNG")
    return schema.ImageContentBlock(mime_type="image/png", data=base64.b64encode(file.getvalue()).decode())


def by_ending(**replies):
    """A script that chooses its reply by the last word sent to the model."""
    return lambda request: replies.get(request.last.split()[-1], "Done.")


async def test_an_editor_sees_and_approves_a_teams_work_and_loads_it_after_a_restart(world, model):
    edit = {"path": "a.txt", "old_string": "old", "new_string": "new"}
    server = model(
        by_ending(
            work=calls(
                ("task_create", {"subject": "Mend it", "description": "all of it"}),
                ("todo_write", {"todos": [{"content": "Read it", "status": "in_progress"}]}),
                ("read_file", {"path": "a.txt"}),
                ("edit_file", edit),
                agent("help", name="helper"),
                text="Working.",
            ),
            help=calls(bash("touch one"), bash("touch one"), bash("mkdir two"), bash("rm a.txt")),
            choose=calls(("ask_user", {"question": "Which?", "options": ["red", "blue"]})),
            inquire=calls(("ask_user", {"question": "Your name?"})),
            who=calls(("mcp__raw__who", {})),
            fail=Reply("no such model", status=400),
            ramble=Reply("and so", stop="length"),
        )
    )
    file = world.write("a.txt", "old\n")
    world.write(".claude/commands/greet.md", "---\ndescription: Greets\nargument-hint: [who]\n---\nGreet $0")
    world.write(".claude/settings.json", '{"permissions": {"allow": ["Bash"]}}')
    other = world.folder / "other"
    other.mkdir()
    raw = raw_entry(world, env={"FROM": "the editor"})
    raw["env"] = [schema.EnvVariable(name=name, value=value) for name, value in raw["env"].items()]
    offered = [
        schema.McpServerStdio(name="raw", **raw),
        schema.SseMcpServer(name="old", url=server.url, headers=[]),
    ]

    async with started(world, "--permission-mode", "default") as (editor, hall):
        with pytest.raises(acp.RequestError, match="not the absolute path of a folder"):
            await hall.new_session(cwd="nowhere", mcp_servers=[])
        session = (await hall.new_session(cwd=str(world.root), mcp_servers=offered)).session_id
        unused = (await hall.new_session(cwd=str(other), mcp_servers=[])).session_id
        editor.choices = ["once", "tree", "always", "no", "2", "once"]
        assert await say(hall, session, "work") == "end_turn"
        [command] = editor.of(session, "available_commands_update")[0].available_commands
        assert (command.name, command.input.root.hint) == ("greet", "[who]")
        text = editor.text(session)
        assert "hall trust" in text and "server old is not used" in text
        assert text.endswith("Working.\n\nDone.\n\n") and not editor.text(unused)
        assert [(call.title, options) for call, options in editor.requests[1:]] == [
            (f"helper: bash {line}", ["once", "tree", "always", "no"])
            for line in ("touch one", "mkdir two", "rm a.txt")
        ]
        assert file.read_text() == "new\n" and (world.root / "two").exists()
        assert read_record(record_file(world.root, world.home)).allow[0].startswith("Bash(mkdir")
        cards = editor.cards(session)
        assert cards["read_file a.txt"]["locations"] == [{"path": str(file)}]
        diff = {"type": "diff", "path": str(file), "old_text": "old", "new_text": "new"}
        assert (cards["edit_file a.txt"]["kind"], cards["edit_file a.txt"]["content"]) == ("edit", [diff])
        assert editor.requests[0][0].content[1].new_text == "new"
        assert {title for title, card in cards.items() if card["status"] != "completed"} == {"bash rm a.txt"}
        assert cards["helper: a task"]["content"][0]["content"]["text"] == "Done."
        plan = editor.of(session, "plan")[-1].entries
        assert [(e.content, e.status) for e in plan] == [("Read it", "in_progress"), ("Mend it", "pending")]

        await say(hall, session, "choose")
        assert server.requests[-1].last == "User answered: blue"
        await say(hall, session, "who")
        assert '"FROM": "the editor"' in server.requests[-1].last
        assert await say(hall, session, "inquire") == "end_turn" and "Your name?" in editor.text(session)
        await say(hall, session, "Ada")
        assert server.requests[-1].last == "User answered: Ada"
        link = schema.ResourceContentBlock(name="a.txt", uri=file.as_uri())
        unsaved = schema.TextResourceContents(uri=f"{world.root.as_uri()}/b.py", text="a < b @.claude")
        await say(hall, session, "see", link, schema.EmbeddedResourceContentBlock(resource=unsaved))
        assert server.requests[-1].last == (
            'see @"a.txt" `b.py`\n\n<attachment path="a.txt">\nnew\n</attachment>'
            '\n\n<attachment path="b.py">\na < b @.claude\n</attachment>'
        )
        await say(hall, session, "/greet Ada")
        assert server.requests[-1].last.endswith("Greet Ada")
        with pytest.raises(acp.RequestError, match="no such model"):
            await say(hall, session, "fail")
        assert await say(hall, session, "ramble") == "max_tokens"
        await say(hall, session, "compare", image_block(3000), image_block(0))
        [reduced] = server.requests[-1].images
        assert PIL.Image.open(io.BytesIO(reduced)).width == 2000
        assert server.requests[-1].last.endswith("not a PNG, JPEG, GIF or WebP image.]")
        assert "Image 2 is left out" in editor.text(session)
        rich = schema.McpServerStdio(name="rich", **raw | {"args": [*raw["args"], "rich"]})
        fresh = (await hall.new_session(cwd=str(world.root), mcp_servers=[rich])).session_id
        await hall.prompt(session_id=fresh, prompt=[image_block(30)])
        assert server.requests[-1].task.startswith("[Image 1]") and len(server.requests[-1].images) == 1
        await until(lambda: len(editor.of(fresh, "available_commands_update")[-1].available_commands) == 2)
    all_gone(world)

    async with started(world) as (editor, hall):
        await hall.load_session(cwd=str(other), session_id=unused, mcp_servers=[])
        await hall.load_session(cwd=str(world.root), session_id=session, mcp_servers=[])
        await until(lambda: editor.of(session, "available_commands_update"))
        *texts, image = [update.content for update in editor.of(session, "user_message_chunk")]
        typed = [content.text for content in texts]
        assert base64.b64decode(image.data) == reduced
        assert typed[0] == "work" and typed[4:6] == ['see @"a.txt" `b.py`', "/greet Ada"]
        assert editor.text(session).startswith("Working.\n\nDone.")
        assert editor.of(session, "plan")[-1].entries == plan
        assert editor.cards(session)["edit_file a.txt"]["content"] == [diff]
        async with anyio.create_task_group() as both:
            both.start_soon(say, hall, session, "again")
            both.start_soon(say, hall, unused, "elsewhere")
        again, elsewhere = sorted(server.requests[-2:], key=lambda request: request.last)
        assert again.images == [reduced]
        assert again.task == "work" and elsewhere.task == "elsewhere" and str(other) in elsewhere.system
    all_gone(world)


async def test_a_cancelled_turn_spares_background_work_whose_end_begins_a_turn(world, model):
    start = calls(agent("later", name="later", run_in_background=True), agent("stuck", name="stuck"))
    script = by_ending(start=start, later=calls(bash("tee late")), stuck=Reply("", until=Event()))
    server = model(
        lambda request: "It is back." if "<task-notification>" in request.last else script(request)
    )
    stops = []

    async def prompt(text):
        stops.append(await say(hall, session, text))

    async with started(world) as (editor, hall):
        session = (await hall.new_session(cwd=str(world.root), mcp_servers=[])).session_id
        editor.choices = ["", None]
        async with anyio.create_task_group() as turn:
            turn.start_soon(prompt, "start")
            await until(
                lambda: "ask again" in editor.text(session) and "stuck" in {r.task for r in server.requests}
            )
            await hall.cancel(session_id=session)
        await until(lambda: editor.cards(session)["stuck: a task"]["status"] == "failed")
        await prompt("hello")
        await until(lambda: len(editor.requests) == 2)
        assert stops == ["cancelled", "end_turn"]
        assert editor.cards(session)["later (background): a task"]["status"] == "in_progress"

        world.hall("approve", "later")
        await until(lambda: editor.withdrawn and "It is back." in editor.text(session))
        assert editor.cards(session)["later (background): a task"]["status"] == "completed"
        assert (world.root / "late").exists()

        async with anyio.create_task_group() as turn:
            turn.start_soon(prompt, "stuck")
            await until(lambda: server.requests[-1].last == "stuck")
            await hall.close_session(session_id=session)
        assert stops[-1] == "cancelled" and not find(world, "lead").live
    all_gone(world)


def test_it_says_why_it_cannot_start(world, monkeypatch):
    monkeypatch.chdir(world.root)
    with open(os.devnull) as nothing, pytest.raises(UsageError, match="must be pipes"):
        monkeypatch.setattr(sys, "stdin", nothing)
        servers.acp.__wrapped__(RunArguments({}))
