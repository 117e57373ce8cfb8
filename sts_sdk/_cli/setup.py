"""`sts-sdk setup`: writes a role that keeps each user to a home, CORS rules and an nginx configuration."""

import json
import re
import shlex
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from .._auth.oidc.provider import issuer_url
from .._auth.placeholders import fill, values_of
from .._auth.policy import Policy, cloud_policy, merged, statements_of
from .._base.arguments import parse_origin
from .._stores.setups import CLOUD_ROLE, SETUPS, Setup
from ..errors import InvalidArgument

_NGINX = """\
# Include this in a server block that has your listen, server_name and TLS lines.
ignore_invalid_headers off;  # metadata names may hold _ and . and are signed
large_client_header_buffers 4 64k;  # session tokens are long
client_max_body_size 0;

location / {{
    proxy_pass {upstream};  # no path, not even "/": nginx would re-encode the signed one
    proxy_set_header Host $http_host;  # signed, with its port
    proxy_set_header Connection "";  # or an upload that the store refuses early can end as 502
    proxy_http_version 1.1;
    proxy_request_buffering off;
    proxy_buffering off;
    proxy_buffer_size 16k;  # room for an object's metadata
    proxy_busy_buffers_size 16k;
{rules}
}}
"""
_EXPOSED = ["ETag", "Content-Range", "Accept-Ranges", "Content-Disposition", "x-amz-version-id"]


@click.command()
@click.option("--store", type=click.Choice(list(SETUPS), case_sensitive=False), required=True)
@click.option("--bucket", required=True, metavar="NAME", help="The bucket that holds the homes.")
@click.option("--home", required=True, metavar="PREFIX", help="Each user's folder, such as users/{sub}/.")
@click.option("--origin", "origins", multiple=True, metavar="URL", help="A site whose pages use links. Repeatable.")
@click.option("--issuer", metavar="URL", help="The OIDC provider, as in its tokens' iss claim.")
@click.option("--service", metavar="SUBJECT", help="Give the role to the backend alone, whose token has this subject.")
@click.option("--client-id", metavar="ID", help="The tokens' audience, for Ceph and AWS.")
@click.option("--account", metavar="ID", help="The account, for AWS.")
@click.option("--upstream", metavar="URL", help="Where nginx finds the store. By default its usual port on loopback.")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default=".", help="The folder to write to.")
@click.option("--force", is_flag=True, help="Replace files that differ.")
def setup(store: str, bucket: str, home: str, origins: Sequence[str], out: Path, force: bool, **flags: Any) -> None:
    """Write a role's policy, CORS rules and an nginx configuration, and say how to install them."""
    rules, home = SETUPS[store], read_home(bucket := bucket.strip(), home)
    origins = list(dict.fromkeys(read_origin(origin, "--origin") for origin in origins))
    values, steps = _values(rules, home, flags), rules.steps
    documents = _policies(rules, bucket, home, values)
    if origins:
        rule = {"AllowedOrigins": origins, "AllowedMethods": ["GET", "HEAD", "PUT", "POST", "DELETE"]}
        rule_extras = {"AllowedHeaders": ["*"], "ExposeHeaders": _EXPOSED, "MaxAgeSeconds": 3600}
        documents["cors.json"] = {"CORSRules": [rule | rule_extras]}
    else:
        steps = re.sub("\naws .*cors.json", "", steps) + "\n# There are no CORS rules: for browsers, pass --origin."
    files = {name: _json(document) for name, document in documents.items()}
    files["nginx.conf"] = nginx_conf(values["upstream"], rules.nginx, origins) if rules.upstream else rules.nginx
    if rules.upstream:
        steps += "\n# Include nginx.conf in a server block, and let no user reach the store past it."
    differing = [name for name in files if (out / name).exists() and (out / name).read_bytes() != files[name].encode()]
    if differing and not force:
        raise InvalidArgument(f"nothing was written: {out} has another {', '.join(differing)}. --force replaces them")
    out.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (out / name).write_bytes(text.encode())
    steps = steps.format(bucket=bucket, **{name: shlex.quote(value) for name, value in values.items()})
    click.echo(f"# Wrote {', '.join(files)}.")
    for note in _notes(rules, values, "".join(files.values()) + steps):
        click.echo(textwrap.fill(note, 120, initial_indent="# ", subsequent_indent="# "))
    click.echo(f"cd {shlex.quote(str(out.absolute()))}\n{steps}\n# Then prove it, with a user's token:")
    proof = ["sts-sdk", "doctor", "--bucket", bucket, f"--home={home}", *(f"--origin={one}" for one in origins)]
    click.echo(shlex.join(proof + ["--service-token-file=YOUR_TOKEN_FILE"] * ("service" in values)))


def read_home(bucket: str, home: str) -> str:
    """Read `--home`, which is a prefix as `Policy.for_prefix` takes it."""
    Policy.for_prefix(bucket, home := home.strip())
    if "{sub}" not in home:
        raise InvalidArgument(f"all users would share --home {home!r}: put {{sub}} in it, as in 'users/{{sub}}/'")
    return home


def read_origin(url: str, flag: str) -> str:
    """Read a URL with no path, and spell it as a browser's `Origin` does."""
    if (origin := parse_origin(url, flag)).path:
        raise InvalidArgument(f"{flag} {url!r} must have no path: give {origin.root}")
    return origin.root


def nginx_conf(upstream: str, rules: str = "", origins: Sequence[str] = ()) -> str:
    """What goes into the `server` block before a store that needs these `rules`."""
    if "$allowed_origin" in rules:
        tests = [f'if ($http_origin = "{origin}") {{ set $allowed_origin $http_origin; }}' for origin in origins]
        rules = "\n".join(['set $allowed_origin "";', *tests, rules])
    return _NGINX.format(upstream=upstream, rules=textwrap.indent(rules, "    "))


def _values(rules: Setup, home: str, flags: dict[str, str | None]) -> dict[str, str]:
    """The flags that this store uses. One that it needs and lacks gets a stand-in, which no token matches."""
    values = {name: value.strip() for name, value in flags.items() if value is not None}
    needed = re.findall(r"\{(issuer|client_id|account)\}", rules.steps + rules.principal)
    for name, value in values.items():
        if not value or not value.isprintable() or "${" in value:
            raise InvalidArgument(f"--{name.replace('_', '-')} is empty, or has a control character or '${{'")
        if name not in ("issuer", "service", *needed, "upstream" * bool(rules.upstream)):
            raise click.UsageError(f"--{name.replace('_', '-')} has no use on this store")
    if issuer := values.get("issuer"):
        parse_origin(issuer, "--issuer")
        values["issuer"] = issuer_url(issuer) + "/" * issuer.endswith("/")
    elif "{iss}" in home:
        raise click.UsageError("a --home with {iss} needs --issuer")
    if rules.upstream:
        values["upstream"] = read_origin(values.get("upstream", rules.upstream), "--upstream")
    return {name: f"YOUR_{name.upper()}" for name in needed + ["service"] * bool(rules.cannot_confine)} | values


def _policies(rules: Setup, bucket: str, home: str, values: dict[str, str]) -> dict[str, dict[str, Any]]:
    issuer, service = values.get("issuer", ""), values.get("service")
    provider, spellings = issuer.split("://")[-1], [issuer.rstrip("/"), issuer.rstrip("/") + "/"] * bool(issuer)
    key = {name: rules.claim.format(name=name, provider=provider) for name in ("iss", "aud", "sub")}
    prefix = home[: home.rfind("/", 0, home.index("{sub}")) + 1] if service else home
    policy = Policy.for_prefix(bucket, prefix) if prefix else Policy.for_bucket(bucket)
    text = cloud_policy(policy, CLOUD_ROLE if "account" in values else None) or policy.to_json()
    issuers = [values_of("{iss}", {"iss": one}) for one in spellings] or [{}]
    filled = [fill(text, {"{sub}": f"${{{key['sub']}}}", **one}) for one in issuers]
    statements = merged([statement for one in filled for statement in statements_of(one)])
    if service and prefix:  # to delete an account's unfinished uploads, which stores list only for a whole bucket
        action, arn = "s3:ListBucketMultipartUploads", f"arn:aws:s3:::{bucket}"
        statements.append({"Effect": "Allow", "Action": [action], "Resource": [arn, f"{arn}/"]})

    wanted = {"iss": spellings, "aud": values.get("client_id"), "sub": service}
    equal = {key[name]: wanted[name] for name in (*rules.pins, "sub") if wanted[name]}
    tests: dict[str, Any] = {"StringEquals": equal} if equal else {}
    if not service:
        tests["StringNotLike"] = {key["sub"]: "*/*"}  # its home would lie in another's
    if rules.principal:
        principal = {"Federated": [rules.principal.format(provider=provider, **values)]}
        trust = {"Effect": "Allow", "Action": ["sts:AssumeRoleWithWebIdentity"], "Principal": principal}
        documents = {"role-policy.json": statements, "trust-policy.json": [trust | {"Condition": tests}]}
    else:
        # A request's header can pass for a claim in a condition's key, but not in a variable.
        tests["ForAllValues:StringEquals"] = {name: f"${{{name}}}" for name in [*equal, key["sub"]]}
        documents = {"role-policy.json": [one | {"Condition": one.get("Condition", {}) | tests} for one in statements]}
    return {name: {"Version": "2012-10-17", "Statement": found} for name, found in documents.items()}


def _json(document: object) -> str:
    """With a space in a policy, some stores fail the signature of the request that installs it."""
    return json.dumps(document, indent="\t", separators=(",", ":")).replace(" ", "\\u0020") + "\n"


def _notes(rules: Setup, values: dict[str, str], written: str) -> list[str]:
    notes = [f"{rules.cannot_confine}."] * bool(rules.cannot_confine)
    if "service" in values:
        notes.append("The role is closed to users. It is your backend's, whose SignedIn(via=service) confines them.")
    else:
        notes.append("A subject with * or ? may reach other homes. If users can choose theirs, pass --service.")
    if "issuer" not in values:
        notes.append("The role is not pinned to an issuer: pass --issuer.")
    lacking = [name for name, value in values.items() if value == f"YOUR_{name.upper()}" and value in written]
    return notes + [f"Replace {values[name]}, or run this again with --{name.replace('_', '-')}." for name in lacking]
