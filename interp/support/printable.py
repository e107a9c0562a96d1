"""Escaping of text from a model file, so that it cannot control a terminal or fake output."""

_CONTROLS = *range(0x20), *range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A)
"""Control characters, and those that change the direction of what follows."""
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in _CONTROLS if chr(code) not in "\t\n"}


def one_line(text: str) -> str:
    """Write control characters, line breaks and changes of direction as Python's escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def printable(text: str) -> str:
    return "\n".join(map(one_line, text.split("\n")))


def without_controls(text: str) -> str:
    """Escape only what drives a terminal. Prose needs its tabs, joiners and special spaces."""
    return text.translate(_ESCAPES)
