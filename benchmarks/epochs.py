"""The time of an epoch of `hgcompile train`: `python benchmarks/epochs.py [OTHER_CHECKOUT]`.

Each checkout trains in a process of its own, and they take turns, an epoch at a time. With another
checkout, its blueprints serve for both.
"""

import contextlib
import io
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[1]
CASES = [(name, model) for name in ("DBLP", "ACM") for model in ("ehgn", "halo")]
WARM_UP, EPOCHS = 3, 15


class Enough(BaseException):
    pass


def work(schemas: Path) -> None:
    """After each epoch's validation, print the time since the last and wait for a turn."""
    from hgcompile.cli import main
    from hgcompile.training import loop

    validate, started = loop.validate, time.perf_counter()

    def timed(*arguments: object) -> object:
        nonlocal started
        metrics = validate(*arguments)
        print(time.perf_counter() - started, file=sys.__stdout__, flush=True)
        if input() == "stop":
            raise Enough
        started = time.perf_counter()
        return metrics

    loop.validate = timed
    for name, model in CASES:
        data, quiet = ROOT.parent / "shared" / "data" / "hgb" / name, io.StringIO()
        command = ["train", f"{schemas / name.lower()}.yaml", "--data", str(data), "--model", model]
        with (
            TemporaryDirectory() as folder,
            contextlib.suppress(Enough),
            contextlib.redirect_stdout(quiet),
            contextlib.redirect_stderr(quiet),
        ):
            main([*command, "--out", f"{folder}/run"], standalone_mode=False)


def compare(checkouts: list[Path]) -> None:
    workers = [
        subprocess.Popen(
            [sys.executable, __file__, "--work", str(checkouts[-1] / "schemas")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONPATH": str(checkout)},
        )
        for checkout in checkouts
    ]
    for name, model in CASES:
        seconds = [[float(worker.stdout.readline())] for worker in workers]
        for _ in range(WARM_UP + EPOCHS):
            for worker, times in zip(workers, seconds, strict=True):
                print("go", file=worker.stdin, flush=True)
                times.append(float(worker.stdout.readline()))
        for worker in workers:
            print("stop", file=worker.stdin, flush=True)
        ours, *others = (median(times[-EPOCHS:]) * 1000 for times in seconds)
        cells = [f"{other:.0f} ms ({other / ours:.2f}x)" for other in others]
        print("|", " | ".join([name, model, f"{ours:.0f} ms", *cells]), "|", flush=True)
    for worker in workers:
        worker.wait()


if __name__ == "__main__":
    if sys.argv[1:2] == ["--work"]:
        work(Path(sys.argv[2]))
    else:
        compare([ROOT, *(Path(folder).resolve() for folder in sys.argv[1:])])
