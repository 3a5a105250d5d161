"""Random lines of JSON, and a reading of them by Python's json module that loses nothing."""

import json

NUMBERS = [
    "0",
    "-0",
    "7",
    "-12",
    "1.10",
    "0.000",
    "1e400",
    "-2.5E-7",
    "1E+2",
    "9" * 30,
    "9223372036854775808",
]
PIECES = [
    *"ab :,{}[]é😀",
    *[
        r"\"",
        r"\\",
        r"\/",
        r"\b",
        r"\f",
        r"\n",
        r"\r",
        r"\t",
        r"\u0041",
        r"\u00e9",
        r"\u20AC",
        r"\ud83d\ude00",
        r"\\u0000",
    ],
]
KEYS = ["a", "b", "c", "d", "e", "é", "\\u00e9", "a b", 'q\\":', ""]
DAMAGE = [*'{}[]:,"\\ \t\r\x000-.e+tnu', "\\ud800", "\\udc00", "\\u0000", "\\u12", "null", '":', ""]


class Number(str):
    def __repr__(self):
        return str(self)


class Members(list):
    def __repr__(self):
        return f"Members({list(self)})"


def parsed(text):
    def refuse(word):
        raise ValueError(word)

    hooks = {"parse_int": Number, "parse_float": Number, "parse_constant": refuse}
    return json.loads(text, object_pairs_hook=Members, **hooks)


def random_string(rng):
    return '"' + "".join(rng.choices(PIECES, k=rng.randrange(5))) + '"'


def random_scalar(rng):
    return rng.choice([rng.choice(NUMBERS), random_string(rng), rng.choice(["true", "false", "null"])])


def random_value(rng, depth=2):
    kind = rng.random() if depth else 1
    if kind < 0.2:
        return (
            "[" + ",".join(_spaced(rng, random_value(rng, depth - 1)) for _ in range(rng.randrange(4))) + "]"
        )
    return random_line(rng, depth - 1) if kind < 0.4 else random_scalar(rng)


def random_line(rng, depth=2):
    keys = (_spaced(rng, f'"{key}"') for key in rng.sample(KEYS, rng.randrange(5)))
    return _spaced(
        rng, "{" + ",".join(f"{key}:{_spaced(rng, random_value(rng, depth))}" for key in keys) + "}"
    )


def damaged(rng, line):
    at = rng.randrange(len(line) + 1)
    return line[:at] + rng.choice(DAMAGE) + line[at + rng.randrange(3) :]


def _spaced(rng, text):
    blanks = ["", "", "", "", " ", " \t"]
    return rng.choice(blanks) + text + rng.choice(blanks)
