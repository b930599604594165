import csv

import pytest
from hypothesis import given, strategies

from handcast import HandcastError
from handcast.data.captions import match_captions, read_captions, read_subtitles, subtitles_of

NAMES = ["day1/a.mp4", "day1/café.MOV", "day2/a.mp4"]


def texts(tmp_path, table, encoding="utf-8"):
    (tmp_path / "captions.csv").write_bytes(table.encode(encoding))
    return {
        name: words.text for name, words in match_captions(read_captions(tmp_path / "captions.csv"), NAMES)[0].items()
    }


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


def words(tmp_path, table):
    (tmp_path / "captions.csv").write_text(table, "utf-8")
    return match_captions(read_captions(tmp_path / "captions.csv"), NAMES)[0]["day1/café.MOV"][:2]


@pytest.mark.parametrize(
    "table",
    [
        "video,start,end,text\ncafé,61.5,3602,stir\ncafé,0,1.25,pour\ncafé,,,cook",
        "Text;Video;Start;End\npour;café;0;1,25\nstir;café;61,5;3602\ncook;café",
        'video,start_time,end_time,text\ncafé,,00:01.25,pour\ncafé,1:01.5,"01:00:02,000",stir\ncafé,,,cook',
    ],
)
def test_times_in_seconds_or_by_the_clock_become_spans(tmp_path, table):
    assert words(tmp_path, table) == ("cook", ((0, 1.25, "pour"), (61.5, 3602, "stir")))


def test_a_caption_without_an_end_lasts_until_the_next_and_an_unused_column_is_named(tmp_path, capsys):
    assert words(tmp_path, "video,start,text,Cook\ncafé,2,stir,A\ncafé,1,pour,A")[1] == (
        (1, 2, "pour"),
        (2, 1e999, "stir"),
    )
    assert "not used: Cook" in capsys.readouterr().err


@pytest.mark.parametrize("times", ["2,1", "1,1", "-1,2", "soon,2", "nan,2", "1:00:00 AM,2"])
def test_a_time_that_cannot_be_is_named_with_its_line(tmp_path, times):
    with pytest.raises(HandcastError, match="line 2"):
        words(tmp_path, f"video,start,end,text\ncafé,{times},pour")


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.srt", "1\r\n00:00:00,500 --> 00:00:02,000\r\n<i>pour</i> the\r\ncafé\r\n", "cp1252"),
        ("a.en.SRT", "\n1\n00:00:00,500 --> 00:00:02,000\npour the café\n\n\n", "utf-16"),
        (
            "a.mp4.vtt",
            "WEBVTT\n\nNOTE mine\n\nfirst\n00:00.500 --> 00:02.000 align:start\n<v A>pour the café",
            "utf-8-sig",
        ),
    ],
)
def test_subtitles_beside_a_video(tmp_path, name, text, encoding):
    (tmp_path / name).write_bytes(text.encode(encoding))
    (tmp_path / "a.2.srt").write_text("another clip's")
    assert read_subtitles(subtitles_of(tmp_path / "a.mp4")).spans == ((0.5, 2, "pour the café"),)
    assert subtitles_of(tmp_path / "b.mp4") is None


@pytest.mark.parametrize("text", ["no cues", "1\n00:00:00,500 --> 00:00:02,000\npour\n\n2\n00:00:03 -> 00:00:04\nstir"])
def test_subtitles_are_not_read_in_part(tmp_path, text):
    (tmp_path / "a.srt").write_text(text)
    with pytest.raises(HandcastError, match=r"a\.srt"):
        read_subtitles(tmp_path / "a.srt")
