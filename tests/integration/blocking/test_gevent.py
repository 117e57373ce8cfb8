"""The blocking client in a program that gevent has patched, beside Django."""

import inspect
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

PATCH = "from gevent import monkey; monkey.patch_all()\n"
IMPORT = "from sts_sdk import WebIdentity, blocking\n"
CALL = "with blocking.Client.from_env() as early: early.list_buckets()\n"
ORDERS = {"patch first": PATCH + IMPORT, "import first": IMPORT + PATCH, "call first": IMPORT + CALL + PATCH}
SETUP = """
import os, pathlib, sys, gevent, gevent.event
bucket = blocking.Client.from_env().bucket(sys.argv[1])
"""
DJANGO = """
import django
from django.conf import settings
settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}})
django.setup()
from django.db import connection

def query():
    with connection.cursor() as cursor:
        return cursor.execute("select 42").fetchone()[0]
"""


@pytest.fixture(params=ORDERS)
def run(request, minio, name, box, tmp_path):
    def run(text, beside=""):
        program = ORDERS[request.param] + SETUP + beside + inspect.cleandoc(text)
        # gevent warns of any program that imported ssl before the patch.
        command = [sys.executable, "-W", "ignore:Monkey-patching ssl", "-c", program, name, tmp_path]
        done = subprocess.run(command, env=minio.environ("a"), capture_output=True, text=True, timeout=30)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    return run


def test_transfers_and_django_queries_mix(run, box):
    said = run(
        """
        data, folder, counts = os.urandom(11 << 20), pathlib.Path(sys.argv[2]), []
        (folder / "sent").write_bytes(data)
        bucket.upload_file("file", folder / "sent", progress=lambda count: counts.append((count, query())))
        bucket.download_file("file", folder / "received")
        assert (folder / "received").read_bytes() == data and sum(count for count, _ in counts) == len(data)
        bucket.put("rows", (b"%d" % query() for _ in range(2)))

        sys.setswitchinterval(1e-5)  # provokes races between the real threads

        def request(number):
            bucket.put("same", iter([bytes(300_000)]), progress=lambda count: query())
            return bucket.get("rows").data

        print({job.get() for job in [gevent.spawn(request, number) for number in range(50)]}, query())
    """,
        DJANGO,
    )
    assert said == "{b'4242'} 42"
    assert box.keys() == ["file", "rows", "same"]


def test_a_token_callable_is_a_greenlet_of_the_callers_hub(run):
    said = run(
        """
        hub, asked, answer = gevent.get_hub(), gevent.event.Event(), gevent.event.AsyncResult()

        def token():
            asked.set()
            print(query(), gevent.get_hub() is hub)
            return answer.get()

        gevent.spawn(lambda: asked.wait() and answer.set(open(os.environ["AWS_WEB_IDENTITY_TOKEN_FILE"]).read()))
        with blocking.Client.from_env(identity=WebIdentity(token, role_arn=os.environ["AWS_ROLE_ARN"])) as client:
            print(client.credentials().subject is not None)
    """,
        DJANGO,
    )
    assert said == "42 True\nTrue"


STALLED_UPLOAD = """
        import asyncio
        under_way = []

        async def source():
            yield bytes(9 << 20)
            under_way.append(True)
            await asyncio.sleep(60)

        def until_under_way():
            while not under_way:
                gevent.sleep(0.01)
"""


def test_a_timeout_from_another_greenlet_aborts_an_upload(run, box):
    said = run(f"""{STALLED_UPLOAD}
        timeout = gevent.Timeout(0)
        gevent.spawn(lambda: (until_under_way(), gevent.kill(main, timeout)))
        main = gevent.getcurrent()
        try:
            bucket.put("k", source())
        except gevent.Timeout as error:
            print(error is timeout, list(bucket.list_multipart_uploads("k")))
        with bucket.listen() as events, gevent.Timeout(0.1, False):
            next(events)
    """)
    assert said == "True []"
    assert box.uploads() == []
    assert box.keys() == []


def test_exit_aborts_a_greenlets_upload_and_a_forked_child_does_not_wait_for_it(run, box):
    said = run(f"""{STALLED_UPLOAD}
        def upload():
            try:
                bucket.put("k", source())
            except Exception as error:
                return str(error)

        job = gevent.spawn(upload)
        until_under_way()
        if not (child := os.fork()):
            bucket.put("child", b"")
            print(job.get(), flush=True)
            os._exit(0)
        os.waitpid(child, 0)
    """)
    assert "fork" in said
    assert box.uploads() == []
    assert box.keys() == ["child"]


def test_no_thread_is_in_a_hub_when_python_ends(minio, name, box):
    """Python unwinds such a thread without the GIL, which crashed about one exit in a hundred."""
    program = """
        import atexit, sys, time
        def in_hubs(sleep=time.sleep):
            sleep(0.1)
            print([frame for frame in sys._current_frames().values() if "gevent" in frame.f_code.co_filename])
        for step in in_hubs, lambda: bucket.put("late", b"1"), in_hubs:
            atexit.register(step)
    """
    program = inspect.cleandoc(program) + "\n" + PATCH + IMPORT + SETUP + "bucket.put('early', b'1')"
    command = [sys.executable, "-c", program, name]
    done = subprocess.run(command, env=minio.environ("a"), capture_output=True, text=True, timeout=30)
    assert done.stdout == "[]\n[]\n", done.stderr
    assert box.keys() == ["early", "late"]
