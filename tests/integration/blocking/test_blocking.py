import asyncio
import inspect
import multiprocessing
import signal
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sts_sdk import InvalidArgument, NotFound, WebIdentity
from tests.support.witness import Witness, boto3_client

DATA = bytes(range(256)) * 25_000


@pytest.fixture
def box(minio, name):
    with minio.blocking_client() as client:
        yield client.create_bucket(name)


def script(minio, name, text):
    # In development mode, asyncio reports slow steps on a busy machine.
    start = "import logging; logging.getLogger('asyncio').setLevel(logging.ERROR)\n"
    start += f"from sts_sdk import blocking\nbucket = blocking.Client.from_env().bucket({name!r})\n"
    command = [sys.executable, "-X", "dev", "-c", start + inspect.cleandoc(text)]
    return subprocess.Popen(command, env=minio.environ("a"), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_everyday_work(box, tmp_path):
    box.put("a", DATA)
    box.download_file("a", tmp_path / "a")
    with box.stream("a") as body:
        box.put("b", body, part_size=5 << 20)
    with box.stream("b") as body:
        assert (body.info.size, b"".join(body)) == (len(DATA), (tmp_path / "a").read_bytes())
    assert [item.key for item in box.list(page_size=1)] == ["a", "b"]
    with box.listen(events="s3:ObjectRemoved:*") as events:
        assert box.delete_many(box.list()) == 2
        assert {next(events).key, next(iter(events)).key} == {"a", "b"}
    with pytest.raises(NotFound):
        box.get("a")


def test_the_callers_iterators_and_callbacks_stay_on_its_thread(box):
    database, threads = sqlite3.connect(":memory:"), set()
    rows = (row[0] for row in database.execute("select x'61' union all select x'62'"))
    box.put("k", rows, progress=lambda count: threads.add((threading.current_thread(), box.exists("k"))))
    assert (box.get("k").data, threads) == (b"ab", {(threading.current_thread(), True)})
    database.close()


def test_threads_share_one_client(minio, box):
    with minio.blocking_client() as client, ThreadPoolExecutor(8) as pool:
        bucket = client.bucket(box.name)
        list(pool.map(lambda number: bucket.put(f"k{number}", b"%d" % number), range(100)))
        assert list(pool.map(lambda number: int(bucket.get(f"k{number}").data), range(100))) == list(range(100))
        assert client.stats().exchanges == 1


async def test_it_works_where_a_loop_is_running(box):
    assert asyncio.get_running_loop()
    box.put("k", b"notebook")
    assert box.get("k").data == b"notebook"


def test_calling_it_from_its_own_loop_is_an_error_not_a_hang(minio, box):
    async def token():
        return box.get("token")

    with minio.blocking_client(identity=WebIdentity(token)) as client, pytest.raises(InvalidArgument, match="itself"):
        client.credentials()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_children(box):
    box.put("parent", b"before")
    children = [multiprocessing.get_context("fork").Process(target=box.put, args=(f"c{n}", DATA)) for n in range(3)]
    for child in children:
        child.start()
    for child in children:
        child.join(30)
    assert [child.exitcode for child in children] == [0, 0, 0]
    assert [item.key for item in box.list()] == ["c0", "c1", "c2", "parent"]


@pytest.mark.parametrize("waiting_in", ["the source", "the client"])
@pytest.mark.slow
def test_ctrl_c_aborts_an_upload(minio, box, waiting_in):
    sleeps = {"the source": ("", "time.sleep(60)"), "the client": ("async ", "await asyncio.sleep(60)")}[waiting_in]
    process = script(
        minio,
        box.name,
        """
        import asyncio, time
        {}def source():
            yield bytes(9 << 20)
            print("under way", flush=True)
            {}
        bucket.put("k", source())
    """.format(*sleeps),
    )
    witness = Witness(boto3_client(minio), box.name)
    assert (process.stdout.readline(), witness.uploads()) == ("under way\n", ["k"])
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=20)[1].splitlines()[-1] == "KeyboardInterrupt"
    assert (witness.uploads(), witness.keys()) == ([], [])


@pytest.mark.slow
def test_a_script_that_never_closes_exits_cleanly_even_with_late_work(minio, box):
    process = script(
        minio,
        box.name,
        """
        import atexit, threading, time
        bucket.put("early", b"")
        atexit.register(bucket.put, "at exit", bytes(1 << 20))
        threading.Thread(target=lambda: (time.sleep(0.3), bucket.put("late thread", bytes(1 << 20)))).start()
    """,
    )
    assert (process.communicate(timeout=30), process.returncode) == (("", ""), 0)
    assert [item.key for item in box.list()] == ["at exit", "early", "late thread"]


def output(process):
    try:
        return process.communicate(timeout=20)[0]
    finally:
        process.kill()


@pytest.mark.parametrize("action", ["sys.exit(3)", "asyncio.get_running_loop().stop()"])
@pytest.mark.slow
def test_a_callback_cannot_end_the_loop_thread(minio, box, action):
    text = f"""
        import asyncio, contextlib, sys
        async def progress(count):
            {action}
        with contextlib.suppress(SystemExit):
            bucket.put("k", b"data", progress=progress)
        print(bucket.get("k").data)
    """
    assert output(script(minio, box.name, text)) == "b'data'\n"


@pytest.mark.slow
def test_stuck_disk_work_does_not_hold_up_other_calls(minio, box):
    text = """
        import asyncio, threading
        async def source():
            for _ in range(20):
                asyncio.get_running_loop().run_in_executor(None, threading.Event().wait)
            yield bytes(1 << 20)
        bucket.put("k", source())
        print(bucket.stat("k").size)
    """
    assert output(script(minio, box.name, text)) == f"{1 << 20}\n"


@pytest.mark.slow
def test_a_call_while_the_interpreter_shuts_down_is_an_error_not_a_hang(minio, box):
    text = """
        import os
        class Late:
            def __del__(self, bucket=bucket, write=os.write):
                try:
                    bucket.exists("k")
                except Exception as error:
                    write(1, str(error).encode())
        bucket.exists("k")
        late = Late()
    """
    assert "shutting down" in output(script(minio, box.name, text))


@pytest.mark.slow
def test_a_forked_child_leaves_its_parents_calls_and_streams_alone(minio, box):
    box.put("k", DATA * 4)
    text = """
        import os
        from sts_sdk import InvalidArgument
        def fork():
            if child := os.fork():
                os.waitpid(child, 0)
            return child
        def leave_after(step):
            try:
                step()
            except InvalidArgument as error:
                print("fork" in str(error), flush=True)
                os._exit(0)
        def read():
            with bucket.stream("k") as body:
                fork()
                print(len(b"".join(body)), flush=True)
        leave_after(read)
        leave_after(lambda: bucket.put("small", b"x", progress=lambda count: fork()))
    """
    assert output(script(minio, box.name, text)) == f"True\n{len(DATA) * 4}\nTrue\n"


def test_deleting_a_listing_lists_again_until_it_is_empty(minio, box):
    box.put("x", b"")
    (witness := Witness(boto3_client(minio), box.name)).write("x/y")
    box.delete_many(box.list())
    assert witness.keys() == []
