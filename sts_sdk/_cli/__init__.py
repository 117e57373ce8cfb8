"""The `sts-sdk` command."""


def main() -> None:
    """The entry point."""
    from .demo import run

    run()
