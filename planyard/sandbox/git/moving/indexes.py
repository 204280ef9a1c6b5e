"""Describes one version of git's index by its difference from another. An index is as large as the whole tree."""

# Each is a stretch of the old version as its offset and size, or new bytes.
Edits = list[tuple[int, int] | bytes]

# An entry is longer than this, so such a stretch seldom stands in two places.
_PROBE = 96
_SEARCHED = 1 << 20
# With more differences than this, as when every file has a new time, the rest is taken whole.
_MOST_MISSES = 2000


def edits(old: bytes, new: bytes) -> Edits:
    found: Edits = []
    here = there = taken = misses = 0
    while old and here + _PROBE <= len(new) and misses < _MOST_MISSES:
        match = old.find(new[here : here + _PROBE], there, there + _SEARCHED)
        size = _alike(old, match, new, here) if match >= 0 else 0
        if size:
            found += [new[taken:here], (match, size)]
            taken, there = here + size, match + size
        here, misses = here + (size or _PROBE), misses + 1
    return [*found, new[taken:]]


def edited(old: bytes, changes: Edits) -> bytes:
    return b"".join(each if isinstance(each, bytes) else old[each[0] : sum(each)] for each in changes)


def _alike(old: bytes, there: int, new: bytes, here: int) -> int:
    """Measure the stretch in which the two agree from these offsets on."""
    size, step = 0, _PROBE
    while step:
        part = new[here + size : here + size + step]
        if len(part) == step and old.startswith(part, there + size):
            size, step = size + step, step * 2
        else:
            step //= 4
    return size
