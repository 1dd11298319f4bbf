import filecmp
import subprocess

import pytest

from stack import releases
from tests.upgrade.trees import TODAY

pytestmark = pytest.mark.slow


def test_released_migrations_are_unchanged(release):
    files = [path.relative_to(release.root) for path in release.root.glob("*/migrations/0*.py")]

    assert files
    _, changed, missing = filecmp.cmpfiles(release.root, TODAY.root, files, shallow=False)
    assert (changed, missing) == ([], [])


def git(folder, *arguments):
    identity = ("-c", "user.name=Ada", "-c", "user.email=ada@example.com", "-c", "commit.gpgsign=false")
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True).strip()


@pytest.fixture
def shallow(tmp_path):
    """A clone that has only the second of its remote's two commits, and the first one's hash."""
    git(tmp_path, "init", "-q", "remote")
    for version in "12":
        (tmp_path / "remote/version").write_text(version)
        git(tmp_path / "remote", "add", ".")
        git(tmp_path / "remote", "commit", "-m", version)
    git(tmp_path, "clone", "-q", "--depth=1", (tmp_path / "remote").as_uri(), "clone")
    return tmp_path / "clone", git(tmp_path / "remote", "rev-parse", "HEAD~")


def test_a_shallow_clone_gets_a_release_from_its_remote_and_stays_as_it_was(shallow, tmp_path):
    clone, commit = shallow

    def files():
        return {path: path.read_bytes() for path in clone.rglob("*") if path.is_file()}

    before = files()
    releases.export(commit, tmp_path, clone)

    assert (tmp_path / "version").read_text() == "1"
    assert files() == before


@pytest.mark.parametrize(
    ("change", "reason"),
    [(("remove", "origin"), "has no remote"), (("set-url", "origin", "moved"), "from origin failed: .*moved")],
)
def test_a_release_that_cannot_be_had_is_refused_with_the_cause(shallow, tmp_path, change, reason):
    clone, commit = shallow
    git(clone, "remote", *change)

    with pytest.raises(releases.Unobtainable, match=reason):
        releases.export(commit, tmp_path, clone)
