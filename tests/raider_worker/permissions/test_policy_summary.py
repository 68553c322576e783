from raider_worker.permissions.policy_summary import describe_policy
from raider_worker.protocol.policy import Fence, Policy, Rule


def test_an_agent_with_limited_commands_is_offered_no_others():
    allow = tuple(Rule(text, "a test") for text in ("Bash(pytest:*)", "Bash(git:*)", "Read(a)"))
    policy = Policy(allow=allow, fences=(Fence(("Bash(git log:*)",), "a test"),), read_only_checkout=True)
    mode, limit, allowed, parts, _ = describe_policy(policy, ["bash", "read_file"], isolated=False)
    assert "ls, cat" not in mode and "edit" not in mode.partition(". ")[2] and "commit" not in parts
    assert limit.startswith("Limited to") and limit.endswith(": Bash(git log:*)")
    assert allowed == "Allowed by rule: Read(a), Bash(git:*)"


def test_only_an_agent_that_can_edit_is_offered_commits():
    assert "commit" in describe_policy(Policy(), ["bash", "edit_file"], isolated=True)[0]
    assert "commit" not in "".join(describe_policy(Policy(), ["bash"], isolated=True))


def test_an_agent_that_cannot_commit_is_not_offered_it():
    lines = describe_policy(Policy(), ["bash", "edit_file"], isolated=True, can_commit=False)
    assert "commit" not in "".join(lines)
