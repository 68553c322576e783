"""After a restart the model is told "not run" exactly if the call was still waiting for approval."""

from tests.e2e.test_parking import approve, parked
from tests.support.daemon import crash, hall_process, heard, spawn, start_daemon, until
from tests.support.plays import asked, bash, calls, play
from tests.support.world import eventually


def test_a_waiting_call_has_not_run_and_an_approved_one_may_have(world, model):
    world.write(".raider-hall.yml", "park_after: 0\nraiders: {asker: {approvals: wait}}\n")
    world.write(".claude/settings.json", '{"permissions": {"deny": ["Read(secret)"]}}')
    steps = calls(bash("tee first"), bash("tee second")), calls(bash("tee began; sleep 60"))
    server = model(play(lead=[*steps, calls(("grep", {"pattern": "absent"})), "done"]))
    start_daemon(world)
    lead = spawn(world, "lead", name="asker")

    eventually(lambda: parked(world, lead).request)
    crash(hall_process(world))
    start_daemon(world)
    heard(server, "lead", 2)
    approve(world, lead)
    eventually((world.root / "began").exists)
    crash(hall_process(world))
    start_daemon(world)

    until(world, lead, "completed")
    waiting, behind, approved, search = asked(server, "lead")[-1].results
    assert "Not run" in waiting and "Not run" in behind and "outcome unknown" in approved
    assert "A Read rule applies" in search
    assert not (world.root / "first").exists()
