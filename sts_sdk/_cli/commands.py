"""The command group, and the commands that run a sandbox or print credentials."""

import json
import shlex
import time
from collections.abc import Mapping

import click

from .. import blocking
from .._auth.environment import STATIC_KEYS
from . import doctor, execute, login, objects, setup, transfer
from .flags import with_client

_SANDBOX_TOKEN_SECONDS = 7 * 24 * 3600


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="sts-sdk")
def cli() -> None:
    """S3 on temporary credentials from an OIDC token."""


for _command in (
    *(objects.ls, objects.stat, objects.du, objects.rm, objects.mb, objects.rb, objects.presign),
    *(transfer.cat, transfer.cp, transfer.mv, transfer.sync),
    *(login.login, login.logout, execute.execute, setup.setup, doctor.doctor),
):
    cli.add_command(_command)


@cli.command()
def demo() -> None:
    """Show a token exchange, uploads and access control on a temporary MinIO."""
    from .demo import run

    run()


@cli.command()
@click.option("--store", type=click.Choice(["minio", "seaweedfs", "ceph"], case_sensitive=False), default="minio")
@click.option("--nodes", type=int, default=1, help="1, or 4 for a MinIO cluster.")
@click.option("--tls", is_flag=True, help="Serve https, under a throw-away CA.")
@click.option("--subject", default="tester", show_default=True, help="The token's subject.")
@click.option("--install-only", is_flag=True, help="Download the server if need be, print its path, and exit.")
def sandbox(store: str, nodes: int, tls: bool, subject: str, install_only: bool) -> None:
    """Run a store and an OIDC issuer until Ctrl-C, and print what to export."""
    from ..testing import Sandbox

    if install_only:
        return click.echo(Sandbox(store, nodes, tls).install())
    with Sandbox(store, nodes, tls) as running:
        try:
            click.echo(f"unset {' '.join(STATIC_KEYS)} AWS_PROFILE AWS_ENDPOINT_URL_S3")
            click.echo(_exports(running.environ(subject, ttl=_SANDBOX_TOKEN_SECONDS)))
            click.echo("# Ready. Paste the lines above into another shell. Ctrl-C removes everything.")
            while True:
                time.sleep(3600)
        except KeyboardInterrupt:
            return


@cli.command()
@click.option("--format", "form", type=click.Choice(["json", "shell"], case_sensitive=False), default="json")
@with_client
def credentials(client: blocking.Client, form: str) -> None:
    """Print temporary credentials, as JSON for credential_process or as shell exports."""
    keys = client.credentials()
    click.echo(json.dumps(keys.to_dict()) if form == "json" else _exports(keys.to_env()))


def _exports(variables: Mapping[str, str]) -> str:
    return "\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items())
