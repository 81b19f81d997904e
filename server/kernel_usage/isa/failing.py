"""A fault in one of our models leaves its own figure unknown, and takes nothing else with it."""

from __future__ import annotations

import logging
from contextlib import contextmanager
from typing import Callable, Iterator

from kernel_usage.model.code import OUR_FAULT

log = logging.getLogger(__name__)

_LONGEST_QUOTE = 80


@contextmanager
def failing_alone(note_reason: Callable[[str], object]) -> Iterator[None]:
    """On an error, `note_reason` gets words that can follow "because", and the caller goes on."""
    try:
        yield
    except Exception as error:
        log.debug("a model failed", exc_info=True)
        note_reason(f"{OUR_FAULT} ({type(error).__name__}: {str(error)[:_LONGEST_QUOTE]})")
