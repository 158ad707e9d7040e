"""The C source for other processors, with all warnings, and under AddressSanitizer."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from hgcompile.runtime.kernels.native import library

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the flags are for x86")

CHECK = """
import sys
from hgcompile.audit.kernel_checks import kernel_results
from hgcompile.blueprint import parse_blueprint
from hgcompile.compiler.importing import package_of

blueprint = parse_blueprint(sys.argv[1])
results = list(kernel_results(package_of(blueprint), blueprint.schema, operators=1))
assert results and all("native" in result.scope for result in results)
sys.exit("; ".join(fault for result in results for fault in result.faults) or 0)
"""
BLUEPRINT = "nodes: [u, v]\nedges: {p: [u, v], q: {nodes: [u, u], unordered: true}, r: [v, u]}"


@pytest.mark.parametrize("processor", ["-mavx512f", "-mavx2", "-mno-avx"])
def test_the_source_draws_no_warning(processor):
    units = [source for source in library.SOURCES if source.suffix == ".c"]
    flags = ["-std=gnu11", processor, "-Wall", "-Wextra", "-Werror", "-fsyntax-only"]
    subprocess.run(["cc", *flags, *units], check=True)


def test_the_kernels_pass_verify_under_address_sanitizer_with_the_shortest_vectors(tmp_path):
    runtime = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
    if not Path(runtime).is_absolute():
        pytest.skip("the compiler has no AddressSanitizer")
    (tmp_path / "cc.sh").write_text('exec cc "$@" -O1 -g -mno-avx -fsanitize=address\n')
    changes = {
        "CC": f"sh {tmp_path / 'cc.sh'}",
        "HGCOMPILE_KERNELS": "native",
        "OMP_NUM_THREADS": "1",
        "LD_PRELOAD": runtime,
        "ASAN_OPTIONS": "detect_leaks=0:intercept_strlen=0:malloc_context_size=0",
    }
    subprocess.run([sys.executable, "-c", CHECK, BLUEPRINT], env=os.environ | changes, check=True)
