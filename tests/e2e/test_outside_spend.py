"""An outside agent that has an API key calls its model through the Hall."""

from tests.support.model import Reply

KEY = "sk-the-real-key"


def test_its_calls_are_counted_until_the_budget_ends_it_and_it_never_has_the_key(world, model, outside):
    def play(agent):
        for _ in range(3):
            agent.note(agent.call_model(model="claude-sonnet-5-6"))
        return "All is well."

    server = model(lambda _: Reply("Hi", usage=(100_000, 1000)), "anthropic", key=KEY)
    program = outside(play, entry={"engine": "anthropic"})

    result = world.json("run", "--runner", "scripted", "-o", "budget_tokens=150000", "Go", code=1)

    assert (result["reason"], len(server.requests)) == ("budget", 2)
    assert [status for status, _ in program.notes[:2]] == [200, 200]
    metrics = result["metrics"]
    assert metrics["usage"]["input_tokens"] == 200_000 and metrics["cost_usd"] > 0
    assert world.json("report")["cost_usd"] == metrics["cost_usd"]
    finished = world.journal(result["session"]["id"])[-1]
    assert finished["metrics"]["cost_usd"] == metrics["cost_usd"]
    files = [file for file in world.folder.rglob("*") if file.is_file()]
    assert [file for file in files if KEY.encode() in file.read_bytes()] == []
