"""A fix that is returned for review."""

from tests.support.git import commit_files, git, write_files

CHECK = "grep -q fixed one.txt || grep -q fixed two.txt"


def test_only_a_fix_that_passes_comes_back_and_without_the_targets_other_files(root, jobs):
    folder = jobs.open("a", {"one.txt": "a\n", "kept.txt": "a\n", "dropped.txt": "a\n"})
    before = jobs.close().head
    tip = commit_files(root, {"two.txt": "main\n"})
    sent_back = jobs.merge(check=CHECK, send_back=True)
    assert sent_back.updated == ["two.txt"]
    fix = {"fix_base": before, "sent_back_as": sent_back.sent_back_as}
    (folder / "dropped.txt").unlink()
    assert jobs.merge(check=CHECK, **fix).status == "check_failed"
    write_files(folder, {"one.txt": "fixed\n"})
    result = jobs.merge(check=CHECK, send_back=True, **fix)
    assert (result.status, result.files) == ("needs_review", ["dropped.txt", "one.txt"])
    assert "-a\n+fixed" in result.detail and git(root, "rev-parse", "main") == tip


def test_a_branch_that_passes_without_a_fix_is_merged(root, jobs):
    jobs.open("a", {"one.txt": "a\n"})
    before = jobs.close().head
    sent_back_as = jobs.merge(check=CHECK, send_back=True).sent_back_as
    commit_files(root, {"two.txt": "fixed\n"})
    assert jobs.merge(check=CHECK, fix_base=before, sent_back_as=sent_back_as).status == "merged"
