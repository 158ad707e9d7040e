"""The commands that read a blueprint and nothing else: `build`, `ops` and `json-schema`."""

import json
from pathlib import Path

import click
from click.shell_completion import CompletionItem

from hgcompile.blueprint import Blueprint, load_blueprint
from hgcompile.blueprint.budget import is_large
from hgcompile.blueprint.grammar import json_schema
from hgcompile.blueprint.schema import Relation
from hgcompile.compiler import listing
from hgcompile.compiler.operators import enumerate_pair
from hgcompile.compiler.wording import derivations, display
from hgcompile.errors import UserError, suggest

BLUEPRINT = click.Path(path_type=Path)

out_dir_option = click.option(
    "-o",
    "--out",
    "out_dir",
    type=click.Path(file_okay=False, path_type=Path),
    default="generated",
    show_default=True,
    metavar="DIR",
    help="The folder that holds generated packages.",
)
force_option = click.option(
    "--force", is_flag=True, help="Replace a file even if it is not as this command left it."
)


@click.command()
@click.argument("paths", metavar="BLUEPRINT...", type=BLUEPRINT, nargs=-1, required=True)
@out_dir_option
@click.option(
    "--check", is_flag=True, help="Write nothing; exit 1 if a package is stale or edited."
)
@click.option("--force", is_flag=True, help="Overwrite generated files that were edited by hand.")
def build(paths: tuple[Path, ...], out_dir: Path, check: bool, force: bool) -> None:
    """Compile blueprints into PyTorch packages.

    Each package goes to DIR/<name>/, with its operators listed in OPERATORS.md. Your own files in
    that folder are kept.

    \b
    Examples:
      hgcompile build library.yaml
      hgcompile build schemas/*.yaml --check
    """
    from hgcompile.compiler.build import compile_blueprint
    from hgcompile.compiler.type_graph import reach_warnings
    from hgcompile.compiler.writing import check_package, write_package

    if check and force:
        raise click.UsageError("--check writes nothing, so it cannot go with --force")
    problems: list[str] = []
    for blueprint in _load_all(paths):
        for warning in reach_warnings(blueprint):
            click.echo(warning, err=True)
        package = compile_blueprint(blueprint, is_large(blueprint.schema))
        folder = out_dir / package.name
        if check:
            differences = check_package(package, out_dir)
            problems += differences
            if not differences:
                click.echo(f"{folder} is up to date.")
            continue
        try:
            write_package(package, out_dir, force)
        except UserError as error:
            problems += error.problems
            continue
        click.echo(f"{display(blueprint.name)}: {listing.type_counts(blueprint.schema)}")
        click.echo(f"  {listing.totals(package.pairs)}")
        click.echo("  Bell check passed: every pair's count equals its product of Bell numbers")
        click.echo(f"  Wrote {folder}")
    if problems:
        raise UserError(*problems)


def _load_all(paths: tuple[Path, ...]) -> list[Blueprint]:
    """Every blueprint, or else the mistakes of them all."""
    from hgcompile.compiler.naming import package_name

    problems: list[str] = []
    by_package: dict[str, Blueprint] = {}
    for path in dict.fromkeys(paths):
        try:
            blueprint = load_blueprint(path)
        except UserError as error:
            problems += error.problems
            continue
        name = package_name(blueprint.name)
        if (other := by_package.setdefault(name.casefold(), blueprint)) is not blueprint:
            problem = f"{other.path} also builds the package {name!r}"
            problems.append(f"{blueprint.where('name')}: {problem}; give one another `name`")
    if problems:
        raise UserError(*problems)
    return list(by_package.values())


def _complete_type(ctx: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
    try:
        types = load_blueprint(ctx.params.get("path") or next(iter(ctx.args), "")).schema.types
    except UserError:
        return []
    return [CompletionItem(name) for name in types if name.startswith(typed) and name.isprintable()]


@click.command()
@click.argument("path", metavar="BLUEPRINT", type=BLUEPRINT)
@click.option(
    "--source", metavar="TYPE", shell_complete=_complete_type, help="Only from this type."
)
@click.option(
    "--target", metavar="TYPE", shell_complete=_complete_type, help="Only into this type."
)
@click.option(
    "--format",
    "style",
    type=click.Choice(["table", "markdown", "json"]),
    default="table",
    show_default=True,
    help="JSON always holds every operator.",
)
@click.option(
    "--summary/--full",
    default=None,
    help=f"Counts alone, or every operator. Default: counts for a whole schema of over "
    f"{listing.MAX_LISTED:,} operators.",
)
def ops(
    path: Path, source: str | None, target: str | None, style: str, summary: bool | None
) -> None:
    """List a blueprint's equivariant operators.

    Each has a signature, a contraction and an expansion. Each pair of types shows the product of
    Bell numbers that counts its operators.

    \b
    Examples:
      hgcompile ops library.yaml --source writes --target cites
      hgcompile ops library.yaml --format json
    """
    blueprint = load_blueprint(path)
    sources, targets = (
        _chosen(blueprint, "--source", source),
        _chosen(blueprint, "--target", target),
    )
    pairs = [enumerate_pair(s, t, blueprint.schema.pruning) for s in sources for t in targets]
    if summary is None:
        summary = source is None and target is None and listing.count(pairs) > listing.MAX_LISTED
    if style == "json":
        click.echo(listing.as_json(blueprint, pairs))
    elif style == "markdown":
        click.echo(listing.as_markdown(blueprint, pairs, summary).encode())  # A file: UTF-8.
    else:
        click.echo("\n".join([listing.as_table(pairs, summary), *derivations(blueprint.schema)]))


def _chosen(blueprint: Blueprint, option: str, name: str | None) -> list[Relation]:
    types = blueprint.schema.types
    if name is None:
        return list(types.values())
    if name not in types:
        raise UserError(f"{option}: {blueprint.path} has no type {name!r}; {suggest(name, types)}")
    return [types[name]]


@click.command("json-schema")
def print_json_schema() -> None:
    """Print the JSON Schema of blueprints, for editors.

    \b
    Example:
      hgcompile json-schema > blueprint.schema.json
    """
    click.echo(json.dumps(json_schema(), indent=2))
