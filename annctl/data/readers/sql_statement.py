"""SQL statements: where one ends, and the error for one that a database rejects."""

import re

from annctl.config.sources import QuerySource
from annctl.errors import UserError

_TOKEN_REGEX = re.compile(
    r"""
    (?P<ignored>[\s;]+|--[^\n\r]*)
    | (?P<comment>/\*)
    | [eE]'(?:[^'\\]|\\.|'')*+'
    | '[^']*'
    | "[^"]*"
    | (?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag)
    | \w[\w$]*
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
_COMMENT_DELIMITER_REGEX = re.compile(r"/\*|\*/")


def strip_terminator(sql: str) -> str:
    """Returns `sql` without its trailing semicolons, comments and whitespace."""
    index = statement_end = 0
    while token := _TOKEN_REGEX.match(sql, index):
        if token["comment"] and (comment_end := _find_comment_end(sql, index)):
            index = comment_end
            continue
        index = token.end()
        if not token["ignored"]:
            statement_end = index
    return sql[:statement_end]


def _find_comment_end(sql: str, start: int) -> int | None:
    """Returns the index after the nestable block comment at `start`; None if it is unterminated."""
    depth = 0
    for delimiter in _COMMENT_DELIMITER_REGEX.finditer(sql, start):
        depth += 1 if delimiter[0] == "/*" else -1
        if not depth:
            return delimiter.end()
    return None


def make_query_error(query: QuerySource, reason: str) -> UserError:
    """Builds the error for a query that the database rejected with the message `reason`."""
    hint = "It must be one statement that only reads, such as a SELECT."
    return UserError(f"{query}: the query failed: {reason.rstrip('.')}.", hint)
