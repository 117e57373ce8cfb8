"""When a file that is being written is stored, under each wrapper and each way to end."""

import bz2
import contextlib
import gc
import gzip
import io
import lzma
import pickle
import random
import zipfile

import fsspec
import pytest

from sts_sdk import IntegrityError, WebIdentity

pytestmark = pytest.mark.slow

UNPACK = {
    "gzip": gzip.decompress,
    "bz2": bz2.decompress,
    "xz": lzma.decompress,
    "zip": lambda data: zipfile.ZipFile(io.BytesIO(data)).read("file"),
}


@pytest.fixture(scope="module")
def store(minio):
    with minio.blocking_client(identity=WebIdentity(minio.token("alice"), role_arn=minio.role_arn)) as client:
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


OPENERS = {
    "binary": lambda fs, path: (fs.open(path, "wb"), b"new"),
    "text": lambda fs, path: (fs.open(path, "w"), "new"),
    "TextIOWrapper": lambda fs, path: (io.TextIOWrapper(fs.open(path, "wb")), "new"),
    "BufferedWriter": lambda fs, path: (io.BufferedWriter(fs.open(path, "wb")), b"new"),
    "gzip": lambda fs, path: (fs.open(path, "wt", compression="gzip"), "new"),
    "zip": lambda fs, path: (fs.open(path, "wb", compression="zip"), b"new"),
}


@contextlib.contextmanager
def in_finally(file):
    try:
        yield
    finally:
        file.close()


def in_exit_stack(file):
    (stack := contextlib.ExitStack()).callback(file.close)
    return stack


@pytest.fixture(params=OPENERS)
def written(request, fs, box, name):
    """Returns an open file with new bytes for an old object."""

    def write():
        file, data = OPENERS[request.param](fs, f"{name}/k")
        file.write(data)
        return file

    box.write("k", b"old")
    return write


@pytest.mark.filterwarnings("error")
def test_a_close_during_a_newer_exception_keeps_the_old_object_and_says_so(written, box):
    for closing in (lambda file: file, contextlib.closing, in_finally, in_exit_stack):
        with pytest.raises(KeyError, match="nothing was stored as 'k'") as caught, closing(written()):
            raise KeyError
        assert len(caught.value.__notes__) == 1
    file = written()
    with pytest.raises(EOFError, match="nothing was stored"):
        try:
            raise EOFError
        except EOFError:
            file.close()
    assert box.read("k") == b"old"


async def test_a_failing_async_exit_stack_keeps_the_old_object(fs, box, name):
    with pytest.raises(KeyError, match="nothing was stored"):
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(fs.open(f"{name}/k", "wb").close)
            raise KeyError
    assert box.keys() == []


def test_an_exception_older_than_the_file_does_not_count(fs, box, name):
    try:
        raise KeyError
    except KeyError:
        try:
            raise EOFError
        except EOFError:
            file = fs.open(f"{name}/report", "wb")
        file.close()
    assert box.keys() == ["report"]


def test_an_old_exception_that_is_raised_again_counts(fs, box, name):
    try:
        raise KeyError
    except KeyError as error:
        with pytest.raises(KeyError), contextlib.closing(fs.open(f"{name}/k", "wb")):
            raise error
    assert box.keys() == []


def test_an_exception_that_python_never_prints_gives_a_warning(fs, name):
    with pytest.warns(RuntimeWarning, match="nothing was stored"), pytest.raises(SystemExit), fs.open(f"{name}/k", "w"):
        raise SystemExit(0)


def test_a_collected_file_gives_one_warning(written, box):
    with pytest.warns(RuntimeWarning, match="collected without being closed") as seen:
        written()
        gc.collect(0)
    assert len(seen) == 1
    assert box.read("k") == b"old"


def test_a_table_that_fails_halfway_keeps_the_old_object(fs, box, name):
    import pyarrow.parquet

    table = pyarrow.table({"a": [1]})
    with (
        pytest.raises(KeyError, match="nothing was stored"),
        pyarrow.parquet.ParquetWriter(f"{name}/k", table.schema, filesystem=fs) as writer,
    ):
        writer.write_table(table)
        raise KeyError
    assert box.keys() == []


def test_a_pickled_reader_reopens_the_same_bytes(fs, box, name):
    box.write("k", b"0123456789")
    with fs.open(f"{name}/k") as file:
        file.read(4)
        pickled = pickle.dumps(file)
    assert pickle.loads(pickled).read() == b"456789"
    box.write("k", b"other")
    with pytest.raises(IntegrityError, match="changed"):
        pickle.loads(pickled)
