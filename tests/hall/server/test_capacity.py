import pytest

from hall.server import capacity
from raider_worker.system import free_memory

MIB = 2**20


def join_cgroup(folder, monkeypatch, membership):
    (folder / "cgroup").write_text(membership)
    monkeypatch.setattr(free_memory, "_MEMBERSHIP", folder / "cgroup")
    monkeypatch.setattr(free_memory, "_CGROUPS", folder)
    monkeypatch.setattr(free_memory, "PORTABLE", False)


@pytest.mark.parametrize(
    ("limit", "used", "cache", "short"),
    [("max", 900, 0, False), (1000 * MIB, 900, 0, True), (1000 * MIB, 900, 400, False)],
)
def test_a_cgroups_limit_counts_but_not_its_file_cache(tmp_path, monkeypatch, limit, used, cache, short):
    (tmp_path / "memory.max").write_text(f"{limit}\n")
    (tmp_path / "memory.current").write_text(f"{used * MIB}\n")
    (tmp_path / "memory.stat").write_text(f"anon 1\ninactive_file {cache * MIB}\nactive_file 0\n")
    join_cgroup(tmp_path, monkeypatch, "0::/a/b\n")
    assert (capacity.spare_mb() < 0) == short


def test_the_limit_of_a_version_1_cgroup_counts(tmp_path, monkeypatch):
    (group := tmp_path / "memory/a").mkdir(parents=True)
    (group / "memory.limit_in_bytes").write_text(f"{100 * MIB}\n")
    (group / "memory.usage_in_bytes").write_text(f"{90 * MIB}\n")
    (group / "memory.stat").write_text(f"total_inactive_file {5 * MIB}\ntotal_active_file 0\n")
    join_cgroup(tmp_path, monkeypatch, "5:cpu:/\n4:memory:/a/b\n0::/\n")
    assert free_memory.free_memory() == (100 * MIB, 15 * MIB)


def test_the_machines_free_memory_counts(monkeypatch):
    monkeypatch.setattr(capacity, "RESERVE_BYTES", 2**60)
    assert capacity.spare_mb() < 0
