import pytest
from hypothesis import given, strategies

from handcast.grounding.sentence import Name, read_instruction, without_names


@pytest.mark.parametrize(
    ("text", "thing", "destination"),
    [
        ("pick up the mug", "mug", None),
        ("Pick the flurbo up.", "flurbo", None),
        ("Could you please grab the can?", "can", None),
        ("the person picks up a Rubik’s cube", "rubik's cube", None),
        ("the red mug", "red mug", None),
        ("open the blue and white can of soup", "blue white can of soup", None),
        ("give the pink jar a shake", "pink jar", None),
        ("press down on the button", "button", None),
        ("mix what is in the bowl", "bowl", None),
        ("take the hand soap", "hand soap", None),
        ("open the box on the table", "box", None),
        ("take the plate with the food from the table", "plate", None),
        ("pass the can from one hand to the other", "can", None),
        ("move the cup to the left", "cup", None),
        ("put the phone in the box", "phone", "box"),
        ("put the cup on the table into the sink", "cup", "sink"),
        ("Pick up a black stapler from the table and place it in the box lid.", "black stapler", "box lid"),
        ("pour water from the kettle into the cup", "kettle", "cup"),
        ("fill the mug from the bottle", "bottle", "mug"),
        ("put it in the box", None, "box"),
        ("pull the drawer open", "drawer", None),
        ("flip open the laptop", "laptop", None),
        ("close the open drawer", "open drawer", None),
        ("turn the knob counter-clockwise with your left hand", "knob", None),
        ("pull the drawer toward you", "drawer", None),
        ("take the plate and wash it", "plate", None),
        ("wave", None, None),
        ("raise your left hand", None, None),
        ("", None, None),
    ],
)
def test_the_thing_and_its_destination(text, thing, destination):
    read = read_instruction(text)
    assert [name and name.words for name in (read.thing, read.destination)] == [thing, destination]


@pytest.mark.parametrize(
    ("text", "hand", "place"),
    [
        ("pick up the cup with your left hand", "left", ""),
        ("With the right hand, take the cup", "right", ""),
        ("use your left hand to take the cup", "left", ""),
        ("lift the cup using both hands", "both", ""),
        ("hold the cup in the left hand and stir with the right hand", "both", ""),
        ("pick up the left cup", None, "left"),
        ("grab the cup on the right with your left hand", "left", "right"),
        ("take the cup on the left hand side", None, "left"),
        ("take the nearest cup", None, "near"),
        ("push the cup to the left", None, ""),
    ],
)
def test_a_hands_side_is_told_from_a_things(text, hand, place):
    read = read_instruction(text)
    assert (read.thing.words, read.hand, read.thing.place) == ("cup", hand, place)


def test_tools_parts_and_what_is_held():
    for text in ("cut the onion with the knife", "use the knife to cut the onion", "take the knife and cut the onion"):
        assert (read_instruction(text).thing, read_instruction(text).tool) == (Name("onion"), Name("knife"))
    assert read_instruction("turn the cup with white dots").tool is None
    for text in ("unscrew the lid of the jar", "take the lid off the jar"):
        assert read_instruction(text).thing == Name("lid", anchor=Name("jar"), is_part=True)
    assert read_instruction("put the cup next to the plate").beside
    texts = "put down the cup", "shake the cup in my hand", "pick up the cup", "shake the cup"
    assert [read_instruction(text).holding for text in texts] == [True, True, False, None]


WORDS = [
    "the",
    "a",
    "of",
    "in",
    "on",
    "to",
    "with",
    "left",
    "hand",
    "both",
    "and",
    ",",
    ".",
    "it",
    "up",
    "off",
    "use",
    "put",
    "cup",
    "é",
    "杯",
    "-",
    "'",
    "_",
    "1",
]


@given(strategies.text() | strategies.lists(strategies.sampled_from(WORDS)).map(" ".join))
def test_any_text_is_read_and_no_name_is_blank(text):
    read = read_instruction(text)
    assert all(name.words.strip() for name in (read.thing, read.tool, read.destination) if name)


def test_only_the_start_of_a_long_text_is_read():
    assert read_instruction("take the cup. " + "wait. " * 200 + "put it in the box").destination is None
    assert len(read_instruction("take the lid" + " of the lid" * 100_000).thing.words) < 1000


@pytest.mark.parametrize(
    ("text", "verb"),
    [
        ("Pick up the red mug.", "pick up the thing."),
        ("pick up the lid", "pick up the thing"),
        ("put the cup next to the cupboard", "put the thing next to the thing"),
        ("cut the bread with the bread knife", "cut the thing with the thing"),
        ("open the top drawer", "open the drawer"),
        ("push the red button", "push the button"),
        ("take the lid off the jam jar", "take the lid off the thing"),
        ("put it down", "put it down"),
    ],
)
def test_names_that_do_not_bear_on_the_motion_are_dropped(text, verb):
    assert without_names(text) == verb


def test_changing_hands_takes_both():
    for text in ("pass the can to your other hand", "take the can and switch hands"):
        assert read_instruction(text).hand == "both"
    assert read_instruction("hold the can with the other hand").hand is None
