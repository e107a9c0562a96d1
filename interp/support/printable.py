"""Escaping of text from a model file, so that it cannot control a terminal or fake output."""


def one_line(text: str) -> str:
    """Write control characters, line breaks and changes of direction as Python's escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def printable(text: str) -> str:
    return "\n".join(map(one_line, text.split("\n")))
