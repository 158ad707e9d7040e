"""The commands that inspect what was built: `verify` and `report`."""

from pathlib import Path

import click

from hgcompile.blueprint import load_blueprint
from hgcompile.cli.build import BLUEPRINT, force_option, out_dir_option
from hgcompile.cli.train import refuse_to_replace_run
from hgcompile.compiler.naming import package_name
from hgcompile.errors import UserError
from hgcompile.outputs import Output


@click.command()
@click.argument("path", metavar="BLUEPRINT", type=BLUEPRINT)
@out_dir_option
def verify(path: Path, out_dir: Path) -> None:
    """Test a built package against a brute-force reference.

    Imports the package in DIR and runs it on small random graphs: equivariance, agreement for every
    pool, and rank for the layers; the gradient, the minimiser and descent for HALO. A fault names
    the pair and the operator, and the exit status is 1.

    \b
    Example:
      hgcompile verify library.yaml
    """
    blueprint = load_blueprint(path)
    from hgcompile.audit.verify import verify_package

    folder = out_dir / package_name(blueprint.name)
    verdict = verify_package(blueprint, folder)
    click.echo("\n".join([verdict.table(), "", *verdict.notes]))
    if verdict.faults:
        remedy = "if it was edited, `hgcompile build --force` restores it"
        raise UserError(*verdict.faults, f"{folder}: the package is wrong; {remedy}")
    click.echo(f"{folder} passed all {len(verdict.results)} checks.")


@click.command()
@click.argument("path", metavar="BLUEPRINT_OR_RUN", type=BLUEPRINT)
@click.option(
    "-o",
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="The page to write. Default: <name>.html.",
)
@click.option(
    "--width",
    type=click.IntRange(min=1),
    metavar="N",
    help="The width that costs are first shown for. Default: the blueprint's train.width.",
)
@click.option(
    "--data",
    type=click.Path(path_type=Path),
    metavar="PATH",
    help="Where a run's data is, if it has moved.",
)
@force_option
def report(path: Path, out: Path | None, width: int | None, data: Path | None, force: bool) -> None:
    """Write an HTML page about a blueprint or a run.

    The page shows the schema, its operators and their cost. It is one file and needs no network.
    Given a run folder, it opens with the scores, the learning curve, and what each relation is
    worth to the model.

    \b
    Examples:
      hgcompile report library.yaml --width 128
      hgcompile report runs/dblp -o dblp.html
    """
    from hgcompile.audit.report import render_report

    if path.is_dir():
        from hgcompile.audit.run_summary import summarise
        from hgcompile.training.runs.run import open_run, trained_blueprint

        blueprint = trained_blueprint(path)
    elif data is not None:
        raise UserError("--data is for a run; give a run's folder, or leave it out")
    else:
        blueprint = load_blueprint(path)
    out = out or Path(f"{package_name(blueprint.name)}.html")
    if path.is_dir():
        refuse_to_replace_run(out, path, data)
    page = Output(out, "report", force, [("the blueprint", path)])
    summary = summarise(open_run(path), data, True) if path.is_dir() else None
    weights = summary.weights if summary else []
    page.write(render_report(blueprint, width or blueprint.train.width, weights, summary).encode())
    click.echo(f"Wrote {out}")
