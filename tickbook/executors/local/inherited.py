"""The part of the service's own environment that a script may see."""

import os
import re

_INHERITED = re.compile(
    r"PATH|LANG|LANGUAGE|LC_\w+"
    r"|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL|AWS)_CA_BUNDLE"
    r"|(?i:(http|https|all|no)_proxy)"
)


def inherited_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
