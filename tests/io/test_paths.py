"""A path means to `save` and `load` what it means to `open`."""

import errno
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from support import posix_only, run_python

import fastnn
from fastnn import Network

pytestmark = pytest.mark.no_new_native_code

NETWORK = Network((100, 100), random_state=0)  # more than a pipe holds
USER, OTHER = 54321, 54322


@pytest.fixture
def contents(tmp_path_factory):
    path = tmp_path_factory.mktemp("plain") / "model"
    NETWORK.save(path)
    return path.read_bytes()


def populate(root):
    """Fill a folder with one file of every kind. Under root, USER owns it."""
    for name in "folder", "locked", "sticky", "blind":
        (root / name).mkdir()
    modes = {"file": 0o640, "read_only": 0o444, "write_only": 0o200, "linked": 0o600}
    modes |= {"locked/file": 0o644, "locked/write_only": 0o200, "blind/file": 0o644}
    modes |= {"theirs": 0o644, "shared": 0o666, "sticky/shared": 0o666, "their_group": 0o660}
    for name, mode in modes.items():
        (root / name).write_bytes(b"old" * (10**5 if "locked" in name else 1))
        (root / name).chmod(mode)
    os.link(root / "linked", root / "hard_link")
    links = {"link": "file", "dangling": "folder/new", "loop": "loop", "to_slash": "absent/"}
    for name, target in (links | {"folder/up": "../link", "to_read_only": "read_only"}).items():
        os.symlink(target, root / name)
    if os.geteuid() == 0:
        for path in root, *root.rglob("*"):
            owner = OTHER if path.name in ("theirs", "shared", "sticky") else USER
            os.lchown(path, owner, OTHER if path.name == "their_group" else owner)
    for name, mode in ("locked", 0o555), ("sticky", 0o1777), ("blind", 0o300):
        (root / name).chmod(mode)


PATHS = [
    *("new", "file", "read_only", "write_only", "linked", "theirs", "shared", "their_group"),
    *("locked/file", "locked/write_only", "locked/new", "sticky/shared", "blind/file", "blind/new"),
    *("link", "dangling", "loop", "to_slash", "folder/up", "to_read_only", "link/", "dangling/"),
    *("", ".", "folder", "folder/", "absent/", "file/", "absent/.", "absent/..", "file/new"),
    *("absent/new", "absent/../new", "file/../new", "n" * 255, "n" * 256),
]
WRITE_TO_EACH = """
import os, sys
from pathlib import Path
import fastnn

how, source, root, user, *paths = sys.argv[1:]
network, contents = fastnn.load(source), Path(source).read_bytes()
if os.geteuid() == 0:
    os.setgroups([]), os.setgid(int(user)), os.setuid(int(user))
for number, path in enumerate(paths):
    os.chdir(f"{root}/{number}")
    try:
        if how == "save":
            network.save(path)
        else:
            with open(path, "wb") as file:
                file.write(contents)
        print(repr(path), "written")
    except OSError as error:
        print(type(error).__name__, error)
"""


def snapshot(root):
    """Return all that `ls -lR` and `cat` would show, except the times."""
    found = {}
    for path in root.iterdir():
        status = path.lstat()
        found[path.name] = [status.st_mode, status.st_uid, status.st_gid, status.st_nlink]
        if not path.is_symlink():
            path.chmod(0o700)
            found[path.name].append(snapshot(path) if path.is_dir() else hash(path.read_bytes()))
    return found


@posix_only
@pytest.mark.parametrize("user", [USER, 0] if os.name == "posix" and os.geteuid() == 0 else [USER])
def test_save_does_what_open_does(tmp_path, user):
    NETWORK.save(tmp_path / "model")
    outcomes = []
    for how in "open", "save":
        with tempfile.TemporaryDirectory() as root:  # only its owner can reach tmp_path
            os.chmod(root, 0o755)
            folders = [Path(root, str(number)) for number in range(len(PATHS))]
            for folder in folders:
                folder.mkdir()
                populate(folder)
            run = run_python("-c", WRITE_TO_EACH, how, tmp_path / "model", root, str(user), *PATHS)
            assert run.returncode == 0, run.stderr
            assert ("PermissionError" in run.stdout) == bool(user)
            outcomes.append(zip(run.stdout.splitlines(), [*map(snapshot, folders)], strict=True))
    for opened, saved in zip(*outcomes, strict=True):
        assert saved == opened


@pytest.mark.parametrize("name", ["", "folder", "absent/", "absent/new", "file/new", "n" * 256])
def test_on_any_system_save_refuses_what_open_refuses(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path("folder").mkdir(), Path("file").touch()
    with pytest.raises(OSError) as opening, open(name, "wb"):
        pass
    with pytest.raises(type(opening.value)):
        NETWORK.save(name)
    assert sorted(os.listdir()) == ["file", "folder"]


def test_a_reader_that_soon_closes_sees_the_old_file(tmp_path, monkeypatch, contents):
    """On Windows, `save` has to wait for it."""
    path, seen = tmp_path / "model", []
    path.write_bytes(b"old")

    def finish_reading(seconds=0):
        if not reader.closed:
            seen.append(reader.read())
            reader.close()

    monkeypatch.setattr(time, "sleep", finish_reading)
    with path.open("rb") as reader:
        NETWORK.save(path)
        finish_reading()
    assert seen == [b"old"] and path.read_bytes() == contents


def test_a_reader_that_stays_does_not_prevent_saving(tmp_path, contents):
    path = tmp_path / "model"
    path.write_bytes(b"old")
    with path.open("rb"):
        NETWORK.save(path)
    assert path.read_bytes() == contents and os.listdir(tmp_path) == ["model"]


def test_a_replaced_file_keeps_its_attributes_and_gets_a_new_time(tmp_path):
    path = tmp_path / "model"
    path.write_bytes(b"old")
    try:
        os.setxattr(path, "user.note", b"kept")
    except (AttributeError, OSError):
        pytest.skip("no extended attributes here")
    os.utime(path, (1, 1))
    with path.open("rb") as reader:
        NETWORK.save(path)
        assert reader.read() == b"old"
    assert os.getxattr(path, "user.note") == b"kept" and path.stat().st_mtime > 1


@pytest.mark.parametrize("size", [0, 3, 10**6])
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space"), KeyboardInterrupt()])
def test_a_failure_in_place_puts_the_old_bytes_back(tmp_path, monkeypatch, rng, size, error):
    def fail(descriptor):
        raise error

    path, old = tmp_path / "model", rng.bytes(size)
    path.write_bytes(old)
    os.link(path, tmp_path / "hard_link")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(error)):
        NETWORK.save(path)
    assert path.read_bytes() == old


@posix_only
def test_an_open_temporary_file_sees_each_model(tmp_path):
    with tempfile.NamedTemporaryFile(dir=tmp_path) as file:
        for sizes in (30, 2), (200, 200), (3, 1):
            Network(sizes).save(file.name)
            file.seek(0)
            assert fastnn.load(file).layer_sizes == fastnn.load(file.name).layer_sizes == sizes
    assert not os.listdir(tmp_path)


@posix_only
def test_a_temporary_file_sees_what_another_process_saves(tmp_path):
    with tempfile.NamedTemporaryFile(dir=tmp_path) as file:
        run_python("-c", f"import fastnn; fastnn.Network((3, 2)).save({file.name!r})")
        assert fastnn.load(file).layer_sizes == (3, 2)


@posix_only
def test_a_failed_save_leaves_an_open_temporary_file_as_it_was(tmp_path, monkeypatch, contents):
    with tempfile.NamedTemporaryFile(dir=tmp_path) as file:
        NETWORK.save(file.name)
        monkeypatch.setattr(os, "fsync", failing(errno.ENOSPC))
        with pytest.raises(OSError, match="No space"):
            Network((3, 2)).save(file.name)
        assert file.read() == contents


def failing(code):
    def fail(*arguments):
        raise OSError(code, os.strerror(code))

    return fail


@pytest.mark.parametrize("old", [None, b"old", b"old" * 10**5], ids=["new", "short", "long"])
@pytest.mark.parametrize("code", ["ENOSYS", "ENOTSUP", "EPERM", "EXDEV", "EIO", "EBUSY"])
def test_a_mount_that_cannot_rename(tmp_path, monkeypatch, contents, code, old):
    path, sync = tmp_path / "model", os.fsync
    if old:
        path.write_bytes(old)

    def refuse_and_fill_the_disk(*paths):
        monkeypatch.setattr(os, "fsync", failing(errno.ENOSPC))
        failing(getattr(errno, code))()

    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    monkeypatch.setattr(os, "replace", refuse_and_fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        NETWORK.save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == ([old] if old else [])

    monkeypatch.setattr(os, "fsync", sync)
    monkeypatch.setattr(os, "replace", failing(getattr(errno, code)))
    NETWORK.save(path)
    assert path.read_bytes() == contents and os.listdir(tmp_path) == ["model"]


@pytest.fixture
def pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    return tmp_path / "pipe"


@posix_only
def test_saving_to_a_pipe(pipe, contents):
    with ThreadPoolExecutor() as pool:
        saving = pool.submit(NETWORK.save, pipe)
        saving.add_done_callback(lambda done: done.exception() and pipe.write_bytes(b""))
        assert pipe.read_bytes() == contents and pipe.is_fifo()


@posix_only
@pytest.mark.parametrize("load", [fastnn.load, Network.load])
def test_loading_from_a_pipe(pipe, contents, load):
    def feed(data):
        with suppress(BrokenPipeError):
            return pipe.write_bytes(data)

    with ThreadPoolExecutor(1) as pool:
        for limit in len(contents), float("inf"):
            fed = pool.submit(feed, contents)
            assert (load(pipe, max_bytes=limit).weights == NETWORK.weights).all() and fed.result()
        pool.submit(feed, contents[:-30])
        with pytest.raises(ValueError, match="is truncated"):
            load(pipe)
        fed = pool.submit(feed, contents * 50)
        with pytest.raises(ValueError, match="is too large"):
            load(pipe, max_bytes=len(contents))
        assert fed.result() is None  # the rest was not read
