"""Exception classes with their exit codes, and helpers that format error messages."""

import difflib
import re
from collections.abc import Iterable
from importlib.util import find_spec
from itertools import islice

# After the colon, a port or a `${NAME}` placeholder is not a password.
_PASSWORD_IN_URL = re.compile(
    r"(\w\w:/+[^:/\[\s]*:)(?!(?:\d+|\$\{\w+\})(?:,[^@/\s]*)?/|(?:\$\{\w+\})+@)\S+(?=@)"
)
_PASSWORD_PARAMETER = re.compile(r"([?&]\w*password=)(?!\$\{\w+\})[^&\s]+", re.IGNORECASE)


class AnnctlError(Exception):
    """An error with a message for the user.

    Attributes:
        problem: What went wrong. Passwords in URLs are redacted.
        hint: How to correct it, or an empty string. Passwords in URLs are redacted.
        exit_code: The exit code of the command that fails with this error.
    """

    exit_code = 3

    def __init__(self, problem: str, hint: str = "") -> None:
        problem, hint = redact_passwords(problem), redact_passwords(hint)
        super().__init__(f"{problem}\n  {hint}" if hint else problem)
        self.problem = problem
        self.hint = hint


class UserError(AnnctlError, ValueError):
    """An invalid command line, config or data file."""

    exit_code = 2


def format_quoted_list(names: Iterable[object], max_count: int = 12) -> str:
    """Returns up to `max_count` quoted names, separated by commas."""
    quoted_names = [quote_value(name) for name in islice(names, max_count + 1)]
    return ", ".join(quoted_names[:max_count]) + (", ..." if len(quoted_names) > max_count else "")


def quote_value(value: object) -> str:
    """Returns `value` in quotes, with passwords redacted and truncated to 60 characters."""
    text = redact_passwords(str(value))
    return repr(text if len(text) <= 60 else text[:57] + "...")


def suggest_closest_option(name: str, options: Iterable[str]) -> str:
    """Returns a hint with the option closest to `name`, or with all options if none is close."""
    options_by_lowercase = {option.lower(): option for option in options}
    matches = difflib.get_close_matches(name.lower(), options_by_lowercase, n=1, cutoff=0.5)
    if matches:
        return f"Did you mean {quote_value(options_by_lowercase[matches[0]])}?"
    return f"Choose from {format_quoted_list(options_by_lowercase.values(), 20)}."


def require_extra(extra: str, *modules: str) -> None:
    """Raises a `UserError` with the install command if one of the extra's `modules` is missing."""
    for module in modules:
        if find_spec(module) is None:
            raise UserError(
                f"This requires the '{extra}' extra, and {module} is not installed.",
                f'In annctl\'s source directory, run: pip install ".[{extra}]"',
            )


def redact_passwords(text: str) -> str:
    """Replaces the passwords in any URLs in `text` with `***`.

    A database URL can be passed to the wrong option, so any message may quote one.
    """
    text = _PASSWORD_PARAMETER.sub(r"\1***", text)
    return _PASSWORD_IN_URL.sub(r"\1***", text) if "@" in text else text
