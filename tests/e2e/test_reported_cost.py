"""What an outside agent reports is shown as reported, and what it does not report is never shown as free."""

import json

from tests.support.daemon import start_daemon, until
from tests.support.plays import define


def test_a_team_without_a_key_shows_what_its_programs_report(world, outside):
    def lead(agent):
        agent.report_usage(usd=0.25)
        agent.report_usage(usd=0.5)
        return agent.hall("agent", subagent_type="quiet", description="Help", prompt="Help.")

    def helper(agent):
        return "Helped."

    program = outside(lead, entry={"env": {"OWN_SETTING": "for the lead"}})
    other = outside(helper, name="silent")
    define(world, "quiet", runner="silent")
    world.trust()

    run = world.hall("run", "--runner", "scripted", "--budget", "0.1", "Work.")
    assert "scripted uses its own login" in run.stderr and "silent uses its own login" in run.stderr
    assert "warning: scripted uses" in run.stderr  # since the budget cannot hold
    assert "over $0.50 (reported)" in run.stderr and "$0.00" not in run.stderr
    assert program.starts[0]["env"]["OWN_SETTING"] == "for the lead"
    assert "OWN_SETTING" not in other.starts[0]["env"]

    rows = world.json("ps", "--all")["agents"]
    costs = [(row["runner"], row["cost_usd"], row.get("reported_cost_usd")) for row in rows]
    assert costs == [("scripted", 0.5, 0.5), ("silent", None, None)]
    report = world.json("report")
    assert (report["cost_usd"], report["known_cost_usd"], report["reported_cost_usd"]) == (None, 0.5, 0.5)
    assert "over $0.50 (reported), with no cost reported by 1 outside agent" in world.hall("report").stdout
    assert world.json("top")["trees"][0]["known_cost_usd"] == 0.5


def test_a_run_without_a_report_stays_unknown_whatever_the_others_report(world, outside):
    def lead(agent):
        if agent.once("first"):
            agent.note(agent.run("echo guarded"))
            agent.exit(1)
        agent.report_usage(usd=0.25)
        return "Done."

    program = outside(lead)
    hooks = {"PreToolUse": [{"hooks": [{"type": "prompt", "prompt": "Is it safe?"}]}]}
    world.write("../home/.claude/settings.json", json.dumps({"hooks": hooks}))
    start_daemon(world)
    run = world.hall("run", "--runner", "scripted", "Work.", code=1)
    assert "note: scripted uses its own login" in run.stderr
    assert "warning: the prompt hooks of PreToolUse cannot run" in run.stderr
    assert program.notes == [None]

    (row,) = world.json("ps", "--all")["agents"]
    world.hall("resume", row["id"])
    until(world, row["id"], "completed")
    for total in (*world.json("ps", "--all")["agents"], world.json("report")):
        assert (total["cost_usd"], total["known_cost_usd"]) == (None, 0.25)
