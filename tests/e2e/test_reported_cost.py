"""What an outside agent reports is shown as reported, and what it does not report is never shown as free."""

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

    run = world.hall("run", "--runner", "scripted", "--budget", "0.1", "Work.")
    assert "scripted uses its own login" in run.stderr and "silent uses its own login" in run.stderr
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
