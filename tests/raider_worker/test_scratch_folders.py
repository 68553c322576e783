"""Temporary folders outlive no owner for long."""

import tempfile

from raider_worker.system.scratch_folders import remove_abandoned_folders, scratch_folder


def test_only_a_folder_whose_owner_has_ended_is_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with scratch_folder() as in_use:
        (tmp_path / "hall-runner-dead-locked/home").mkdir(parents=True)
        (other := tmp_path / "other/file").mkdir(parents=True)
        (link := tmp_path / "hall-runner-link-locked").symlink_to(other.parent)
        remove_abandoned_folders()
        assert {*tmp_path.iterdir()} == {in_use, other.parent, link} and other.exists()
    assert not in_use.exists()
