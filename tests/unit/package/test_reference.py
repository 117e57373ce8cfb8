"""The docstrings of the public API are complete, and docs/api.md is made from today's."""

import inspect
import re

import pytest

from tests.support import api, reference

CHAPTERS = [*api.MODULES, "pytest fixtures"]


def gaps(entry):
    """What an entry's docstring leaves out, or names in error."""
    if not (sections := entry.sections):
        return ["no docstring"]
    summary = entry.source.docstring.value
    if re.match(rf"As `[\w.]+\.{entry.title.rpartition('.')[2]}`\.", summary):  # the same method of another class
        return []

    def named(kind):
        return {item.name.lstrip("*") for section in sections if section.kind.value == kind for item in section.value}

    if "dataclass" in entry.source.labels:
        fields = [name for name, one in entry.source.members.items() if one.is_attribute and not one.docstring]
        wanted, given = {name for name in fields if not name.startswith("_")}, named("attributes")
    elif entry.title.startswith("sts_"):  # a fixture, whose arguments are pytest's to pass
        wanted = given = set()
    else:
        wanted, given = {parameter.name for parameter in entry.parameters}, named("parameters")
    found = [f"lacks {name}" for name in sorted(wanted - given)] + [f"has no {name}" for name in sorted(given - wanted)]
    states_result = summary.startswith("Return ") or any(one.kind.value in ("returns", "yields") for one in sections)
    if entry.source.is_function and str(entry.source.returns) != "None" and not states_result:
        found.append("lacks its result")
    return found


@pytest.mark.parametrize("chapter", CHAPTERS)
@pytest.mark.slow
def test_arguments_fields_and_results_are_documented(chapter):
    entries = [one for entry in reference.chapters()[chapter][1] for one in (entry, *entry.members)]
    faults = [f"{entry.title}: {', '.join(found)}" for entry in entries if (found := gaps(entry))]
    assert not faults, "\n".join(faults)


def test_every_write_says_whether_it_is_safe_to_repeat():
    reads = ("get", "list", "presign", "stat", "stream", "exists", "missing_parts")
    methods = api.members(api.exports()["sts_sdk.Bucket"]).items()
    writes = {
        name: method.__doc__ for name, method in methods if inspect.isfunction(method) and not name.startswith(reads)
    }
    assert "put" in writes
    assert [name for name, text in writes.items() if not re.search(r"safe\s+to\s+retry|a repeat", text)] == []


@pytest.mark.slow
def test_the_reference_has_every_name_that_exists_at_run_time():
    headings = set(re.findall(r"^#{3,4} (?:[a-z]+\.)?(\S+)$", reference.render(), re.MULTILINE))
    wanted = set(api.fixtures())
    for path, exported in api.exports().items():
        wanted.add(name := path.rpartition(".")[2])
        members = api.members(exported) if inspect.isclass(exported) else {}
        wanted |= {f"{name}.{key}" for key, one in members.items() if inspect.isfunction(one) and key[0] != "_"}
    assert wanted - headings == {"Client.close"}  # the blocking client's `aclose`


@pytest.mark.slow
def test_the_reference_is_up_to_date():
    is_current = reference.PAGE.read_text(encoding="utf-8") == reference.render()
    assert is_current, "docs/api.md is stale: run scripts/make-reference, and commit it"
