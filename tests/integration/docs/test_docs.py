"""The docs' snippets run, their links lead somewhere, and the compatibility table matches the tests."""

import ast
import inspect
import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from tests.support.reference import anchors

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


SNIPPETS = {f"{page.stem}-{number}": code for page in PAGES for number, code in enumerate(blocks(page, "python"), 1)}
TEST_MODULES = {title: code for title, code in SNIPPETS.items() if "def test_" in code}


@pytest.fixture
def scratch(minio, tmp_path, monkeypatch, elsewhere):
    monkeypatch.chdir(tmp_path)
    for name, value in minio.environ("alice").items():
        monkeypatch.setenv(name, value)


@pytest.mark.usefixtures("scratch")
@pytest.mark.parametrize("snippet", [title for title in SNIPPETS if title not in TEST_MODULES])
@pytest.mark.slow
async def test_python_snippets(request, minio, name, snippet):
    code = SNIPPETS[snippet]
    if re.search(r"asyncio.run\(|__main__", code):  # whole programs
        Path("snippet.py").write_text(code)
        subprocess.run([sys.executable, "snippet.py"], check=True)
        return
    if "duckdb" in code:
        request.getfixturevalue("duckdb_with_httpfs")
    redis_url = request.getfixturevalue("valkey").url if "redis_url" in code else None
    async with minio.client() as client:
        await client.create_bucket("photos", exist_ok=True)
        given = {
            "Path": Path,
            "redis_url": redis_url,
            "app_secret": os.urandom(16).hex(),
            "bucket": await client.create_bucket(name),
            "endpoint": minio.endpoint,
            "role_arn": minio.role_arn,
            "id_token": minio.token("alice"),
            "issuer": minio.issuer.url,
            "client_id": minio.issuer.client_id,
            "refresh_token": minio.issuer.refresh_token("alice"),
        }
        if inspect.isawaitable(result := eval(compile(code, snippet, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), given)):
            await result


@pytest.mark.usefixtures("scratch")
@pytest.mark.slow
def test_the_snippets_that_are_tests():
    for title, code in TEST_MODULES.items():
        Path(f"test_{title}.py").write_text(code)
    subprocess.run([sys.executable, "-m", "pytest", "-p", "no:hypothesispytest"], check=True)


@pytest.mark.usefixtures("scratch")
@pytest.mark.slow
def test_the_command_line_session():
    [session] = blocks(ROOT / "docs/guides/command-line.md", "sh")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["sh", "-ec", session], env=os.environ | {"PATH": path}, check=True)
    assert Path("restored/hello.txt").read_text() == "hello\n"


@cache
def anchors_of(page):
    return set(anchors(re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)).values())


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md", ROOT / "benchmarks/results.md"], ids=lambda page: page.name
)
def test_links(page):
    for file, _, anchor in (link.partition("#") for link in re.findall(r"\]\(([^)]+)\)", page.read_text())):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            assert anchor in anchors_of(target), f"{file}#{anchor}"


@pytest.mark.parametrize("store", ["MinIO", "SeaweedFS", "Ceph"])
@pytest.mark.slow
def test_the_table_lists_exactly_the_expected_failures(store):
    calls = [node for file in Path(__file__).parents[1].rglob("*.py") for node in ast.walk(ast.parse(file.read_text()))]
    marks = [call.args for call in calls if isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "differs"]
    section = (ROOT / "docs/running/stores.md").read_text().split(f"## {store}\n")[1].split("\n## ")[0]
    rows = set(re.findall(r"^\| (.*?) \|", section, re.MULTILINE)) - {"Difference"}
    assert rows == {reason.value for name, reason in marks if name.value == store.lower()}
