import csv

import pytest
from hypothesis import given, strategies

from handcast import HandcastError
from handcast.tracking.captions import match_captions, read_captions

NAMES = ["day1/a.mp4", "day1/café.MOV", "day2/a.mp4"]


def texts(tmp_path, table, encoding="utf-8"):
    (tmp_path / "captions.csv").write_bytes(table.encode(encoding))
    return match_captions(read_captions(tmp_path / "captions.csv"), NAMES)[0]


@pytest.mark.parametrize(
    "table",
    [
        'video,text\nday1/café.MOV,"pour, then stir"\n',
        "\ufeffVideo;TEXT\r\n;\r\n\r\nCAFÉ.mov;pour, then stir\r\n;\r\n",
        "sep=;\nMy clips;;\n\nnotes; Text ; video \nok; pour, then stir ;cafe\u0301\n",
        "video\ttext\rC:\\clips\\day1\\café.MOV\tpour, then stir",
        '"video","text",\n./day1/café.MOV, "pour,\nthen stir",\nday2/a.mp4\nother.mp4,wave\n',
    ],
)
def test_tables_as_people_save_them(tmp_path, table):
    assert texts(tmp_path, table) == {"day1/café.MOV": "pour, then stir"}


@given(
    strategies.text(strategies.characters(codec="utf-8", exclude_categories=["Cc"])), strategies.sampled_from(",;\t")
)
def test_any_text_survives_a_csv_writer(tmp_path_factory, text, delimiter):
    path = tmp_path_factory.mktemp("captions") / "captions.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([["video", "text"], ["a.mp4", f"<{text}>"]])
    assert read_captions(path)[0].text == " ".join(f"<{text}>".split())


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("file,caption\ncafé,pour", "no header row"),
        ("video,text\na.mp4,pour", "line 2.*day1/a.mp4 or day2/a.mp4"),
        ("video,text\ncafé,pour, then stir", "line 2.*quotes"),
        ('video,text\ncafé,"pour\nday1/a,stir', "quotes"),
        ("video,text\ncafé,pour\ncafé.MOV,stir", "lines 2 and 3"),
        ("video,text\n,pour", "line 2.*no video"),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, table, message):
    with pytest.raises(HandcastError, match=message):
        texts(tmp_path, table)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
@pytest.mark.parametrize("text", ["è", "añade ½ taza – “größer”, 90°", "l’œuf à 5 €"])
def test_excels_encodings_read_like_utf8(tmp_path, encoding, text):
    assert texts(tmp_path, f"video\ttext\r\ncafé\t{text}\r\n", encoding) == {"day1/café.MOV": text}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("возьми чашку", "cp1251"), ("カップを取る", "cp932"), ("拿起杯子", "gbk"), ("pour", "utf-32")],
)
def test_another_encoding_is_named(tmp_path, text, encoding):
    with pytest.raises(HandcastError, match="CSV UTF-8"):
        texts(tmp_path, f"video,text\nday1/a,{text}", encoding)
