"""Database URLs: their parts, and keeping their passwords out of events and logs."""

import re
from urllib.parse import parse_qsl, unquote

_SCHEME = re.compile(r"postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)
_PARTS = re.compile(r"(?P<server>[^/]*//(?:[^/]*@)?(?P<host>[^/?]*))(?:/(?P<database>[^?]*))?(?P<query>.*)", re.DOTALL)
_PASSWORDS = (
    re.compile(r"(://[^/:]*:)((?:[^/]*(?=@))?[^?]*)(?=@)"),
    re.compile(r"([?&](?:ssl)?password=)([^&]*)"),
)
_BAD_ESCAPE = re.compile(r"%(?![0-9A-Fa-f]{2})|%00")
_THIS_HOST = {"", "localhost", "127.0.0.1", "[::1]"}
HIDDEN = "***"


def is_postgres(url: str) -> bool:
    return bool(_SCHEME.match(url))


def lacks_escapes(url: str) -> bool:
    """Then libpq would cut the password in two, or reject it, and quote it in its error."""
    parts = _parts(url)
    torn = parts["server"].count("@") > 1 or ("@" not in parts["server"] and "@" in (parts["database"] or ""))
    return torn or bool(_BAD_ESCAPE.search(url))


def database(url: str) -> str:
    parts = _parts(url)
    return dict(parse_qsl(parts["query"][1:])).get("dbname") or unquote(parts["database"] or "")


def with_database(url: str, name: str) -> str:
    parts = _parts(url)
    query = [pair for pair in parts["query"][1:].split("&") if pair and not pair.startswith("dbname=")]
    return f"{parts['server']}/{name}{'?' * bool(query)}{'&'.join(query)}"


def without_driver(url: str) -> str:
    """As libpq reads it."""
    return _SCHEME.sub("postgresql://", url, count=1)


def place(url: str) -> str:
    """The server and database, whoever connects and however."""
    parts = _parts(url)
    host, port = re.fullmatch(r"(.*?)(?::(\d+))?", unquote(parts["host"]), re.DOTALL).groups()  # type: ignore[union-attr]
    query = dict(parse_qsl(parts["query"][1:]))
    host = query.get("host", host).lower()
    host = "" if host in _THIS_HOST or host.startswith("/") else host
    return f"postgresql://{host}:{query.get('port', port or 5432)}/{database(url)}"


def hide_password(url: str) -> str:
    for pattern in _PASSWORDS:
        url = pattern.sub(rf"\1{HIDDEN}", url)
    return url


def scrub(text: str, url: str) -> str:
    """`text` without the URL's password, in either spelling."""
    for found in [match[2] for pattern in _PASSWORDS for match in pattern.finditer(url) if match[2]]:
        text = text.replace(found, HIDDEN).replace(unquote(found), HIDDEN)
    return text


def _parts(url: str) -> re.Match[str]:
    parts = _PARTS.match(url)
    assert parts, "only URLs come here"  # noqa: S101
    return parts
