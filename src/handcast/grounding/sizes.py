"""How large everyday things are, which tells how far away one is. The figures are model-labelled."""

import re

# The longest side in centimetres, by the spread of its logarithm among things of that name and views of them.
_SIZES = {
    0.22: """3 cherry; 4 strawberry; 5 plum; 6 egg, lime; 7 tomato, peach, tennis ball, rubik's cube; 8 apple, lemon,
        orange, onion, rubik cube; 9 card; 10 pear, potato, avocado, sponge, scourer, wallet; 11 mug, cup, mouse, mango;
        12 glass, tumbler, beaker, can; 14 phone, smartphone, mobile, pen, marker, saucer, stapler, calculator;
        15 glasses, controller, peeler; 17 pencil, spoon, fork, toothbrush, toothpaste, remote, remote control;
        18 banana, carrot, scissors, pliers, wine glass, screwdriver; 22 cucumber, courgette, zucchini, book, notebook,
        jug, teapot, grater; 24 plate, kettle, knife, tablet, drill; 28 wine bottle, hammer, spatula, whisk, ladle,
        tongs, toaster, colander, pitcher; 32 laptop, chopping board, cutting board; 42 keyboard, frying pan""",
    0.38: """2 coin, dice; 5 cube, knob, dial, button, eraser; 7 ball, cap, switch, timer, key, keys, watch;
        9 soap, tape, crayon, candle; 11 tin; 14 jar, canister, sandwich, camera; 18 bowl, dish, carton, brush, vase;
        21 bottle, flask, thermos, loaf, bread, cake, tub, headphones; 27 basket, basin, pot, sieve, shoe, platter;
        32 tray, board, saucepan, pan, bucket""",
}
_KNOWN = {
    name: (int(size) / 100, spread)
    for spread, entries in _SIZES.items()
    for size, names in (entry.split(maxsplit=1) for entry in entries.split(";"))
    for name in re.split(r",\s+", names)
}


def usual_size(words: str) -> tuple[float, float] | None:
    """The median in metres and that spread, by the name's last words. A "toy hammer" may be of any size."""
    nouns = words.partition(" of ")[0].split()
    if {"toy", "small", "little", "tiny", "mini", "big", "large"} & {*nouns[:-1]}:
        return None
    return next(filter(None, (_KNOWN.get(" ".join(nouns[-count:])) for count in (2, 1))), None)
