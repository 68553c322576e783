"""Rules and options that cannot do what they seem to say what would."""

import pytest

from raider_worker.protocol.errors import ConfigError
from tests.hall.config.test_permissions import workspace  # noqa: F401


def test_a_pattern_for_an_assignment_warns(workspace):  # noqa: F811
    idle = ["Bash(export:*)", "Bash(export FOO=*)", "Bash(FOO=1 make *)"]
    fine = ["Bash(export FOO=1)", "Bash(CI=1 make *)", "Bash(exporter *)"]
    plan = workspace.plan(allow=idle + fine)
    assert [text.split(" has ", 1)[1].split(", which ")[0] for text in plan.left_out()] == idle


def test_an_option_that_is_no_setting_is_told_its_place(workspace):  # noqa: F811
    with pytest.raises(ConfigError, match=r"use -o permissions\.deny=RULE, or .* in \.raider/config\.yml"):
        workspace.plan(options={"deny": "[Bash]"})
    policy = workspace.settings(options={"permissions.deny": "Bash(rm:*)"}).policy
    assert [rule.text for rule in policy.deny] == ["Bash(rm:*)"]
    (ignored,) = workspace.plan(options={"approvals": "wait"}).resolver.config.ignored
    assert "a raider's key in .raider-hall.yml" in str(ignored)
