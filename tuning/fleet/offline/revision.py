"""A repository's files as they were at a Git revision. The repository is only read."""

import contextlib
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tuning.model.errors import refusal

# They can be most of a repository, so those that are the same today are not copied.
_SNAPSHOT = re.compile(rb"(^|/)snapshots/[^/]+\.json$")
_LINK_MODE = b"120000"


@dataclass(frozen=True)
class Revision:
    name: str
    repository: Path
    copy: Path
    uncopied: frozenset[Path] = frozenset()  # relative to the repository

    def then(self, path: Path) -> Path:
        """Where that file's earlier self is. One outside the repository has none but itself."""
        whole = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
        if whole.is_relative_to(self.repository):
            return self.copy / whole.relative_to(self.repository)
        return path

    def snapshot_then(self, path: Path) -> Path:
        """As `then`, but today's file stands in for one that is the same."""
        earlier = Path(os.path.realpath(self.then(path)))
        if earlier.is_relative_to(self.copy) and earlier.relative_to(self.copy) in self.uncopied:
            return self.repository / earlier.relative_to(self.copy)
        return earlier

    def described(self, text: str) -> str:
        return text.replace(f"{self.copy}{os.sep}", f"{self.name}:")


def _git(folder: Path, *arguments: str, fix: str, given: bytes = b"", **env: str) -> bytes:
    command = ["git", "-C", str(folder), *arguments]
    try:
        done = subprocess.run(command, input=given, capture_output=True, env={**os.environ, **env})
    except FileNotFoundError:
        raise refusal("--against", "git is not installed", "Install it.") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").partition("\n")[0].removeprefix("fatal: ")
        raise refusal("--against", said or "there is no such revision", fix)
    return done.stdout


@contextlib.contextmanager
def checked_out(name: str, near: Path) -> Iterator[Revision]:
    """Of the repository that holds the file or folder `near`."""
    fix = f"Keep {near} in a Git repository of your own."
    top = _git(near if near.is_dir() else near.parent, "rev-parse", "--show-toplevel", fix=fix)
    repository = Path(os.fsdecode(top.rstrip(b"\n"))).resolve()
    fix = f"Check the name {name!r}. In CI, fetch it first: a shallow clone has one commit."
    asked = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{tree}}")
    tree = _git(repository, *asked, fix=fix).decode().strip()
    # Unlike `git diff`, this never writes the index. It may list a file that was only touched.
    differing = set(_git(repository, "diff-index", "--name-only", "-z", tree, fix=fix).split(b"\0"))
    with tempfile.TemporaryDirectory(prefix="nodetune-") as scratch:
        copy = Path(scratch).resolve() / "files"
        env = {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_LFS_SKIP_SMUDGE": "1"}

        def git(*arguments: str, given: bytes = b"") -> bytes:
            return _git(repository, *arguments, fix=fix, given=given, **env)

        git("read-tree", "--no-sparse-checkout", tree)
        wanted, same = list[bytes](), list[bytes]()
        for entry in git("ls-files", "--stage", "-z").split(b"\0")[:-1]:
            file = entry.partition(b"\t")[2]
            is_same = file not in differing and not entry.startswith(_LINK_MODE)
            (same if is_same and _SNAPSHOT.search(file) else wanted).append(file)
        given = b"".join(each + b"\0" for each in wanted)
        git("checkout-index", f"--prefix={copy}/", "-z", "--stdin", given=given)
        yield Revision(name, repository, copy, frozenset(Path(os.fsdecode(each)) for each in same))
