"""Text from a model file, made unable to steer a terminal or to pass for other output."""


def one_line(text: str) -> str:
    """Control characters, line breaks and changes of direction are written as Python's escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def printable(text: str) -> str:
    """As `one_line`, for text that has lines of its own."""
    return "\n".join(map(one_line, text.split("\n")))
