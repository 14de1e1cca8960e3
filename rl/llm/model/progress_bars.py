"""The progress bars of transformers."""

import contextlib
from collections.abc import Iterator

from transformers.utils import logging as their_logging


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Without the progress bars that each load and save would draw."""
    was_on = their_logging.is_progress_bar_enabled()
    their_logging.disable_progress_bar()
    try:
        yield
    finally:
        if was_on:
            their_logging.enable_progress_bar()
