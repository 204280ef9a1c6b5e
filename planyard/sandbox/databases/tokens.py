"""Makes the token in the names of a plan's copies and markers, so that any host can find them all.

A token has 16 hex digits. The first 10 are the same for all copies of one plan's resource. The next 3 tell its sites
apart, as it has a new one after each move, and a site's gate sandboxes share them. The last 3 are random.
"""

import hashlib
import secrets
from dataclasses import replace
from pathlib import Path

from planyard.sandbox.host import disk
from planyard.sandbox.host.site import Site

FILE = "token"
# The record of the digits of the plan's first site. Those of a plan that an older release opened are random.
STEM = "token-stem"
OF_PLAN, OF_SITE, _DIGITS = 10, 13, 16


def of(site: Site, resource: str) -> str:
    """Return a sandbox's token. It is saved before its first use, so that clean-up finds what bears it."""
    file = site.records / resource / FILE
    if not file.exists():
        folder = _plan_folder(site)
        others = {
            each.read_text() for records in ("records", "*/records") for each in folder.glob(f"{records}/*/{FILE}")
        }
        if site.moves and not site.is_for_gate:
            keep_stem(site, resource)
        own = folder / "records" / resource / FILE  # for a gate sandbox, that of the plan's own
        digits = own.read_text()[:OF_SITE] if own.exists() else of_site(site, resource, site.moves)
        while (token := digits + secrets.token_hex(_DIGITS)[OF_SITE:_DIGITS]) in others:
            pass
        disk.write(file, token.encode())
    return file.read_text()


def stem(site: Site, resource: str) -> str:
    """Return the digits of the plan's first site."""
    records = _plan_folder(site) / "records" / resource
    if (records / STEM).exists():
        return (records / STEM).read_text()
    if (records / FILE).exists():
        return (records / FILE).read_text()[:OF_SITE]
    seed = site.seed or secrets.token_hex()
    return hashlib.sha256(repr((seed, site.plan, resource)).encode()).hexdigest()[:OF_SITE]


def keep_stem(site: Site, resource: str) -> Path:
    """Record those digits, unless that is done, and return the file. Another plan's worker could not work them out."""
    if not (file := site.records / resource / STEM).exists():
        disk.write(file, stem(site, resource).encode())
    return file


def of_site(site: Site, resource: str, moves: int) -> str:
    """Return the digits that begin every token of the site that the plan had after so many moves."""
    digits, width = stem(site, resource), OF_SITE - OF_PLAN
    return f"{digits[:OF_PLAN]}{(int(digits[OF_PLAN:OF_SITE], 16) + moves) % 16**width:0{width}x}"


def _plan_folder(site: Site) -> Path:
    return replace(site, is_for_gate=False).folder
