"""Claims on runs, so that processes that share a study never make the same one.

A call of `Study.run` is an owner. It holds a lock while it lasts, and appends a claim to a shared file before each run.
"""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from finecast.data.folder import Folder
from finecast.data.ledger import Ledger
from finecast.locks import hold_lock, is_locked

CLAIMS_DIRECTORY = "claims"
CLAIMS_FILE = "claims.txt"


class Claim(NamedTuple):
    owner: str
    seed: int


class RunClaims:
    """One owner's view of the claims. `deferred` holds, by job index, the other owners' claims that it has met."""

    def __init__(self, folder: Folder | None) -> None:
        self.folder = folder
        self.owner = uuid.uuid4().hex
        self.deferred: dict[int, Claim] = {}
        self.error: OSError | None = None
        self._ended_owners: set[str] = set()
        self._claims: dict[str, Claim] = {}
        self._offset = 0

    def _get_path(self, name: str) -> Path:
        assert self.folder is not None
        return self.folder.path / CLAIMS_DIRECTORY / name

    def register(self, stack: ExitStack) -> None:
        """Void the claims of owners that have ended, and hold this owner's lock until `stack` closes."""
        path = self._get_path(CLAIMS_FILE)
        path.parent.mkdir(exist_ok=True)
        live_owners = {lock_path.stem for lock_path in path.parent.glob("*.lock") if is_locked(lock_path)}
        if not live_owners:
            for stale_path in path.parent.iterdir():
                stale_path.unlink(missing_ok=True)
        path.touch()
        self._ended_owners = {claim.owner for _, claim in _parse_claims(path.read_bytes())} - live_owners
        stack.enter_context(hold_lock(self._get_path(f"{self.owner}.lock")))

    def acquire(self, index: int, key: str, seed: int) -> bool:
        """Claim the job `index`, unless another owner has claimed its `key`. A failed write grants no more claims."""
        if self.folder is None or self.error:
            return self.error is None
        try:
            with self.folder.lock(), self._get_path(CLAIMS_FILE).open("r+b") as file:
                file.seek(self._offset)
                new_claims = _parse_claims(file.read())
                self._claims |= {name: claim for name, claim in new_claims if claim.owner not in self._ended_owners}
                if key in self._claims:
                    self.deferred[index] = self._claims[key]
                else:
                    file.write(f"\n{key} {self.owner} {seed} .".encode())
                self._offset = file.tell()
        except OSError as error:
            self.error = error
        return not self.error and index not in self.deferred

    def are_all_held(self, claims: Iterable[Claim]) -> bool:
        """Whether the owner of each claim is still running."""
        assert self.folder is not None
        with self.folder.lock():
            return all(is_locked(self._get_path(f"{owner}.lock")) for owner in {claim.owner for claim in claims})


def _parse_claims(content: bytes) -> list[tuple[str, Claim]]:
    """A line that was cut short has no final stop."""
    lines = (line.split() for line in content.decode("latin-1").split("\n"))
    return [
        (words[0], Claim(words[1], int(words[2]))) for words in lines if words[3:] == ["."] and words[2].isdecimal()
    ]


@contextmanager
def open_claims(ledger: Ledger) -> Iterator[RunClaims]:
    """Register an owner, and then refresh the ledger, so that it has every run of the owners that have ended."""
    claims = RunClaims(ledger.folder)
    with ExitStack() as stack:
        with ledger.lock():
            if ledger.folder:
                claims.register(stack)
                ledger.refresh()
        yield claims
