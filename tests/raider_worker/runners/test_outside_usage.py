"""A cost that the gateway has not seen is never shown as zero, or as complete."""

from types import SimpleNamespace

from raider_worker.protocol.role import Role
from raider_worker.protocol.runners import RunnerProgram
from raider_worker.runners.acp.usage import ReportedUsage
from raider_worker.runners.raider.metered_link import MeteredLink

ANSWERED = {"stopReason": "end_turn"}


def published(*turns, has_used_proxy=False):
    events, warnings, usage = [], [], ReportedUsage()
    context = SimpleNamespace(
        program=RunnerProgram(command=("agent",), auth="key"),
        job=SimpleNamespace(role=Role(engine="openai", model="m")),
        link=SimpleNamespace(emit=events.append),
        meter=MeteredLink(None, None),
        warn=warnings.append,
        title="It",
        has_used_proxy=has_used_proxy,
    )
    for dollars, reply in turns:
        usage.update({"cost": {"currency": "USD", "amount": dollars}})
        usage.publish(context, reply)
    return [event.cost_usd for event in events], len(warnings)


def test_a_program_that_bypasses_the_proxy_is_named_and_its_report_counts():
    assert published((0.5, ANSWERED), has_used_proxy=True) == ([], 0)
    assert published((None, ANSWERED), (0.5, ANSWERED)) == ([None, 0.5], 1)


def test_a_turn_that_is_cut_off_leaves_the_cost_unknown():
    assert published((0.5, ANSWERED), (0.75, {}))[0] == [0.5, 0.25, None]
