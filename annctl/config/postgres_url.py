"""PostgreSQL connection URLs, split where libpq splits them."""

import re
from dataclasses import dataclass, replace
from typing import Self
from urllib.parse import quote, unquote

_VARIABLE = r"\$\{\w+\}"
_HOST = rf"(?:\[[^\]@/?]*\]|[^:@/?,\[]*)(?::(?:\d|{_VARIABLE})*)?"
_PARAMETER = rf"(?:[\w%]+=|{_VARIABLE})[^&]*"
# libpq ends the credentials at the first @, unless a / precedes it. Where that rule would take
# part of a password for a host, or a query parameter for credentials, the URL does not match.
_URL = re.compile(
    rf"""
    (?P<scheme>postgres(?:ql)?://|{_VARIABLE}(?:://)?+)
    (?:(?![^@/]*\?\w+=)(?P<user>[^:@/]*)(?::(?P<password>[^@/]*))?@|(?![^@/]*@))
    (?P<location>{_HOST}(?:,{_HOST})*(?:/[^?@]*(?:@[^?/:]*)?)?)
    (?:\?(?P<query>(?:{_PARAMETER}(?:&|\Z))*))?
    """,
    re.VERBOSE,
)
_SECRET_KEY = re.compile(r"\w*(password|_secret|_key)", re.IGNORECASE)
_ONLY_VARIABLES = re.compile(f"(?:{_VARIABLE})+")
_SYNTAX_ERROR = (
    "expected postgresql://USER:PASSWORD@HOST:PORT/NAME?KEY=VALUE. In a user name or password, "
    "percent-encode @ as %40, / as %2F, ? as %3F and & as %26, or write ${NAME} and set NAME "
    "in the environment"
)


@dataclass(frozen=True, repr=False)
class PostgresUrl:
    """The components of a URL, still percent-encoded. Each may contain `${NAME}` placeholders."""

    scheme: str
    user: str | None
    password: str | None
    location: str  # HOST:PORT,HOST:PORT/NAME
    parameters: tuple[str, ...]  # KEY=VALUE

    @classmethod
    def parse_url(cls, url: str) -> Self:
        """Splits `url`. The ValueError for a malformed one does not quote it."""
        if not (match := _URL.fullmatch(url)):
            raise ValueError(_SYNTAX_ERROR)
        parameters = tuple(filter(None, (match["query"] or "").split("&")))
        return cls(match["scheme"], match["user"], match["password"], match["location"], parameters)

    def format_url(self) -> str:
        """Returns the URL as a string; the inverse of `parse_url`."""
        password = "" if self.password is None else f":{self.password}"
        credentials = "" if self.user is None else f"{self.user}{password}@"
        query = f"?{'&'.join(self.parameters)}" if self.parameters else ""
        return f"{self.scheme}{credentials}{self.location}{query}"

    def get_secrets(self) -> list[str]:
        """Returns the password and the values of secret parameters, as they are written."""
        return list(filter(None, [self.password, *map(_get_secret_value, self.parameters)]))

    def remove_secrets(self) -> Self:
        """Returns a copy without literal secrets. A `${NAME}` placeholder is not a secret."""
        parameters = tuple(
            parameter
            for parameter in self.parameters
            if (secret := _get_secret_value(parameter)) is None or _ONLY_VARIABLES.fullmatch(secret)
        )
        password = self.password if _ONLY_VARIABLES.fullmatch(self.password or "") else None
        return replace(self, password=password, parameters=parameters)

    def encode_password(self) -> Self:
        """Returns a copy whose password has no space or stray %, which libpq rejects."""
        return replace(self, password=self.password and normalize_encoding(self.password))


def normalize_encoding(value: str, safe: str = "") -> str:
    """Percent-encodes every character outside `safe`, and keeps existing escapes."""
    return re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", quote(value, safe=f"%{safe}"))


def encode_variable(value: str, prefix: str, suffix: str) -> str:
    """Encodes an environment variable so that it stays within its component of the URL.

    Args:
        value: The variable's value.
        prefix: The URL before the placeholder, with earlier variables already substituted.
        suffix: The URL after the placeholder.

    Returns:
        A secret fully encoded; a user name or parameter value encoded except for existing
        escapes; any other value unchanged, because it may span several components.
    """
    credentials = re.fullmatch(r"postgres(?:ql)?://([^@/]*)", prefix)
    if credentials and ":" in credentials[1] and re.match(r"(?![^@/]*\?\w+=)[^@/]*@", suffix):
        return quote(value, safe="")
    if credentials and re.match(r"[^@/?]*@|:[^@/=]*@", suffix):
        # Without a colon in the suffix, the variable may be USER:PASSWORD.
        return normalize_encoding(value, safe="" if ":" in suffix.partition("@")[0] else ":")
    if parameter := re.match(r"postgres(?:ql)?://.*[?&]([\w%]+)=[^&]*\Z", prefix, re.DOTALL):
        is_secret = _SECRET_KEY.fullmatch(unquote(parameter[1]))
        return quote(value, safe="") if is_secret else normalize_encoding(value)
    return value


def _get_secret_value(parameter: str) -> str | None:
    key, _, value = parameter.partition("=")
    return value if _SECRET_KEY.fullmatch(unquote(key)) else None
