"""Reads an English instruction for the thing, its destination and the hand.

It goes by the small closed classes of words and by kinds of verb, and knows no objects: whatever stands between
those words is a name for the detector.
"""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from handcast.grounding.colours import COLOURS

_LONGEST = 1000
_DETERMINER = "the|an?|this|that|these|those|my|your|his|her|its|our|their|some|another|each|any"
_INTO, _ONTO = "into|inside|in", "on top of|onto|upon|on|to|towards?|over|above|under|underneath"
_BESIDE = (
    "next to|close to|over to|in front of|(?:to|on) the (?:left|right) of|beside|near|by|behind|against|below|beneath"
)
_FROM, _WITH = "out of|off of|off|from", "with|using"
_PARTICLE = "up|down|away|back|out|aside|apart|around|across|along|through|at|for|forwards?|backwards?|together|there"
_PREPOSITION = "|".join((_BESIDE, _ONTO, _INTO, _FROM, _WITH, _PARTICLE))
_ADJECTIVE = "|".join((*COLOURS, "small|big|large|little|tall|short|long|round|dark|light"))
_PLACES = {
    "left": "left(?:most|-most|-hand)?",
    "right": "right(?:most|-most|-hand)?",
    "middle": "middle|cent(?:re|er|ral)",
    "near": "nearest|nearer|closest|closer|front",
    "far": "far|f[au]rther|f[au]rthest|rear",
}
_NO_NAME = (
    "it|them|me|you|him|one|hands?|(?:one|other) hand|(?:left|right)(?: hand)?(?: side)?|middle|cent(?:re|er)|half|bit|"
    "air|"
)
_UNSAID = (
    r"\b(?:please|now|again|what(?:ever)?(?: is|'s)|(?:that|which) (?:is|are)|(?:slow|gent|careful|quick|firm)ly)\b"
)
# These tell how or with what result, unless a noun follows: "pull the drawer open", but "the open drawer".
_MANNER = (
    r"(?<![\w'-])(?:open|shut|closed|clean|dry|well|(?:anti|counter)?[- ]?clockwise)"
    rf"(?=$| (?:{_DETERMINER}|{_PREPOSITION})\b)"
)
_LEAD = (
    r"(?:(?:(?:the|a) )?(?:person|user|wearer|man|woman)|i'll|i'm|i|you|he|she|we|they|can|could|would|will|am|is|are|"
    r"want|like|going|try|go|start|continue|to|first|next|finally|just|let's|use) "
)
_HAND = re.compile(
    rf"\b(?:(with|using|in|by) )?(?:(?:{_DETERMINER}) )?(?:(left|right)[ -]hand\b(?! side| \w+$)|"
    r"(?:both|two) (?:\w+ )?hands)"
)
_CHANGING_HANDS = re.compile(
    rf"\b(?:(?:to|into) (?:(?:{_DETERMINER}) )?other hand|one hand to|(?:switch|swap|chang)\w* hands)\b"
)
_IN_HAND = re.compile(rf"\bin (?:(?:{_DETERMINER}) )?(?:\w+ )?hand\b|\b(?:that )?(?:i am|i'm|you are|you're) holding")

# The starts of verbs, so that "takes" and "taking" count.
_TAKING = "pick|grab|tak|took|lift|grasp|get|fetch|reach|collect|touch|rais"
_PLACING = "put|plac|set|lay|drop"
_POURING = "pour|empt|tip"
_MOVING = (
    f"{_PLACING}|{_POURING}|mov|bring|carr|add|insert|slid|push|pull|drag|stack|hang|return|throw|toss|transfer|shift"
)
_WORKING = "cut|slic|chop|carv|wip|clean|scrub|rub|wash|polish|stir"
# Verbs whose motion depends on their thing, and things that decide the motion of any verb.
_VAGUE, _TELLING = "open|clos|shut", "(?:lid|cap|top|cover|drawer|door|button|switch|key|doorbell)s?"


@dataclass(frozen=True)
class Name:
    """A thing as a sentence has it."""

    words: str
    # Which of several it is: a key of `_PLACES`.
    place: str = ""
    # What it is on or beside; or, if `is_part`, what it belongs to, and which stands in for it.
    anchor: "Name | None" = None
    is_part: bool = False


@dataclass(frozen=True)
class Instruction:
    thing: Name | None = None
    # What the thing is worked on with. The hand takes this first.
    tool: Name | None = None
    destination: Name | None = None
    # Whether the thing is to end up beside the destination, and not in it or on it.
    beside: bool = False
    hand: str | None = None
    # True if the words say that the hand holds something, False if it is about to take hold, and else None.
    holding: bool | None = None

    @property
    def names_anything(self) -> bool:
        return bool(self.thing or self.destination)


class _Group(NamedTuple):
    preposition: str
    words: str
    has_determiner: bool


@lru_cache(256)
def read_instruction(text: str) -> Instruction:
    """The first clause that names a thing counts. A later one may say where "it" goes."""
    text = re.sub(_UNSAID, " ", text[:_LONGEST].lower().replace("’", "'"))
    text = re.sub(rf"\b({_ADJECTIVE})(?:,| and)\s+(?=(?:{_ADJECTIVE})\b)", r"\1 ", text)
    clauses = [" ".join(re.findall(r"\w[\w'-]*", part)) for part in re.split(r"[.,;:!?]|\b(?:and|then|while)\b", text)]
    sides = {match[2] or "both" for clause in clauses for match in _HAND.finditer(clause)}
    sides |= {"both"} if _CHANGING_HANDS.search(text) else set()
    first, *later = [read for read in map(_read_clause, clauses) if read.names_anything] or [Instruction()]
    if first.thing and not first.destination and later and later[0].thing in (None, first.thing):
        first = replace(first, destination=later[0].destination, beside=later[0].beside)
    elif first.holding is False and later and _is_work(later[0], clauses):
        first = replace(first, thing=later[0].thing, tool=first.thing)
    return replace(first, hand=None if not sides else sides.pop() if len(sides) == 1 else "both")


@lru_cache(50_000)
def without_names(text: str) -> str:
    """What a sentence says to do, with "thing" for each name that does not bear on that.

    So "pick up the red mug" and "pick up the knife" are one sentence, but "open the jar" and "open the drawer" are not.
    """
    read, text = read_instruction(text), text.lower()
    names = [name for name in (read.thing, read.tool, read.destination) if name]
    kept = read.thing if read.thing and _bears_on_motion(read.thing, text, read.holding is False) else None
    for name in sorted(names + [name.anchor for name in names if name.anchor], key=lambda name: -len(name.words)):
        pattern = rf"(?<![\w'-]){re.escape(name.words)}(?![\w'-])"
        text = re.sub(pattern, name.words.split()[-1] if name is kept else "thing", text)
    return text


def _bears_on_motion(name: Name, text: str, is_taken: bool) -> bool:
    is_telling = re.search(rf"\b{_TELLING}$", name.words) and (name.anchor or not is_taken)
    return bool(is_telling or re.search(rf"\b(?:{_VAGUE})\w* (?:up )?(?:{_DETERMINER}) ", text))


def _is_work(read: Instruction, clauses: list[str]) -> bool:
    """Whether this was read from a clause such as "cut the loaf", which leaves its tool to an earlier one."""
    clause = next(clause for clause in clauses if _read_clause(clause) == read)
    return read.tool is None and bool(re.match(f"(?:{_LEAD})*(?:{_WORKING})", clause))


def _read_clause(clause: str) -> Instruction:
    in_hand = bool(_IN_HAND.search(clause))
    clause = " ".join(_IN_HAND.sub(" ", _HAND.sub(" ", clause)).split())
    # "use the knife to cut the onion" is "cut the onion with the knife".
    clause = re.sub(f"^(?:{_LEAD})*", "", re.sub(r"^us(?:e|es|ing) (.+?) to (.+)", r"\2 with \1", clause))
    verb, _, rest = ("", "", clause) if re.match(rf"(?:{_DETERMINER}|{_ADJECTIVE}) ", clause) else clause.partition(" ")
    groups = _groups(" ".join(re.sub(rf"\b((?:{_DETERMINER}) \S+)|{_MANNER}", r"\1", rest).split()))
    if not groups:
        return Instruction()

    def does(verbs: str) -> bool:
        return bool(re.match(verbs, verb))

    def after(prepositions: str) -> _Group | None:
        return next((g for g in groups[1:] if re.fullmatch(prepositions, g.preposition) and _name(g)), None)

    source, tool = after(_FROM), after(_WITH)
    goal = after(f"{_INTO}|onto") or after(f"{_BESIDE}|{_ONTO}") if does(_MOVING) else after("into|onto")
    thing = groups[0]
    if does("fill") and (vessel := source or tool):
        thing, goal, source, tool = vessel, thing._replace(preposition="into"), None, None
    elif does(_POURING) and source:
        thing, source = source, None
    # "Take the plate with the food" and "turn the cup with white dots" say which one.
    if does(f"{_TAKING}|{_PLACING}") or (tool and thing.has_determiner and not tool.has_determiner):
        tool = None

    name = _name(thing)
    if name and not name.anchor:
        anchor = source or (None if does(_MOVING) else after(f"{_BESIDE}|in|inside|on"))
        name = replace(name, anchor=_name(anchor), is_part=bool(source and source.preposition.startswith("off")))
    if name and not name.place:
        sides = (g.words.split()[0] for g in groups[1:2] if re.fullmatch("on|at|in", g.preposition) and not _name(g))
        name = replace(name, place=_place(next(sides, "")))
    put_down = does(_PLACING) and (name is None or "down" in rest.split())
    holding = False if does(_TAKING) else True if in_hand or put_down or name is None else None
    beside = goal is not None and bool(re.fullmatch(_BESIDE, goal.preposition))
    return Instruction(name, _name(tool), _name(goal), beside, None, holding)


def _groups(words: str) -> list[_Group]:
    """A group starts at each preposition, and at each determiner that follows none. Empty ones are left out."""
    pieces = re.split(rf"(?<![\w'-])({_PREPOSITION})(?![\w'-])", words)
    groups = []
    for preposition, piece in zip(["", *pieces[1::2]], pieces[::2], strict=True):
        for part in re.split(rf"(?<!\bof) (?=(?:{_DETERMINER}) )", piece.strip()):
            bare = re.sub(rf"^(?:(?:{_DETERMINER})(?: |$))+", "", part)
            if part and part != "me":
                groups.append(_Group(preposition, bare, bare != part))
                preposition = ""
    return groups


def _name(group: _Group | None) -> Name | None:
    if group is None or re.fullmatch(_NO_NAME, group.words):
        return None
    words, *whole = re.split(rf" of (?:{_DETERMINER}) ", group.words, maxsplit=1)
    if whole:
        anchor = _name(group._replace(words=whole[0]))
        return anchor if re.fullmatch(_NO_NAME, words) else Name(words, anchor=anchor, is_part=anchor is not None)
    first, _, rest = words.partition(" ")
    return Name(rest, _place(first)) if rest and _place(first) else Name(words)


def _place(word: str) -> str:
    return next((place for place, pattern in _PLACES.items() if re.fullmatch(pattern, word)), "")
