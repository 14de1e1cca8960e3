"""The one way in which the bytes of a user's file become text."""

import io
import json
from typing import Any


def as_text(stream: Any, newline: str | None = None) -> io.TextIOWrapper:
    """A binary stream as UTF-8, UTF-16 or UTF-32 text, with or without a byte-order mark.

    The first bytes tell these apart. Reading any other encoding raises `UnicodeError`, as it could only be guessed.
    """
    buffered = io.BufferedReader(stream)
    return io.TextIOWrapper(buffered, json.detect_encoding(buffered.peek(4)), newline=newline)
