import re
from functools import partial
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from hall.git.command import Git
from hall.protocol.git_jobs import Commands
from hall.protocol.publishing import PublishJob, RunSummary
from hall.publishing.description import Description, read_template
from hall.publishing.posting import safe_to_post
from raider_worker.protocol.forges import ForgeHost, ForgeRemote
from raider_worker.protocol.redaction import fingerprints_of
from raider_worker.protocol.rows import GoalRow
from tests.support.git import commit_files, git, make_repository

TEMPLATE = "<!-- Thanks! -->\n## Checklist\n- [ ] I read the rules\n## Summary\n<!-- why -->"
clean = partial(safe_to_post, fingerprints=fingerprints_of(["dummy-secret"]), root=Path("/home/me/work"))


@pytest.fixture(scope="module")
def describe(tmp_path_factory):
    root = make_repository(tmp_path_factory.mktemp("work"), {})
    commit_files(root, {"a": "1\n"}, "Add a\n\nFixes #7, closes #12")

    def describe(attribution=None, **fields):
        names = {"repository": "a/b", "remote": "origin", "push_remote": "origin", "attribution": attribution}
        forge = ForgeRemote(host=ForgeHost("gitea", "https://forge.test"), **names)
        summary = RunSummary(**{"run": "a1", "task": "#12 It lacks a", "issue": 12} | fields)
        job = PublishJob(
            name="a", head="", forge=forge, commands=Commands(check="make test"), summary=summary
        )
        return Description(Git(root), "HEAD~", "HEAD", job, clean)

    return describe


@pytest.mark.parametrize(
    "text",
    [
        "Fixes #3, **closes:** a/b#4 and implementing issue #5",
        "resolved https://forge.test/a/b/issues/3, FIX GH-4, close [#5](x)",
        "`a\nb ` @all `c` d` and \\` @you `",
        "@all, _@team/x_ and &#64;you",
        "<details>\n@all ![a](https://a.test/a) <img src=a>\n/lgtm\n```\n /merge now\n```",
    ],
)
def test_posted_text_reads_the_same_but_closes_nothing_and_pings_nobody(text):
    posted = clean(text)
    assert posted.replace("\u200b", "") == text
    assert not re.search(r"(?i)fix|close|resolv|implement|(@|&#64;|<)\w|!\[|\s/\w", posted)


def test_posted_text_keeps_code_loses_secrets_and_hides_nothing_after_it():
    code = "Fix the prefix #3 of a@b.test (`@mark`, `Vec<T>`):\n```python\n@cache\n/usr/bin/a <b>\n```"
    assert clean(code) == code
    assert (
        clean("\x1b[1m/home/me/work/.raider-hall/worktrees/x/a.py dummy-secret") == "a.py [API key withheld]"
    )
    for opening in ("````\n@all", "<!-- open", "<div>\n```"):
        assert "<p>after</p>" in MarkdownIt().render(f"{clean(opening)}\n\nafter")


def test_the_body_says_what_changed_what_was_checked_the_cost_and_what_is_left(describe):
    answer = "**Title:** WIP: Add a for @all\n\nIt was missing.\n\nBy us"
    text = describe("By us", response=answer, check="passed", cost_usd=0.25, tokens=1200, left=["b is open"])
    body = text.body("")
    assert text.title() == "Add a for @\u200ball"
    assert (describe().title(), describe(issue=None).title()) == ("It lacks a", "Add a")
    assert re.match(r"It was missing.\n\n<!--.*\n\nCloses #12\n", body) and body.endswith("-->\n\nBy us")
    for part in ("1 file changed", " Add a\n", "`make test` passed", "$0.25 for 1,200", "- b is open"):
        assert part in body
    assert "Protected files that it changes:**\n\n- .mcp.json" in describe(guarded=[".mcp.json"]).body("")
    assert "ends issue 7" in body and "issue 12" not in body
    assert "Raider" in describe().body("") and "Raider" not in describe("").body("")


def test_the_template_is_filled_or_replaced_by_an_answer_that_follows_it_and_no_box_is_ticked(describe):
    body = describe(response="Fixes #12, fixes #1").body(TEMPLATE)
    assert "rules\n## Summary\n\nFixes #12, f\u200bixes #1\n" in body and "Thanks" not in body
    body = describe(response=TEMPLATE.replace("[ ]", "[x]") + "\nIt was missing.").body(TEMPLATE)
    assert body.startswith("## Checklist\n- [ ] I read the rules\n## Summary\n\nIt was missing.")


def test_a_template_is_found_in_any_case_and_encoding(tmp_path):
    make_repository(tmp_path, {"docs/other.md": "no", "PULL.md": "second"})
    (tmp_path / "docs/PULL.md").write_bytes("---\r\nname: x\r\n---\r\n## Whÿ\r\n".encode("utf-16"))
    git(tmp_path, "add", ".")
    commit_files(tmp_path, {})
    found = partial(read_template, Git(tmp_path), "HEAD")
    assert (found(["docs/pull.md", "pull.md"]), found([".x/pull.md", "pull.md"])) == ("## Whÿ", "second")


def test_an_unmet_goal_makes_a_draft_that_says_so(describe):
    goal = GoalRow("make e2e", passed=False, attempts=5)
    text = describe(check="failed", check_output="FAIL one", goal=goal, has_missed_goal=True)
    body = text.body("")
    assert text.has_failed and "FAIL one" in body and "The goal is not met." in body
    assert "`make test` passed." in body and "`make e2e` has not passed. Checks: 5." in body


def test_huge_texts_fit_every_forge(describe):
    huge = "@a fix #1 " * 20_000
    text = describe(huge, task=huge, response=f"Title: {huge}\n{huge}", check="failed", check_output=huge)
    assert len(text.title()) < 240 and len(text.body("x" * 16_000)) < 65_536


def test_an_update_keeps_what_a_person_wrote_and_a_draft_that_a_person_made(describe):
    first = describe(response="First.", check="failed", check_output="oops").body("")
    later = describe(response="Second.", check="passed")
    body, is_draft = later.updated(f"Mine.\n{first}".replace("\n", "\r\n"), is_draft=True)
    assert body.startswith("Mine.\r\nFirst.") and "passed." in body and "oops" not in body and not is_draft
    assert later.updated(body, is_draft=True) == (body, True)
    body, is_draft = later.updated(first.replace("oops", "flaky"), is_draft=True)
    assert "flaky" in body and not is_draft
    anew = describe(response="Title: A\nRepaired.\n\nComment 1: done", check="passed")
    assert anew.updated(first, is_draft=True)[0].startswith("Repaired.\n\n<!--")
    assert anew.updated(f"Mine. {first}", is_draft=True)[0].startswith("Mine. First.")
    assert later.updated("All mine.", is_draft=False) == ("All mine.", False)


def test_posted_text_names_no_local_folder(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    text = "`/home/me/work`, /home/me/work/.raider-hall/worktrees/x, /home/me/work2/a, https://a.test/home/me"
    assert clean(text) == "`.`, ., ~/work2/a, https://a.test/home/me"


def test_the_cost_says_what_an_outside_agent_has_reported_or_not(describe):
    mixed = describe(known_cost_usd=0.8, reported_cost_usd=0.5, tokens=10).body("")
    assert "**Cost:** over $0.80 ($0.50 of it reported by an outside agent) for 10 tokens," in mixed
    assert "**Cost:** unknown," in describe().body("")
