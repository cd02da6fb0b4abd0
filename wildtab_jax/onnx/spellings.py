"""The cells that have a label's key: as a regular expression in RE2's syntax, or as a list.

ONNX can match text but hardly edit it, so this is `label_key` in reverse.
"""

import functools
import itertools
import re
import unicodedata
from collections import defaultdict

from wildtab_jax.data.reading.names import label_key

_WHITE = r"\s\pZ\x0b\x1c-\x1f\x85"
_INVISIBLE = r"\x00-\x08\x0e-\x1b\x7f\x{200b}\x{feff}"
MARGIN = f"[{_WHITE}{_INVISIBLE}]*"
_SPACE = f"[{_WHITE}]+"
_LONGEST_FORM, _MOST_WORDS = 4, 4


def exact_pattern(key: str) -> str:
    """Under `data.spellings=keep`, where only spacing may differ."""
    return _SPACE.join(map(_escaped, key.split(" ")))


def merged_pattern(key: str) -> str:
    """It is to be matched without regard to case, and between two of `MARGIN`."""
    pattern, rest = "", key
    while rest:
        length = next(n for n in range(_LONGEST_FORM, 0, -1) if n == 1 or rest[:n] in _forms())
        pattern, rest = pattern + _piece(rest[:length]), rest[length:]
    if key.isdecimal():
        pattern = f"0*{pattern}(?:[.,](?:00?|0000+))?"
    elif "." in key and label_key(key.replace(".", ",")) == key:
        pattern = key.replace(".", "[.,]")
    # Only one final stop is dropped, so a key that ends in one had two.
    return pattern + (r"\." if key.endswith(".") else r"\.?")


def usual_forms(key: str) -> list[str]:
    """The likeliest cells with this key, once their ASCII letters are in lower case."""
    forms = {key, key.replace("ss", "ß")}
    if not key.isascii():
        # Through upper case, a word gets its final sigma back.
        words = re.split(r"\b", (upper := key.upper()).lower(), maxsplit=2 * _MOST_WORDS)
        cases = itertools.product(*({word, word.capitalize()} for word in words))
        forms |= {each.encode().lower().decode() for each in (upper, *map("".join, cases))}
    return sorted(forms if key.isdigit() else forms | {f"{each}." for each in forms})


@functools.cache
def _piece(text: str) -> str:
    if text == " ":
        return _SPACE
    forms = _escaped(_forms().get(text, ""))
    if len(text) > 1:
        return f"(?:{''.join(map(_piece, text))}|[{forms}])"
    whole = f"[{_escaped(text)}{forms}]" if forms else _escaped(text)
    parts = unicodedata.normalize("NFD", text)  # a letter, and then its accents
    return whole if parts == text else f"(?:{whole}|{''.join(map(_piece, parts))})"


@functools.cache
def _forms() -> dict[str, str]:
    """The characters that stand for some text other than by case, as ß does for ss and ² for 2."""
    forms: dict[str, str] = defaultdict(str)
    for character in map(chr, [*range(0x80, 0xD800), *range(0xF900, 0x10000)]):
        text = unicodedata.normalize("NFKC", character).casefold()
        # Circled and raised letters, and units in one square, would make every pattern long.
        is_ornament = text.isascii() and text.isalpha() and not _is_everyday(character)
        if text != character.lower()[0] and " " not in text and not is_ornament:
            forms[text] += character
    return dict(forms)


def _is_everyday(character: str) -> bool:
    """Whether it is Latin, a ligature, a Roman numeral, of full width, or one of №, ™ and ẞ."""
    code = ord(character)
    return code < 0x250 or code >= 0xFB00 or 0x2160 <= code < 0x2180 or character in "№™ẞ"


def _escaped(text: str) -> str:
    return re.sub(r"[^\w\x80-\U0010ffff]", lambda found: rf"\x{ord(found[0]):02x}", text)
