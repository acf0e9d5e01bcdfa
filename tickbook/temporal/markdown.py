"""Text for the Temporal UI, which renders it as Markdown."""

import re

from tickbook.core.terms import Terms

_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")


def heading(terms: Terms) -> str:
    name, timing = f"**{as_text(terms.name)}**", terms.timing
    if timing is None:
        return f"{name} is a direct run."
    return f"{name} runs `{timing.cron or f'every {timing.interval}'}` in {timing.timezone}."


def as_text(text: str) -> str:
    """Escapes a name or a reason, so that nothing in it becomes a link or other markup."""
    return _PUNCTUATION.sub(r"\\\g<0>", text)
