import pytest

from mercer._runtime import memory


@pytest.mark.parametrize("name", ["memory.max", "memory/memory.limit_in_bytes"])
def test_a_containers_limit_counts_if_it_is_lower(name, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    measure = memory.physical_memory.__wrapped__
    machine = measure()
    (tmp_path / "memory").mkdir()
    for text, expected in ("5000000\n", 5e6), ("max\n", machine), (f"{2**63 - 4096}\n", machine):
        (tmp_path / name).write_text(text)
        assert measure() == expected


@pytest.mark.parametrize(
    ("line", "limited"),
    [("0::/a/b/c", "a/b/memory.max"), ("4:cpu,memory:/a/b", "memory/a/memory.limit_in_bytes")],
)
def test_the_limit_of_an_enclosing_group_counts(line, limited, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "_MEMBERSHIPS", tmp_path / "own")
    (tmp_path / "own").write_text(line + "\n")
    (tmp_path / limited).parent.mkdir(parents=True)
    (tmp_path / limited).write_text("5000000\n")
    assert memory.physical_memory.__wrapped__() == 5e6
