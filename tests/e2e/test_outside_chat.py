"""A conversation with an outside agent."""

from tests.support.plays import all_gone
from tests.support.screen import CTRL_C, ENTER, Screen
from tests.support.world import eventually


def test_one_program_serves_a_chat_through_interrupts_and_failures_and_is_continued(world, outside):
    def script(agent):
        if "forever" in agent.prompt:
            agent.say("Starting.")
            agent.tool("sleep", "execute", {"command": "sleep 600"}, lambda: agent.wait("never"))
        if "ask me" in agent.prompt:
            agent.note(agent.ask(agent.announce("rm", "execute", {"command": "rm -r x"})))
            agent.wait("never")
        if "decline" in agent.prompt:
            agent.stop_reason = "refusal"
            return None
        return f"Answer {len(agent.heard)}."

    program = outside(script)
    world.allow("Bash(sleep *)")
    chat = Screen(world, "chat", "--runner", "scripted", "--permission-mode", "default", "hello")
    chat.see("Answer 1.")
    chat.type("forever", ENTER)
    assert "Starting." in chat.see("sleep 600")
    chat.type(CTRL_C)
    chat.see("Cancelled.")
    chat.type("next", ENTER)
    chat.see("Answer 3.")
    assert program.prompts[2].startswith("[The user cancelled that turn.") and len(program.starts) == 1

    chat.type("ask me", ENTER)
    chat.see("Allow?")
    chat.type(CTRL_C)
    assert eventually(lambda: program.notes)[0] in ("cancelled", "reject_once")
    eventually(lambda: chat.text.count("Cancelled.") == 2)
    chat.type("decline", ENTER)
    chat.see("declined to continue")
    chat.type("again", ENTER)
    chat.see("Answer 6.")
    chat.type("/exit", ENTER)
    all_gone(world)

    assert world.hall("run", "--runner", "scripted", "--continue", "more").stdout == "Answer 7.\n"
    assert program.prompts[-1].startswith("more") and len(program.received("session/new")) == 1
