"""The docstrings of the public API are complete, and docs/reference/api.md is made from today's."""

import inspect
import re
import typing

import pytest

from tests.support import api, reference

CHAPTERS = [*api.MODULES, "pytest fixtures"]


def gaps(entry):
    """What an entry's docstring leaves out, or names in error."""
    if not (sections := entry.sections):
        return ["no docstring"]
    summary = entry.source.docstring.value
    if re.search(r"\b(As|as) in `|^As `|\bAs in\b|\bA (transfer|write|read) option", summary):
        return ["points elsewhere for its meaning"]
    if entry.title.startswith(("ClientOptions", "RedisCache.")):  # `Client` and `SharedCache` have their arguments
        return []

    def named(kind):
        return {item.name.lstrip("*") for section in sections if section.kind.value == kind for item in section.value}

    if "dataclass" in entry.source.labels or entry.is_options:
        fields = [name for name, one in entry.source.members.items() if one.is_attribute and not one.docstring]
        wanted, given = {name for name in fields if not name.startswith("_")}, named("attributes")
    elif entry.title.startswith("sts_"):  # a fixture, whose arguments are pytest's to pass
        wanted = given = set()
    else:
        wanted, given = {parameter.name for parameter in entry.parameters}, named("parameters")
        given |= {name for name in wanted if f"`{name}`" in summary.partition("\n")[0]}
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


def public_functions():
    for name, exported in api.exports().items():
        if inspect.isfunction(exported):
            yield name, exported
        elif inspect.isclass(exported):
            members = api.members(exported)
            if exported.__name__ not in api.NOT_BUILT_BY_USERS and not name.startswith("sts_sdk.blocking."):
                members["__init__"] = exported.__init__
            yield from ((f"{name}.{key}", one) for key, one in members.items() if inspect.isfunction(one))


def test_a_method_of_a_bucket_names_each_of_its_options():
    left_out = []
    for name, method in api.members(api.exports()["sts_sdk.Bucket"]).items():
        for options in typing.get_args(getattr(method, "__annotations__", {}).get("options")):
            left_out += [f"{name}: {key}" for key in options.__optional_keys__ if key not in method.__doc__]
    assert left_out == []


def test_the_client_has_the_defaults_that_it_states():
    client = api.exports()["sts_sdk.Client"]
    stated = re.findall(r"(\w+): .* By default ([\d,]+)( MiB)?", client.__doc__)
    stated = {name: int(number.replace(",", "")) << (20 if unit else 0) for name, number, unit in stated}
    config = vars(client("store.example").bucket("box")._target.config)
    assert stated == {name: value for name, value in config.items() if type(value) is int}


def test_no_signature_shows_a_private_name():
    signatures = {name: str(inspect.signature(function)) for name, function in public_functions()}
    assert "sts_sdk.UploadTicket.__init__" in signatures
    assert [name for name, text in signatures.items() if re.search(r"sts_sdk[\w.]*\._|, _[a-z]", text)] == []


@pytest.mark.slow
def test_every_type_in_a_signature_is_exported():
    entries = [entry for _, entries in reference.chapters().values() for entry in entries]
    used = set()
    for entry in (one for owner in entries for one in (owner, *owner.members)):
        for parameter in entry.parameters if not entry.title.startswith("sts_") else ():
            used |= reference.our_names(parameter.annotation)
    assert "Duration" in used
    assert used <= {entry.source.name for entry in entries}


def test_every_write_says_whether_it_is_safe_to_repeat():
    reads = ("get", "list", "presign", "stat", "stream", "exists", "missing_parts", "page", "usage")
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
    assert is_current, "docs/reference/api.md is stale: run scripts/make-reference, and commit it"
