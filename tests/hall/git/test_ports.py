"""Each worktree's ports and temporary folder."""

import shutil
import socket
import stat
from pathlib import Path

import pytest

from hall.git import ports
from hall.git.removal import delete


def test_a_worktree_keeps_its_range_and_folder_until_it_is_removed(root, jobs):
    jobs.open("a", {"one.txt": "a\n"}, setup='touch "$TMPDIR/setup-$RAIDER_PORT"')
    first, temp = jobs.worktree.variables["RAIDER_PORT"], Path(jobs.worktree.variables["TMPDIR"])
    assert (temp / f"setup-{first}").exists() and stat.S_IMODE(temp.stat().st_mode) == 0o700
    assert len(str(temp)) < 30 and f"{first} ($RAIDER_PORT) to {int(first) + 9}" in jobs.worktree.notes[-1]
    jobs.close("a")
    shutil.rmtree(temp)
    jobs.open("a")
    assert jobs.worktree.variables["RAIDER_PORT"] == first and temp.is_dir()

    (temp / "mine").touch()
    seen = root.parent / "seen"
    assert jobs.merge(check=f"touch $TMPDIR/check; echo $RAIDER_PORT $TMPDIR > {seen}").status == "merged"
    port, folder = seen.read_text().split()
    assert abs(int(port) - int(first)) >= 10
    assert not Path(folder, "check").exists() and not (temp / "mine").exists()


@pytest.fixture
def claim(tmp_path, monkeypatch):
    (top := tmp_path / "top").mkdir()
    monkeypatch.setattr(ports, "_TOP", top)

    def claim(name):
        (tmp_path / name).touch()
        return int(ports.claim(tmp_path / name, delete).get("RAIDER_PORT", 0))

    return claim


def test_ranges_are_not_shared_and_that_of_a_removed_workspace_is_reused(claim, tmp_path, monkeypatch):
    monkeypatch.setattr(ports, "_FIRST_PORTS", [11000, 11010, 11020])
    monkeypatch.setattr(ports, "_ephemeral_ports", lambda: range(11015, 60000))
    monkeypatch.setattr(ports, "_are_free", lambda _: True)
    assert claim("a") == 11000 and {claim("b"), claim("c")} == {11010, 11020}
    assert claim("d") == 0 and "No ports" in ports.describe({})
    (tmp_path / "a").unlink()
    assert claim("d") == 11000


def test_a_range_in_which_a_server_listens_is_skipped(claim, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setattr(ports, "_FIRST_PORTS", [server.getsockname()[1] - 9])
        assert claim("a") == 0
