import json
from threading import Event

import pytest

from tests.support.daemon import find
from tests.support.mcp import raw_entry
from tests.support.model import Reply
from tests.support.plays import agent, bash, calls, rules
from tests.support.screen import CTRL_D, CTRL_O, ENTER, ESC, SHIFT_TAB, Screen
from tests.support.world import eventually

ALT_B, ALT_UNBOUND, LEFT = "\x1bb", "\x1bq", "\x1b[D"


def test_a_person_plans_reads_diffs_and_output_and_interrupts(world, model):
    never, reports = Event(), Event()
    edit = ("edit_file", {"path": "a.txt", "old_string": "old", "new_string": "new"})
    todos = ("todo_write", {"todos": [{"content": "Edit", "status": "completed"}, {"content": "Test"}]})
    replies = {
        "change it": calls(("read_file", {"path": "a.txt"}), edit, ("ExitPlanMode", {"plan": "Edit."})),
        "Carry it out.": calls(edit, bash("seq -f %020g 80"), todos),
        "stall": Reply("", until=never),
        "draft": Reply("Turned."),
        "delegate": calls(agent("later", run_in_background=True)),
        "later": Reply("late", until=reports),
        "</task-notification>": calls(("write_file", {"path": "late.txt", "content": "x"})),
    }
    server = model(
        lambda r: next((reply for end, reply in replies.items() if r.last.endswith(end)), "Noted.")
    )
    world.allow("Bash")
    file = world.write("a.txt", "the old line\n")
    chat = Screen(world, "chat", "/plan change it", columns=80)
    assert "✗ edit_file a.txt" in chat.see("/plan accept carries this out")
    assert file.read_text() == "the old line\n"
    assert ["answer with your plan" in text for text in server.requests[-1].results] == [False, True, True]

    chat.type("/plan accept", ENTER)
    shown = chat.see("  │ [x] Edit\n  │ [ ] Test\n\nNoted.")
    assert "✓ edit_file a.txt (+1 -1)\n  │ -the old line\n  │ +the new line\n" in shown
    assert chat.colour_of("+the new") == "green"
    assert f"{2:020}\n  … 75 more lines (Ctrl-O or /unfold 1)\n  │ {78:020}\n" in shown
    chat.type(CTRL_O)
    chat.see(f"{70:020}")  # its event has only the first 1,000 characters
    eventually(lambda: find(world, "lead").shown_state == "idle")
    assert "1 idle" in world.hall("top").stdout and " idle " in world.hall("ps").stdout

    chat.type("stall", ENTER)
    eventually(lambda: server.requests[-1].last == "stall")
    chat.type("the draft", ALT_B, LEFT, " ", ALT_UNBOUND, "uick", "\x05 @a")
    chat.see("a.txt\ngpt")
    chat.type(ESC)  # closes the menu
    chat.see("> the quick draft @a\ngpt")
    chat.type("\x7f" * 3, ENTER)
    assert "Cancelled." not in chat.see("> the quick draft\n\n")
    chat.type(ESC)
    assert "Cancelled." in chat.see("Turned.")

    chat.type("delegate", ENTER)
    chat.see("> delegate\n\n→ general-purpose started in the background: a task\n\nNoted.")
    chat.type(SHIFT_TAB)
    chat.see("plan mode · ")
    reports.set()
    chat.see("✗ write_file late.txt")  # a turn that mail starts is in plan mode too
    chat.type(CTRL_D)
    assert chat.finish() == 0


@pytest.mark.usefixtures("daemon")
def test_a_piped_chat_changes_rules_and_servers_and_resumes_another_session(world):
    flags = rules(
        world,
        {"after": "mcp__raw__who", "say": "{{last}}"},
        {"last": "who", "call": {"mcp__raw__who": {}}},
        {"after": "write_file", "say": "{{last}}"},
        {"last": "write", "call": {"write_file": {"path": "a.txt", "content": "x\n" * 30}}},
        {"say": "{{task}}"},
    )
    world.write(".mcp.json", json.dumps({"mcpServers": {"raw": raw_entry(world, "rich")}}))
    world.trust()
    lines = [
        *("/mcp", "/plugin", "/mcp disable other", "/mcp disable raw"),
        *(
            "one",
            "/clear",
            "two",
            "who",
            "/mcp enable",
            "who",
            "/permissions deny Edit(a.txt)",
            "/permissions",
            "write",
        ),
        *(
            "/permissions remove Edit(a.txt)",
            "/permissions remove Bash(ls)",
            "/permissions ask Bash(",
            "write",
        ),
        *("/unfold", "/resume nothing", "still", "/resume", "/resume 1", "/cost", "again", "/plan off"),
    ]
    chat = world.hall(
        "chat", *flags, "--allow", "Bash(ls)", "--allow", "mcp__raw", input="\n".join(lines), code=1
    )
    out = chat.stdout.splitlines()
    assert ["deny", "Edit(a.txt)", "/permissions"] in map(str.split, out)
    assert "the rule Edit(a.txt) from /permissions denies it" in chat.stdout and "Created a.txt" in out
    assert out.count("  │ +x") == 30 and "… 20 more lines (/unfold 1)" in chat.stderr
    spent = out.pop(-2)  # before the resumed session's next turn
    assert spent.startswith("the session") and " 0 tokens" not in spent
    assert " 0 tokens" not in world.hall("chat", "--continue", *flags, input="/cost").stdout
    assert out[-4:] == ["two", out[-3], "Choose one with /resume NUMBER.", "one"] and out[-3].endswith(
        "· one"
    )
    assert "connected, 7 tools, 1 prompt" in out[0] and "/mcp__raw__review_pr number [focus]" in out[1]
    assert "raw (.mcp.json): disabled" in chat.stdout
    assert chat.stdout.count("No such tool") == 1 == chat.stdout.count("from the MCP server raw asks")
    for error in (
        "Checking the MCP servers raw",
        "/plugin is a command of Claude Code",
        "called other",
        "comes from --allow",
        "unbalanced",
        "no session 'nothing'",
        "not in plan mode",
    ):
        assert error in chat.stderr
