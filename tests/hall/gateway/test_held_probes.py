from hall.gateway.health import ModelHealth
from raider_worker.protocol.model import EngineError


async def test_of_the_probes_that_a_full_disk_held_up_only_the_first_is_sent():
    health = ModelHealth()
    health.record_failure(EngineError("no credit", "no_quota"), sent_at=0, interval=0)
    with health.probing(0) as first, health.probing(0) as second:
        assert [first(), second()] == [True, False]
    with health.probing(60) as later:
        assert later() and not health.takes_a_call
