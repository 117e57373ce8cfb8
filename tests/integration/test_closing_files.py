"""When a file that is being written is stored, under each wrapper and each way to end."""

import bz2
import gzip
import io
import lzma
import random
import zipfile

import fsspec
import pytest

UNPACK = {
    "gzip": gzip.decompress,
    "bz2": bz2.decompress,
    "xz": lzma.decompress,
    "zip": lambda data: zipfile.ZipFile(io.BytesIO(data)).read("file"),
}


@pytest.fixture(scope="module")
def store(minio):
    with minio.blocking_client() as client:
        yield client


@pytest.fixture
def fs(store):
    return fsspec.filesystem("sts", client=store)


@pytest.mark.parametrize("compression", UNPACK)
def test_a_compressed_write_is_stored(fs, box, name, compression):
    with fs.open(f"{name}/binary", "wb", compression=compression) as file:
        file.write(b"bytes")
    fs.write_text(f"{name}/text", "é", compression=compression)
    assert UNPACK[compression](box.read("binary")) == b"bytes"
    assert UNPACK[compression](box.read("text")) == "é".encode()


def test_a_large_write_is_compressed_as_its_name_says(fs, box, name):
    with fs.open(f"{name}/k.gz", "wb", compression="infer") as file:
        file.write(data := random.Random(0).randbytes(3 << 20))
    assert gzip.decompress(box.read("k.gz")) == data
