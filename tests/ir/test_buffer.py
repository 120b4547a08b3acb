import tempfile

from circle_rewrite.ir import Buffer

WEIGHTS = bytes(range(256)) * (1 << 15)


def test_large_weights_move_out_of_memory():
    buffer = Buffer(WEIGHTS)
    assert buffer.spill()
    assert bytes(buffer) == WEIGHTS


def test_they_stay_in_memory_if_the_temporary_folder_is_unusable(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    buffer = Buffer(WEIGHTS)
    assert not buffer.spill()
    assert bytes(buffer) == WEIGHTS
