"""How people ask for each action. {0} is the target and {1} the other object; semicolons part the entries."""

from typing import NamedTuple


def listed(entries: str) -> list[str]:
    return [" ".join(entry.split()) for entry in entries.split(";") if entry]


class Wordings(NamedTuple):
    always: str
    # Only for a target that lies on the table, or only for one that starts in the hand.
    fetching: str = ""
    holding: str = ""
    # Where the noun tells the action, as in "open the jar" and "open the drawer", and the nouns that do.
    literal: str = ""
    nouns: str = ""

    def fitting(self, held: bool) -> list[str]:
        return [*listed(self.always), *listed(self.literal), *listed(self.holding if held else self.fetching)]


PICK_UP = Wordings(
    """pick up {0}; pick {0} up; lift {0}; grab {0}; take {0} from the table; take {0}; lift up {0}; get {0};
    lift {0} off the table; raise {0}; hold up {0}; grasp {0} and lift it; fetch {0}; reach for {0} and pick it up"""
)
PUT_DOWN = Wordings(
    """put down {0} next to {1}; put {0} down by {1}; set {0} down beside {1}; lay {0} down near {1};
    place {0} down next to {1}; put it down next to {1}; set it down by {1}; set down {0} close to {1};
    put down {0}; put {0} down; set {0} down; put it down; lay down {0}; set down {0}"""
)
MOVE_NEXT_TO = Wordings(
    """move {0} next to {1}; bring {0} over to {1}; take {0} and place it beside {1}; put {0} next to {1};
    place {0} beside {1}; move {0} close to {1}; pick up {0} and put it by {1}; carry {0} over to {1};
    set {0} near {1}; move {0} beside {1}; grab {0} and set it next to {1}; shift {0} next to {1}"""
)
PUSH = Wordings(
    """push {0}; push {0} away; slide {0} away; nudge {0} back; push {0} back; shove {0} away; give {0} a push;
    slide {0} forward; push {0} forward; nudge {0}; push away {0}; push {0} away from you"""
)
PRESS = Wordings(
    """press {0}; hit {0}; tap {0}; press down on {0}; click {0}; poke {0}; press on {0}; give {0} a press;
    tap on {0}; push down on {0}; press {0} down""",
    literal="push {0}",
    nouns="button; switch; key; doorbell; power button; start button",
)
POUR = Wordings(
    """pour {0} into {1}; pour from {0} into {1}; fill {1} from {0}; empty {0} into {1}; tip {0} into {1};
    pour some water from {0} into {1}; pour {0} out into {1}; fill up {1} from {0}; pour {0} in {1}""",
    "take {0} and pour it into {1}; pick up {0} and empty it into {1}; grab {0} and pour some into {1}",
    "pour it into {1}; pour some into {1}; empty it into {1}; tip it into {1}",
)
STIR = Wordings(
    """stir {0}; stir {0} with the spoon; mix what is in {0}; give {0} a stir; stir what is in {0}; mix {0};
    stir the soup in {0}; whisk {0}; give {0} a good mix; stir up {0}; stir the contents of {0}"""
)
SHAKE = Wordings(
    """shake {0}; give {0} a shake; shake up {0}; shake {0} well; rattle {0}; give {0} a good shake;
    shake {0} up and down; jiggle {0}""",
    "pick up {0} and shake it; grab {0} and give it a shake; take {0} and shake it",
    "shake it; give it a shake; shake {0} in your hand",
)
TWIST = Wordings(
    """twist {0}; turn {0}; rotate {0}; give {0} a turn; give {0} a twist; adjust {0}; spin {0}; turn {0} a bit;
    turn {0} clockwise; twist {0} clockwise; rotate {0} clockwise; turn {0} anticlockwise;
    rotate {0} counterclockwise; twist {0} counter-clockwise"""
)
HAND_OVER = Wordings(
    """hand {0} over to the other hand; pass {0} from one hand to the other; take {0} and switch hands;
    pass {0} to your other hand; move {0} to the other hand; transfer {0} to your other hand; hand over {0};
    pick up {0} and change hands; switch {0} to the other hand; grab {0} and pass it to the other hand"""
)
UNSCREW = Wordings(
    """unscrew the lid of {0}; take the lid off {0}; unscrew {0}; twist the lid off {0}; unscrew the cap of {0};
    twist {0} open; remove the lid from {0}; screw the top off {0}; take the cap off {0}; uncap {0}""",
    literal="open {0}; open up {0}",
    nouns="jar; bottle; flask; thermos; jam jar; water bottle; pill bottle",
)
_HINGED = "chest; case; box; laptop; suitcase; toolbox; lunch box; bin; lid; briefcase"
OPEN_LID = Wordings(
    """open the lid of {0}; lift the lid of {0}; raise the lid of {0}; flip {0} open; flip open {0};
    lift up the lid of {0}; swing the lid of {0} open; flip up the lid of {0}; open the cover of {0}""",
    literal="open {0}; open up {0}; open {0} up",
    nouns=_HINGED,
)
CLOSE_LID = Wordings(
    """close the lid of {0}; shut the lid of {0}; lower the lid of {0}; flip {0} shut; fold {0} shut;
    swing the lid of {0} shut; pull down the lid of {0}; close the cover of {0}""",
    literal="close {0}; shut {0}; close up {0}",
    nouns=_HINGED,
)
_SLIDING = "drawer; top drawer; desk drawer; kitchen drawer; cutlery drawer"
OPEN_DRAWER = Wordings(
    """pull {0} open; pull out {0}; slide {0} open; pull open {0}; slide out {0}; pull {0} out; draw out {0};
    pull {0}; slide open {0}; pull {0} toward you""",
    literal="open {0}; open up {0}; open {0} up",
    nouns=_SLIDING,
)
CLOSE_DRAWER = Wordings(
    """push {0} shut; slide {0} shut; push {0} closed; slide {0} closed; push {0} in; push {0} back in;
    slide {0} back in; push in {0}""",
    literal="close {0}; shut {0}; close up {0}",
    nouns=_SLIDING,
)
WIPE = Wordings(
    """wipe {1} with {0}; clean {1} with {0}; scrub {1} with {0}; use {0} to wipe {1}; wipe down {1} with {0};
    rub {1} with {0}; wipe {1} using {0}; wash {1} with {0}""",
    "take {0} and wipe {1}; pick up {0} and clean {1}; grab {0} and scrub {1}",
    """wipe {1}; clean {1}; scrub {1}; wipe down {1}; give {1} a wipe; wipe {1} clean; wipe off {1}; polish {1};
    wash {1}; rub {1}""",
)
CUT = Wordings(
    """cut {1} with {0}; slice {1} with {0}; use {0} to cut {1}; cut {1} in half with {0}; chop {1} with {0};
    cut through {1} with {0}; slice {1} using {0}; cut a slice of {1} with {0}""",
    "take {0} and cut {1}; pick up {0} and slice {1}; grab {0} and cut {1} in half",
    """cut {1}; slice {1}; cut {1} in half; chop {1}; cut through {1}; cut a slice of {1}; cut up {1}; carve {1};
    saw through {1}; slice up {1}""",
)
PLACE_IN = Wordings(
    """put {0} in {1}; place {0} in {1}; put {0} into {1}; drop {0} into {1}; place {0} inside {1}; set {0} in {1};
    move {0} into {1}; put {0} away in {1}; add {0} to {1}""",
    "pick up {0} and put it in {1}; take {0} and place it in {1}; grab {0} and drop it into {1}",
    "put it in {1}; drop it into {1}; place it inside {1}",
)

EVERYDAY_THINGS = """apple; banana; orange; lemon; tomato; potato; onion; carrot; pepper; egg; pear; peach; avocado;
    sandwich; cheese; sausage; biscuit; chocolate bar; cereal box; milk carton; juice; ketchup; mustard bottle;
    salt shaker; oil; tea bag; kettle; teapot; jug; pitcher; pot; pan; frying pan; saucepan; wok; colander; ladle;
    spatula; spoon; fork; whisk; tongs; peeler; grater; rolling pin; chopsticks; saucer; wine glass; coaster; napkin;
    towel; cloth; rag; tissue; soap; shampoo; toothbrush; toothpaste; comb; brush; razor; lotion; spray; detergent;
    book; notebook; magazine; envelope; folder; paper; card; pencil; eraser; ruler; stapler; scissors; tape; glue;
    calculator; keyboard; mouse; remote; tablet; charger; cable; battery; headphones; camera; speaker; controller;
    watch; glasses; wallet; keys; coin; purse; bag; hat; glove; sock; shoe; shirt; umbrella; candle; lighter; torch;
    vase; plant; flower; picture frame; clock; lamp; cushion; toy; doll; teddy bear; toy car; dice; puzzle piece;
    tennis ball; hammer; screwdriver; wrench; pliers; drill; screw; bolt; clamp; paintbrush; bucket; sink; shelf;
    stove; blender; toaster; scale; dough; rice; pasta; salad; meat; fish; mushroom; coffee; tea; yoghurt; butter;
    object; thing; item; tool; packet; tube; roll; stone; bottle; cup; mug; box; bowl; plate; can; jar; knife"""
