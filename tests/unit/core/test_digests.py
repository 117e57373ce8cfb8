"""Digests of ranges that come in any order equal those of the bytes in order."""

import hashlib
import itertools
import random
import zlib

import pytest

from sts_sdk._s3.read.digests import Crcs, Hashes


@pytest.mark.parametrize("seed", range(30))
def test_any_ranges_in_any_order(seed, tmp_path):
    chance = random.Random(seed)
    (path := tmp_path / "file").write_bytes(data := chance.randbytes(40))
    starts, cuts = ([0, *sorted(chance.sample(range(1, 40), chance.randrange(12)))] for _ in range(2))
    chance.shuffle(ranges := list(itertools.pairwise([*cuts, 40])))
    crcs, hashes = Crcs(starts), Hashes(starts, hashlib.sha1)
    for start, stop in ranges:
        crcs.add(start, data[start:stop])
        hashes.add(start, data[start:stop])
    hashes.catch_up(path)
    parts = [data[start:stop] for start, stop in itertools.pairwise([*starts, 40])]
    assert crcs.digests(by_part=False) == [zlib.crc32(data).to_bytes(4)]
    assert crcs.digests(by_part=True) == [zlib.crc32(part).to_bytes(4) for part in parts]
    assert [one.digest() for one in hashes.parts] == [hashlib.sha1(part).digest() for part in parts]
