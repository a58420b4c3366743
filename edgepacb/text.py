"""Text in and out: decoding the files that people save, and making text safe to show."""


def printable(text: str) -> str:
    """With control characters escaped, so that it cannot forge a log line or drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
