"""Keeps a host's note of the store's round, so that sending needs no state database."""

import secrets

import msgspec

from planyard.home import Home


class Round(msgspec.Struct, frozen=True):
    """A fleet's name in the store, and the round in which it sends. A host copies both from the state database."""

    fleet: str
    number: int

    @classmethod
    def of(cls, home: Home) -> "Round | None":
        try:
            return msgspec.json.decode((home.store / "round").read_bytes(), type=cls)
        except (FileNotFoundError, msgspec.DecodeError):  # it is not flushed, as every request writes it again
            return None

    def note(self, home: Home) -> None:
        if self != self.of(home):
            home.store.mkdir(exist_ok=True)
            (draft := home.store / f"round.{secrets.token_hex(8)}").write_bytes(msgspec.json.encode(self))
            draft.replace(home.store / "round")
