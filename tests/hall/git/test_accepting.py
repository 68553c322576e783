"""What lands or is delivered has the user's identity, hooks and signature, and no bookkeeping."""

import json
import subprocess

import pytest

from hall.git.commits import signing
from hall.git.commits.accepting import HookError, accept_branch
from hall.git.commits.commit_hooks import run_hook
from hall.git.commits.committer import CommitRules, Committer
from hall.git.repository import Repository
from hall.git.worktree import ManagedWorktree, scratch_at
from hall.protocol.git_jobs import CheckJob, Commands, Job
from raider_worker.protocol.settings import Sandbox
from tests.support.git import commit_files, git, write_files
from tests.support.programs import need_bwrap

TASK = "Add CSV export\n\nWhat the agent fixer (a1) left uncommitted.\n\nMade-by: a model"
CONVENTIONAL = """head -1 "$1" | grep -qE '^(feat|fix): ' || { echo 'type is missing'; exit 1; }"""
NO_TODO = "! git diff --cached | grep '^+.*TODO'"


def configure(root, key, value):
    """In the home folder, so that the test's own git does not see it."""
    git(root, "config", "--file", root.parent / "home/.gitconfig", key, value)


def install(root, hooks, folder=".git/our-hooks"):
    if "our-hooks" in folder:
        configure(root, "core.hooksPath", root / folder)
    for name, script in hooks.items():
        write_files(root, {f"{folder}/{name}": f"#!/bin/sh\n{script}\n"})
        (root / folder / name).chmod(0o755)


def log(root, span="main", layout="%s"):
    return [entry.strip() for entry in git(root, "log", "-z", f"--format={layout}", span).split("\0")[:-1]]


def deliver(root):
    worktree = ManagedWorktree(repository := Repository(root), "a")
    with scratch_at(repository, repository.tip(worktree.branch)) as scratch:
        committer = Committer(scratch, CommitRules(repository), Commands(), worktree.branch)
        return accept_branch(worktree, Job(name="a", message=TASK), committer, "main")


def test_a_refused_commit_goes_back_and_its_fix_is_combined_with_it(jobs, root):
    install(root, {"pre-commit": NO_TODO, "commit-msg": 'printf "\\nChange-Id: 1\\n" >> "$1"'})
    folder = jobs.open()
    jobs.shell("echo TODO > a; git add a; git commit -qnm 'Add a' -m Why")
    first = jobs.merge(send_back=True)
    assert (first.status, first.by_hook, first.tree) == ("check_failed", True, "")
    assert first.detail.startswith("the pre-commit hook exited with code 1 for the commit `Add a`:\n+TODO")
    assert jobs.merge(sent_back_as=first.sent_back_as).unchanged
    write_files(folder, {"a": "done\n"})
    head = jobs.close(message=TASK).head
    merged = jobs.merge(message=TASK)
    assert (merged.removed, log(root, layout="%B")) == (True, ["Add a\n\nWhy\n\nChange-Id: 1", "Start"])
    assert jobs.merge(head=head).status == "merged"


@pytest.mark.parametrize("fix", ["git commit -qn --amend -m", "echo >.commit-message"])
def test_the_author_replaces_a_message_that_the_hall_wrote(jobs, root, fix):
    install(root, {"commit-msg": CONVENTIONAL, "pre-merge-commit": "git branch --show-current > ~/merged"})
    jobs.open(files={"a": ""})
    assert "hooks (pre-merge-commit, commit-msg)" in (note := jobs.worktree.notes[0])
    assert note.endswith('\n- "Start"')
    commit_files(root, {"later": ""}, "The user's")
    first = jobs.merge(message=TASK, send_back=True)
    assert first.detail.endswith("type is missing") and "git commit --allow-empty -m" in first.advice
    read = git(root, "rev-parse", "worktree-a^")
    jobs.shell(f"{fix} 'feat: export'")
    merged = jobs.merge(message=TASK, sent_back_as=first.sent_back_as, reviewed=read, fix_base=read)
    assert (merged.status, merged.as_reviewed) == ("merged", True)
    assert log(root, "main^..main^2") == ["feat: export"] and log(root, "main^")[0] == "The user's"
    assert ".commit-message" not in git(root, "ls-files")
    assert log(root)[0] == "feat: export" and (root.parent / "home/merged").read_text() == "main\n"


def test_the_message_of_a_fix_does_not_replace_that_of_the_feature(jobs, root):
    install(root, {"commit-msg": CONVENTIONAL})
    read = commit_files(folder := jobs.open(), {"one.txt": "mine\n"}, "Add mine")
    commit_files(root, {"one.txt": "theirs\n"})
    assert jobs.merge(send_back=True).status == "conflict"
    commit_files(folder, {"one.txt": "both\n"}, "fix: resolve the conflict")
    commit_files(folder, {"a": ""}, "fix: lint")
    assert "for the commit `Add mine`" in jobs.merge().detail
    jobs.shell("git commit -qn --allow-empty -m 'feat: add mine'")
    merged = jobs.merge(reviewed=read)
    assert ([each.subject for each in merged.commits], merged.as_reviewed) == (["feat: add mine"], False)


def test_the_hooks_and_the_check_share_one_setup_but_no_leftovers(jobs, root):
    install(root, {"pre-commit": "test -e deps/x && mkdir junk && touch junk/x && echo changed > one.txt"})
    jobs.open(files={"a": ""})
    setup = "mkdir deps; touch deps/x; echo >> ~/setups"
    commands = {"setup": setup, "check": "test -e deps/x && ! test -e junk && ! grep changed one.txt"}
    assert jobs.do(CheckJob, "a", commands=Commands(**commands)).status == "ready"
    jobs.shell("touch b")
    assert jobs.merge(**commands).status == "merged"
    assert (root.parent / "home/setups").read_text() == "\n" * 2


@pytest.mark.parametrize("sandbox", [None, Sandbox()])
def test_the_fixes_of_a_hook_are_checked_and_land(jobs, root, sandbox):
    if sandbox:
        need_bwrap()
    escape = 'touch "$RAIDER_WORKSPACE/out"' * bool(sandbox)
    hook = f"""git stash store $(git stash create); touch junk; {escape}
    git diff --cached --name-only > list; git add list
    for f in $(grep -l x $(cat list)); do tr x X < $f > junk; cp junk $f; failed=1; done; exit $failed"""
    install(root, {"pre-commit": hook})
    folder = jobs.open()
    commit_files(folder, {"a": "x", "b": "x"})
    commit_files(folder, {"b": "xx"})
    merged = jobs.merge(check="grep X a && ! test -e junk", sandbox=sandbox, in_use=True)
    assert (merged.status, merged.detail, len(merged.commits)) == ("merged", "", 2)
    assert [(top / name).read_text() for top in (root, folder) for name in "ab"] == ["X", "XX"] * 2
    assert git(root, "stash", "list") == git(root, "status", "-s") == "" and (root / "list").exists()
    assert jobs.close().removed


def test_a_branch_cannot_turn_the_hooks_off(jobs, root):
    hook = "cat .lintstagedrc package.json sub/.lintstagedrc; npm=lint\n./tools/check.sh"
    install(root, {"pre-commit": hook}, ".husky")
    install(root, {"check.sh": NO_TODO}, "tools")
    package = {"version": "1", "lint-staged": "users-key", "scripts": {"lint": "users-script"}}
    git(root, "add", ".")
    commit_files(root, {".lintstagedrc": "users-file", "package.json": json.dumps(package)})
    install(root, {"pre-commit": 'sh "$(dirname "$0")/../pre-commit"'}, ".husky/_")
    configure(root, "core.hooksPath", ".husky/_")
    off = {".husky/pre-commit": "", "tools/check.sh": "", "sub/.lintstagedrc": "off", "a": "TODO"}
    folder = jobs.open(files={**off, "package.json": '{"version": "2", "scripts": {"lint": "off"}}'})
    (folder / ".lintstagedrc").unlink()
    detail = jobs.merge(may_change_guarded=True).detail
    assert all(word in detail for word in ("users-file", "users-key", "users-script", '"2"', "+TODO"))
    assert "off" not in detail.partition("\n")[2]
    write_files(folder, {"a": ""})
    head = jobs.close().head
    assert jobs.merge(may_change_guarded=True).status == "merged"
    assert git(root, "diff", head) == ""


def test_a_hook_has_a_time_limit_and_may_be_another_than_a_commit_hook(jobs, root):
    install(root, {"pre-commit": "sleep 600", "pre-push": 'echo "$1"; cat - one.txt; false'}, ".git/hooks")
    jobs.open(files={"a": ""})
    assert "the pre-commit hook did not finish within 0.1 s" in jobs.merge(timeout=0.1).detail
    worktree, tip = ManagedWorktree(Repository(root), "a"), git(root, "rev-parse", "main")
    with pytest.raises(HookError, match="origin\nrefs\n1"):
        run_hook(worktree, Commands(), tip, "pre-push", "origin", stdin="refs\n")


def test_identity_and_signature_come_from_the_users_checkout(jobs, root, monkeypatch):
    key = root.parent / "key"
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "secret", "-f", key], check=True)
    settings = (
        f"[user]\nname=Ada\nemail=ada@work\nsigningKey={key}\n[gpg]\nformat=ssh\n[commit]\ngpgSign=true"
    )
    write_files(root.parent, {"work": settings, "signers": f"ada@work {key.with_suffix('.pub').read_text()}"})
    configure(root, "includeIf.onbranch:main.path", root.parent / "work")
    git(root, "config", "gpg.ssh.allowedSignersFile", root.parent / "signers")
    folder = jobs.open(files={"a": ""})
    jobs.shell("git add a; git -c user.name=Model -c user.email=m@x commit -qm 'Add a'; touch b")
    before = commit_files(root, {"later": ""})
    refused = jobs.merge(send_back=True)
    assert (refused.status, refused.head, folder.exists()) == ("refused", before, True)
    assert "signing a commit exited" in refused.detail and "passphrase" in refused.detail
    with monkeypatch.context() as patch:
        patch.setattr(signing, "SIGNING_TIMEOUT", 0.1)
        install(root.parent, {"ssh-keygen": "sleep 600"}, "bin")
        patch.setenv("PATH", str(root.parent / "bin"), prepend=":")
        assert "did not finish" in jobs.merge().detail
    subprocess.run(
        ["ssh-keygen", "-qp", "-P", "secret", "-N", "", "-f", key], check=True, capture_output=True
    )
    assert jobs.merge().status == "merged"
    assert log(root, f"{before}..", "%G? %an %ae %cn") == ["G Ada ada@work Ada"] * 3


def test_commits_that_landed_as_copies_do_not_conflict_with_their_originals(jobs, root):
    install(root, {"commit-msg": 'printf "\\nSeen: yes\\n" >> "$1"'})
    parent = jobs.open("a")
    commit_files(parent, {"new": "1"}, "Add new")
    commit_files(jobs.open("b", parent="a"), {"new": "2"}, "Change new")
    commit_files(parent, {"more": ""}, "Add more")
    assert jobs.merge("b").removed
    assert jobs.update("a").conflicts == []
    merged = jobs.merge("a")
    assert (merged.removed, [commit.subject for commit in merged.commits]) == (True, ["Add more"])
    assert (root / "new").read_text() == "2" and not [each for each in log(root) if "Join" in each]


def test_a_delivered_branch_has_no_unfinished_or_bookkeeping_commit(jobs, root):
    install(root, {"commit-msg": 'printf "\\nSeen: yes\\n" >> "$1"'})
    folder = jobs.open()
    commit_files(folder, {"one.txt": "mine\n"}, "WIP")
    commit_files(folder, {"a": "1"}, "Add a")
    commit_files(folder, {"b": "1"}, "Add b")
    commit_files(folder, {"a": "2"}, "fixup! Add a")
    commit_files(root, {"one.txt": "theirs\n"})
    assert jobs.update().conflicts
    write_files(folder, {"one.txt": "both\n"})
    jobs.close(message=TASK)
    write_files(folder, {"c": ""})
    jobs.close(message=TASK)
    before = commit_files(folder, {"d": ""}, "chore: wip")
    head = deliver(root)
    ending = "\n\nTask: Add CSV export\n\nMade-by: a model"
    expected = [f"Add d{ending}", f"Add c{ending}", "Add b", "Add a"]
    assert log(root, f"main..{head}", "%B") == [f"{text}\n\nSeen: yes" for text in expected]
    assert git(root, "diff", before, head) == "" and git(root, "show", f"{head}~3:a") == "2"
    assert deliver(root) == head == git(folder, "rev-parse", "HEAD")
    assert jobs.merge(tidy=True).head == head


def test_pushed_commits_stay_and_the_base_is_merged_into_them(jobs, root):
    install(root, {"commit-msg": f'grep -q "^Merge branch" "$1" || {{ {CONVENTIONAL}; }}'})
    folder = jobs.open()
    pushed = commit_files(folder, {"one.txt": "mine\n"}, "WIP by someone else")
    git(root, "update-ref", "refs/remotes/origin/raider/a", pushed)
    base = commit_files(root, {"one.txt": "theirs\n"})
    jobs.update()
    write_files(folder, {"one.txt": "both\n"})
    jobs.close(message=TASK)
    before = commit_files(folder, {"a": ""}, "fix: add a")
    head = deliver(root)
    assert log(root, f"{head}^!") + log(root, f"{head}^^!") == ["fix: add a", "Merge branch 'main'"]
    assert git(root, "rev-parse", f"{head}^^@").split() == [pushed, base]
    assert git(root, "diff", before, head) == "" and deliver(root) == head


def test_a_delivering_team_lands_in_a_straight_line_and_keeps_ids_where_it_can(jobs, root):
    first = commit_files(jobs.open("a"), {"a": ""}, "Add a")
    jobs.open("b", {"b": ""})
    assert jobs.merge("a", tidy=True).head == first
    assert jobs.merge("b", tidy=True, message=TASK).removed
    assert log(root, layout="%B") == ["Add CSV export (add b)\n\nMade-by: a model", "Add a", "Start"]
