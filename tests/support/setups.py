"""Follows the steps that `sts-sdk setup` prints."""

import json
import re
import shlex
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import boto3
from botocore import xform_name
from click.testing import CliRunner

from sts_sdk._cli.setup import setup
from sts_sdk.testing import Sandbox
from sts_sdk.testing._cluster.seaweedfs import SeaweedFs

SEAWEEDFS_BUCKET = "generated-role"


def run_aws_lines(printed, sandbox, **stand_ins):
    """Run each `aws` line through boto3, whose model also names the commands and flags of the AWS CLI."""
    keys = sandbox.root_credentials
    session = boto3.Session(keys.access_key, keys.secret_key, region_name="us-east-1")
    for line in re.findall(r"^aws (.*)", printed, re.MULTILINE):
        service, command, *words = shlex.split(line)
        client = session.client(service.removesuffix("api"), endpoint_url=sandbox.endpoint)
        model = client.meta.service_model
        [operation] = [one for one in model.operation_names if xform_name(one, "-") == command]
        members = model.operation_model(operation).input_shape.members
        arguments = {}
        for flag, word in zip(words[::2], words[1::2], strict=True):
            [member] = [one for one in members if f"--{xform_name(one, '-')}" == flag]
            text = Path(word[7:]).read_text() if word.startswith("file://") else stand_ins.get(word, word)
            parse = {"string": str, "list": str.split, "structure": json.loads}[members[member].type_name]
            arguments[member] = parse(text)
        getattr(client, xform_name(operation))(**arguments)


@contextmanager
def seaweedfs_with_generated_role():
    """SeaweedFS reads its roles only as it starts, which is slow. So the shared one has this role beside its own."""
    usual = SeaweedFs._iam

    def with_role(store, issuer):
        config = usual(store, issuer)
        with tempfile.TemporaryDirectory() as out:
            flags = f"--store seaweedfs --bucket {SEAWEEDFS_BUCKET} --home users/{{sub}}/ --service backend"
            printed = CliRunner().invoke(setup, [*flags.split(), "--issuer", issuer, "--out", out]).output
            for section, entry in re.findall(r"^# (policies|roles): (\{.*?\})$", printed, re.MULTILINE | re.DOTALL):
                filled = re.sub(r"[\w-]+\.json", lambda name: Path(out, name[0]).read_text(), entry.replace("#", ""))
                config[section].append(json.loads(filled))
        return config

    with mock.patch.object(SeaweedFs, "_iam", with_role):
        sandbox = Sandbox("seaweedfs").start()
    with sandbox:
        yield sandbox
