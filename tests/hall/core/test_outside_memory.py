from msgspec.structs import replace

from hall.core import events
from hall.core.concurrency import STARTUP_SECONDS
from tests.hall.core.driver import ROLE, CoreDriver, submission

CLAUDE = replace(ROLE, runner="claude")  # 360 MB


def test_programs_that_are_still_starting_count_against_the_free_memory():
    driver = CoreDriver()
    lead = driver.lead()
    driver.apply(events.MemoryChanged(False, 800))
    first, second, third, fourth = (driver.spawn(lead, role=CLAUDE) for _ in range(4))
    assert [agent.has_process for agent in lead.children] == [True, True, False, False]
    assert driver.hall.lacks_memory

    driver.apply(events.MemoryChanged(False, 800))
    assert not third.has_process
    driver.finish(first)
    assert third.has_process and not fourth.has_process

    driver.now += STARTUP_SECONDS
    driver.apply(events.MemoryChanged(False, 300))
    assert not fourth.has_process
    driver.apply(events.MemoryChanged(False, 400))
    assert fourth.has_process and second.has_process


def test_our_own_loop_needs_no_room_for_a_program_and_a_waiting_parent_lets_one_program_run():
    driver = CoreDriver()
    driver.apply(events.MemoryChanged(False, 100))
    driver.apply(replace(submission("lead"), role=CLAUDE))
    lead = driver.hall.live["lead"]
    own = driver.spawn(lead)
    first, second = (driver.spawn(lead, role=CLAUDE) for _ in range(2))
    assert own.has_process and not first.has_process

    driver.apply(events.MailRequested(lead, [*lead.inbox], "waiting"))
    driver.apply(events.MailRequested(own, [*own.inbox], "done"))
    driver.exit(own)
    driver.apply(events.MailRequested(lead, [*lead.inbox], "waiting"))
    assert first.has_process and not second.has_process
