import os

import pytest

from engine.common.cache import DiskCache, purge

A, B = "a" * 64, "b" * 64


@pytest.fixture
def cache(empty_home):
    return DiskCache("kind", 1000)


def test_no_flipped_bit_and_no_truncation_is_returned(cache):
    cache.put("key", b"some data")
    (entry,) = cache.folder().glob("*/*")
    sound = entry.read_bytes()
    assert cache.get("key") == b"some data"
    for position in range(len(sound)):
        for damaged in (sound[:position], sound[:position] + bytes([sound[position] ^ 4]) + sound[position + 1 :]):
            entry.write_bytes(damaged)
            assert cache.get("key") is None


def test_one_entry_cannot_pass_for_another(cache):
    cache.put("one", b"1")
    cache.put("two", b"2")
    first, second = cache.folder().glob("*/*")
    first.replace(second)
    assert (cache.get("one"), cache.get("two")) == (None, None)


def test_only_the_owner_can_read_it_whatever_the_umask(cache, empty_home):
    (empty_home / "cache").mkdir(0o755, parents=True)
    umask = os.umask(0)
    try:
        cache.put("key", b"weights", A)
    finally:
        os.umask(umask)
    assert [path.stat().st_mode & 0o077 for path in empty_home.rglob("*")] == [0] * 4


def test_the_entries_used_longest_ago_make_room_and_a_tool_s_folders_count(cache):
    (cache.folder() / "AB/CD").mkdir(parents=True)
    (cache.folder() / "AB/CD/kernel.so").write_bytes(bytes(1000))
    for key in "abc":
        cache.put(key, bytes(250))
    assert not (cache.folder() / "AB").exists()
    for entry in cache.folder().glob("*/*"):
        os.utime(entry, (0, 0))
    cache.get("a")
    cache.put("d", bytes(600))
    cache.put("too large", bytes(1001))
    assert [key for key in (*"abcd", "too large") if cache.get(key)] == ["a", "d"]


def test_a_purge_removes_one_model_from_every_cache(cache):
    caches = (cache, DiskCache("other", 1000))
    for each in caches:
        each.put("key", b"a", A)
        each.put("key", b"b", B)
        each.put("key", b"shared")
    purge("")
    purge(A[:16])
    assert [(each.get("key", A), each.get("key", B), each.get("key")) for each in caches] == [
        (None, b"b", b"shared")
    ] * 2


def test_a_purge_removes_what_the_first_release_cached_for_vela(empty_home):
    (empty_home / "vela").mkdir(parents=True)
    for name in (f"{B}.msgpack", "mine.msgpack"):
        (empty_home / "vela" / name).touch()
    purge(A)
    assert [path.name for path in empty_home.glob("vela/*")] == ["mine.msgpack"]


def test_a_home_that_cannot_be_written_only_misses(cache, empty_home):
    empty_home.write_text("a file, not a folder")
    cache.put("key", b"data")
    assert cache.get("key") is None
