"""Seeded random input, as a terminal sends it: packets of raw bytes, and new sizes between them."""

from textual.geometry import Size

ENTER = b"\r"
# In Kitty's spelling. A bare escape byte and the key after it would be read as one key with Alt.
ESCAPE = b"\x1b[27u"
# The palette can be open above a prompt.
CLOSE_ALL = ESCAPE * 2
CTRL_C = b"\x03"

# What opens each page, enlarged panel and prompt, and the palette. The last two are a request's details and a replay.
OPENERS = [bytes([key]) for key in b"fverho?1234567m/:"] + [b"r\r", b"h\r"]
# No key here quits, but the palette offers a command that does.
_KEYS = [bytes([key]) for key in b"zsScxnNpyYwtdj,.<>+- a\t\x7f\x10\x01\x15\x17"] + ["é".encode(), "漢".encode()]
# Arrows, home, end, shift+tab, the page keys, delete, shift+arrows, and the terminal gaining or losing the focus.
_SEQUENCES = [b"\x1b[" + end for end in b"A B C D H F Z 5~ 6~ 3~ 1;2C 1;2D I O".split()]
_PASTES = ["", "theme", "two\nlines", "[/b]\x1b[2J\x07", "漢字 " * 40, "x" * 600]
_SIZES = [(1, 1), (2, 2), (1, 40), (120, 1), (10, 3), (20, 5), (40, 10), (80, 24), (80, 24), (100, 30), (140, 44)]
# Bytes that are no UTF-8, a click as old terminals send it, a key beyond Unicode, and sequences that mean nothing.
_GARBLED = [b"\xe9", b"\xff\xfe", b"\x1b[M \xc8\xc8", b"\x1b[9999999u", b"\x1b[<0;0;0M", b"\x1b[<1;2M", b"\x00"]

_DRAG = 32
_MOVE = 35
WHEEL_UP = 64
WHEEL_DOWN = 65


def mouse(button, x, y, end="M"):
    return f"\x1b[<{button};{x + 1};{y + 1}{end}".encode()


def click(x, y):
    return mouse(0, x, y) + mouse(0, x, y, "m")


def paste(text):
    return f"\x1b[200~{text}\x1b[201~".encode()


def _place(rng, size):
    """A cell, often at an edge, where the footer, prompts and scrollbars are. It may be just off the screen."""
    last_row = size.height - 1
    y = rng.choice([rng.randrange(size.height + 1)] * 3 + [1, last_row, last_row])
    # The footer ends with the key that quits.
    width = size.width - len(" q quit ") if y == last_row else size.width
    x = rng.choice([rng.randrange(width + 1)] * 3 + [0, width - 2])
    return x, y


def _drag(rng, size):
    end = _place(rng, size)
    # Other input may come while the button is still down.
    release = rng.choice([mouse(0, *end, "m"), b""])
    return mouse(0, *_place(rng, size)) + mouse(_DRAG, *end) + release


def _gesture(rng, size):
    kinds = [
        (3, lambda: rng.choice(OPENERS)),
        (2, lambda: rng.choice([b":", b"m", b"/"])),
        (4, lambda: rng.choice([ENTER, ESCAPE])),
        (4, lambda: rng.choice(_KEYS) * rng.choice([1, 1, 3])),
        (3, lambda: rng.choice(_SEQUENCES) * rng.choice([1, 1, 3])),
        (6, lambda: click(*_place(rng, size)) * rng.choice([1, 2, 3])),
        (2, lambda: mouse(rng.choice([WHEEL_UP, WHEEL_DOWN]), *_place(rng, size)) * rng.choice([1, 5])),
        (1, lambda: mouse(_MOVE, *_place(rng, size))),
        (2, lambda: _drag(rng, size)),
        (1, lambda: paste(rng.choice(_PASTES))),
        (1, lambda: rng.choice(_GARBLED)),
        (2, lambda: Size(*rng.choice(_SIZES))),
    ]
    weights, makers = zip(*kinds, strict=True)
    return rng.choices(makers, weights)[0]()


def burst(rng, size, opener, gestures):
    """Returns what to send with no wait: `opener`, and then random gestures. A `Size` among them is a resize.

    It first closes any prompt or palette, so that the opener takes effect.
    """
    parts = [CLOSE_ALL + opener]
    for _ in range(gestures):
        gesture = _gesture(rng, size)
        if isinstance(gesture, bytes) and isinstance(parts[-1], bytes):
            parts[-1] += gesture
        else:
            parts.append(gesture)
    return parts
