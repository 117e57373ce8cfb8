"""Files over TLS, where they are read as they are sent."""

import os
import random

import pytest

from sts_sdk import IntegrityError
from sts_sdk._core import buffers
from sts_sdk._http.file_range import FileRange
from tests.support.witness import Witness, boto3_client

MIB = 1 << 20
PART = 5 * MIB
DATA = random.Random(0).randbytes(2 * PART + 12_345)


@pytest.mark.slow
async def test_a_file_goes_over_tls_with_no_part_in_memory(minio_tls, name, tmp_path, monkeypatch):
    (path := tmp_path / "file").write_bytes(DATA)
    monkeypatch.setattr(buffers.Budget, "allocate", lambda *_: pytest.fail("a part got a buffer"))
    async with minio_tls.client() as client:
        bucket = await client.create_bucket(name)
        await bucket.upload_file("parts", path, part_size=PART)
        await bucket.upload_file("whole", path, part_size=3 * PART)
    witness = Witness(boto3_client(minio_tls), name)
    assert witness.read("parts") == witness.read("whole") == DATA


@pytest.mark.slow
@pytest.mark.parametrize("part_size", [PART, 3 * PART])
async def test_a_file_that_shrinks_on_its_way_over_tls_is_never_stored(
    minio_tls, name, tmp_path, monkeypatch, part_size
):
    def shrink_first(*arguments):
        os.truncate(path, MIB)
        return pieces(*arguments)

    (path := tmp_path / "file").write_bytes(DATA)
    pieces = FileRange.pieces
    monkeypatch.setattr(FileRange, "pieces", shrink_first)
    async with minio_tls.client() as client:
        bucket = await client.create_bucket(name)
        with pytest.raises(IntegrityError, match="changed during the upload"):
            await bucket.upload_file("file", path, part_size=part_size, checksum="none")
    witness = Witness(boto3_client(minio_tls), name)
    assert (witness.keys(), witness.uploads()) == ([], [])
