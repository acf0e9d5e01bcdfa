"""The manual's pages, for tests that run what they print."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def examples(page, language, section=None):
    """The page's code blocks in that language; with `section`, only those after that heading."""
    text = (ROOT / page).read_text()
    if section:
        _, text = text.split(f"\n## {section}\n")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
