"""A large weight file is held as a mapped copy."""

import mmap

import pytest

from anetools.base.files import reading


@pytest.mark.parametrize("has_room", [True, False])
def test_a_snapshot_outlives_changes_to_its_file(has_room, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "_MIN_SNAPSHOT", 1)
    if not has_room:
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    path, data = tmp_path / "weight.bin", bytes(range(256)) * 100
    path.write_bytes(data)
    held = reading.snapshot(path)
    assert isinstance(getattr(held.base, "obj", held.base), mmap.mmap) == has_room
    path.write_bytes(b"")
    reading.release_snapshots()
    assert held.tobytes() == data
