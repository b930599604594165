import pytest

from handcast import HandcastError
from handcast.data.finding import find_videos
from handcast.files import atomic, atomic_outputs


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyError), atomic(tmp_path / "a") as draft:
        draft.write_text("new")
        raise KeyError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_failed_outputs_leave_no_folder(tmp_path):
    with pytest.raises(KeyError), atomic_outputs(tmp_path / "a" / "b", ["x"]) as draft:
        (draft / "x").write_text("new")
        raise KeyError
    assert not list(tmp_path.iterdir())


def test_outputs_replace_only_when_asked_and_spare_other_files(tmp_path):
    (tmp_path / "x").write_text("old")
    (tmp_path / "mine").write_text("mine")
    with pytest.raises(HandcastError, match="--overwrite"), atomic_outputs(tmp_path, ["x"]):
        pass
    with atomic_outputs(tmp_path, ["x"], overwrite=True) as draft:
        (draft / "x").write_text("new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"x": "new", "mine": "mine"}


def test_finding_files_ignores_letter_case_and_hidden_files(tmp_path):
    for name in ["b.MP4", "._b.mp4", "a/c.mp4", ".trash/d.mp4", "e.txt"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_videos(tmp_path) == [tmp_path / "a/c.mp4", tmp_path / "b.MP4"]
