"""The `hgcompile` command. A command imports what it needs when it runs, so `build` stays quick."""

from typing import Any

import click

from hgcompile.cli.audit import report, verify
from hgcompile.cli.build import build, ops, print_json_schema
from hgcompile.cli.draft import infer, init
from hgcompile.cli.train import export, predict, train
from hgcompile.errors import UserError
from hgcompile.version import __version__


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UserError as error:
            click.echo(error, err=True)
            ctx.exit(1)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="hgcompile")
def main() -> None:
    """Compile a blueprint of node and edge types into equivariant PyTorch, and train it."""


main.add_command(train)
main.add_command(predict)
main.add_command(export)
main.add_command(build)
main.add_command(ops)
main.add_command(verify)
main.add_command(report)
main.add_command(print_json_schema)
main.add_command(infer)
main.add_command(init)
