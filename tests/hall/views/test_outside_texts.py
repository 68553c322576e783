"""What users read about an outside agent's calls, cost and next steps."""

from types import SimpleNamespace

import pytest

from hall.views.next_steps import RESUME, next_steps
from hall.views.report import describe_total
from raider_worker.protocol.outcome import Outcome
from raider_worker.protocol.redaction import REDACTED
from raider_worker.runners.acp.calls import ProgramCall
from raider_worker.runners.acp.loopback import Loopback
from raider_worker.runners.acp.reports import result_of


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("```console\n1 passed\n```", "1 passed"),
        ("````\n```py\nx\n```\n````\n", "```py\nx\n```"),
        ("```\na\n```\nand\n```\nb\n```", "```\na\n```\nand\n```\nb\n```"),
        (f"KEY={Loopback(0).token}", f"KEY={REDACTED}"),
    ],
    ids=["fence", "nested", "two blocks", "token"],
)
def test_a_result_loses_its_fence_and_the_workers_token(text, shown):
    call = ProgramCall("1")
    call.update({"content": [{"type": "content", "content": {"type": "text", "text": text}}]})
    assert result_of(call, ()).content == shown


def test_reported_cost_is_shown_apart_from_a_cap():
    costs = {"cost_usd": 0.14, "reported_cost_usd": 0.14, "unconfirmed_cost_usd": 0}
    total = SimpleNamespace(**costs, unpriced_calls=0, silent_agents=0)
    assert describe_total(total, " of $0.01") == "$0.00 of $0.01, plus $0.14 reported"


def test_a_user_at_a_terminal_resumes_attached():
    steps = next_steps("a1", Outcome("failed", "login", "log in"), "s1", attach=True)
    assert steps[RESUME] == "hall resume a1 --attach"
