import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from hgcompile.audit import verify
from hgcompile.blueprint import load_blueprint, parse_blueprint
from hgcompile.cli import main
from hgcompile.compiler.build import compile_blueprint
from hgcompile.compiler.operators import enumerate_schema
from hgcompile.compiler.writing import write_package

TEXT = (
    "name: papers\nnodes: [author, paper]\nedges: {writes: [author, paper], cites: [paper, paper]}"
)
PAPERS = parse_blueprint(TEXT)
SCHEMAS = Path(__file__).parents[2] / "schemas"


def build(blueprint, out_dir):
    return write_package(compile_blueprint(blueprint), out_dir)


def plant(path, old, new, after=""):
    """Change the first `old` that follows `after` in a generated file."""
    text = path.read_text()
    start = text.index(old, text.index(after))
    path.write_text(text[:start] + new + text[start + len(old) :])


def faults(folder, blueprint=PAPERS):
    results = verify.verify_package(blueprint, folder).results
    return {(result.module, result.check): result.faults for result in results if result.faults}


@pytest.fixture
def folder(tmp_path):
    return build(PAPERS, tmp_path)


def plant_in_mix(folder, old, new):
    plant(folder / "layers.py", old, new, after="self.via_paper,")


@pytest.mark.parametrize(
    "blueprint",
    [
        load_blueprint(SCHEMAS / "library.yaml"),
        parse_blueprint("nodes: [alone]"),
        parse_blueprint(
            "nodes: [class, 用户]\nedges: {a|b: [class, class, 用户], one: [class]}\n"
            "operators: {diagonals: false, max_shared: 1, drop: [{source: one, target: a|b}]}"
        ),
    ],
    ids=["library", "no edges", "pruned"],
)
def test_a_fresh_build_passes(blueprint, tmp_path):
    assert faults(build(blueprint, tmp_path), blueprint) == {}


def test_swapped_indices(folder):
    plant_in_mix(folder, "=cites.paper1,", "=cites.paper0,")
    plant_in_mix(folder, "=cites.paper0,", "=cites.paper1,")
    found = faults(folder)
    # The basis is still complete and equivariant: only its labels are wrong.
    assert found.keys() == {
        ("EquivariantLayer", check) for check in ("agreement", "entries", "causality", "float32")
    }
    assert found["EquivariantLayer", "agreement"][:2] == (
        "cites -> paper, operator ab->a: differs from the reference with pool='sum'",
        "cites -> paper, operator ab->b: differs from the reference with pool='sum'",
    )


def test_a_dropped_operator(folder):
    plant_in_mix(folder, "=cites.aa_paper0,", "=0 * cites.aa_paper0,")
    assert faults(folder)["EquivariantLayer", "rank"][0] == (
        "cites -> paper, operator aa->a: computes nothing, so the pair has rank 4, not 5"
    )


def test_an_operator_that_the_layer_does_not_have(folder, tmp_path):
    drop = "\noperators: {drop: [{source: cites, target: cites, signature: ab->ba}]}"
    pruned = build(parse_blueprint(TEXT + drop), tmp_path / "pruned")
    (pruned / "__init__.py").write_text((folder / "__init__.py").read_text())
    found = faults(pruned)
    assert found["EquivariantLayer", "signatures"] == ("cites -> cites, operator ab->ba: missing",)
    assert "rank 14, not 15" in found["EquivariantLayer", "rank"][0]


def test_a_duplicated_operator(folder):
    plant_in_mix(folder, "=cites.paper1,", "=cites.paper0,")
    assert faults(folder)["EquivariantLayer", "rank"][0] == (
        "cites -> paper, operator ab->a: is not independent of ab->b, so the pair has rank 4, not 5"
    )


def test_an_operator_that_depends_on_numbering(folder):
    plant_in_mix(folder, "writes.paper,", "writes.paper.roll(1, 0),")
    found = faults(folder)["EquivariantLayer", "equivariance"]
    assert re.match(r"writes -> \w+, operator ab->b\w?: depends on how nodes", found[0])


def test_a_fault_in_one_pool_or_in_the_gradient_alone(folder):
    plant_in_mix(folder, "writes.paper,", 'writes.paper * (1 + (self.pool == "max")),')
    plant(folder / "layers.py", 'x["paper"],', 'x["paper"].detach(),', after="class Decoder")
    found = faults(folder)
    assert found.keys() == {
        ("EquivariantLayer", "agreement"),
        ("EquivariantLayer", "causality"),
        ("Decoder", "agreement"),
    }
    assert found["EquivariantLayer", "agreement"][0].endswith("with pool='max'")
    assert re.match(r"paper -> .*: its gradient differs", found["Decoder", "agreement"][0])


@pytest.mark.parametrize(
    ("file", "old", "new", "check"),
    [
        ("tuned", "= summed_outer(", "= -summed_outer(", ("EquivariantLayer", "agreement")),
        ("tuned", "(summed_outer(scaled", "(-summed_outer(scaled", ("Halo", "gradient")),
        ("native/layer", "POOLS.index(how)", "0", ("EquivariantLayer", "float32")),
        ("bags", "    if has_tails:", "    if False:", ("Readout", "agreement")),
    ],
)
def test_a_fault_in_the_gradient_of_weights_or_in_long_pools(folder, file, old, new, check):
    plant(folder / "runtime" / "kernels" / f"{file}.py", old, new)
    assert check in faults(folder)


def test_a_wrong_sign_in_halo(folder):
    plant(folder / "halo.py", "lam * (H[1, 0].T", "-lam * (H[1, 0].T", after='matrices["writes"]')
    found = faults(folder)
    assert {module for module, _ in found} == {"Halo"}
    assert [fault.split(":")[0] for fault in found["Halo", "gradient"]] == [
        "writes, slots (0, 1)",
        "writes, slots (1, 0)",
    ]


@pytest.mark.parametrize(("method", "check"), [("step_bound", "descent"), ("energy", "energy")])
def test_a_halo_method_that_is_off_by_a_factor(folder, method, check):
    with (folder / "halo.py").open("a") as file:
        file.write(f"Halo.{method} = lambda *args: 20 * BaseHalo.{method}(*args)\n")
    assert faults(folder).keys() == {("Halo", check)}


def test_a_solver_that_stops_short(folder):
    with (folder / "halo.py").open("a") as file:
        file.write("Halo.solve = Halo.forward\n")
    assert faults(folder).keys() == {("Halo", "minimiser")}


def test_wide_schemas_are_tested_by_shape(monkeypatch):
    edges = ", ".join(f"e{i}: [n{i % 3}, n{i % 4}]" for i in range(48))
    pairs = enumerate_schema(parse_blueprint(f"nodes: [n0, n1, n2, n3]\nedges: {{{edges}}}").schema)
    chosen, [note] = verify.choose_pairs(pairs)

    def signatures(pairs):
        return {tuple(operator.signature for operator in pair.operators) for pair in pairs}

    assert signatures(chosen) == signatures(pairs) and len(chosen) < 90
    assert sum(pair.source == pair.target for pair in chosen) == 52
    assert "each distinct shape" in note and f"{len(chosen)} of 2,704 pairs" in note
    monkeypatch.setattr(verify, "MAX_PER_PAIR", 10)
    chosen, notes = verify.choose_pairs(pairs)
    assert max(len(pair.operators) for pair in chosen) == 10 and "a random 10" in notes[1]


def test_a_large_schema_shows_its_progress_in_a_log_too(folder, monkeypatch, capsys):
    monkeypatch.setattr(verify, "_results", lambda *arguments: iter(()))
    verify.verify_package(PAPERS, folder)
    assert not capsys.readouterr().err
    monkeypatch.setattr(verify, "MAX_IN_FULL", 10)
    verify.verify_package(PAPERS, folder)
    assert "Verifying" in capsys.readouterr().err


def test_the_command_prints_a_table_and_exits_1_on_a_fault(folder, tmp_path):
    def run(text=TEXT, out_dir=tmp_path):
        (tmp_path / "papers.yaml").write_text(text)
        arguments = ["verify", str(tmp_path / "papers.yaml"), "-o", str(out_dir)]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        return result.exit_code, result.output

    status, output = run()
    assert status == 0
    assert re.search(r"EquivariantLayer +rank +ok +16 pairs against the Bell product", output)

    plant_in_mix(folder, "writes.paper,", "undefined,")
    status, output = run()
    assert status == 1 and re.search(r"agreement +FAILED", output)
    assert re.search(r"raised NameError: .* \(at layers\.py:\d+\)", output)

    assert "built from another schema" in run(TEXT.replace("cites", "quotes"))[1]
    assert "no generated package here" in run(out_dir=tmp_path / "elsewhere")[1]
    plant(folder / "layers.py", "class ", "clas ", after="\nclass ")
    assert "importing the package raised SyntaxError" in run()[1]
