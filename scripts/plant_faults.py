#!/usr/bin/env python3
"""Shows that the loom models can fail.

Plants each fault in a scratch copy of the source, one at a time, and runs the one model that must
catch it. Fails if a patch no longer applies, doesn't compile, or gets past its model.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FAULTS = ROOT / "loom-tests" / "faults.toml"
# Under ROOT, so that cargo finds the `loom` alias from there.
SCRATCH = ROOT / "target" / "planted-faults"
# Each model runs for a moment, so the time goes in compiling.
QUICK_BUILD = [
    "--config=profile.release.opt-level=0",
    "--config=profile.release.package.eager-pool.opt-level=0",
]
TIME_LIMIT_SECONDS = 900


@dataclass(frozen=True)
class Fault:
    name: str
    file: str
    old: str
    new: str
    model: str


def run_models(models: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        ["cargo", "loom", *QUICK_BUILD, "--test=models", "--", "--exact", *models],
        cwd=SCRATCH,
        env=os.environ | {"CARGO_TARGET_DIR": str(ROOT / "loom-tests" / "target")},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=TIME_LIMIT_SECONDS,
        check=False,
    )


def make_scratch_copy() -> None:
    if SCRATCH.exists():
        shutil.rmtree(SCRATCH)
    # `copy` gives new modification times, so cargo can't take a patched build for a fresh one.
    skipped = shutil.ignore_patterns("target", ".*", "mutants.out*")
    shutil.copytree(ROOT, SCRATCH, ignore=skipped, copy_function=shutil.copy)


def plant(fault: Fault) -> tuple[bool, str]:
    """Whether the fault's model caught it, and what was said."""
    path = SCRATCH / fault.file
    source = path.read_text()
    path.write_text(source.replace(fault.old, fault.new))
    try:
        run = run_models([fault.model])
    finally:
        path.write_text(source)
    if run.returncode == 0:
        return False, f"it survived {fault.model}"
    # Only the model's own verdict counts: not a compiler error, and not a crash.
    _, verdict, reason = run.stdout.partition(f"model {fault.model} FAILED: ")
    if not verdict:
        return False, f"its model gave no verdict:\n{run.stdout}"
    return True, " ".join(reason.splitlines()[:2])[:160]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="plant only the faults whose names have one of these")
    parser.add_argument("--check", action="store_true", help="only see that the patches still apply")
    args = parser.parse_args()

    faults = [Fault(**entry) for entry in tomllib.loads(FAULTS.read_text())["fault"]]
    faults = [fault for fault in faults if any(word in fault.name for word in args.words or [""])]
    if not faults:
        parser.error(f"no fault in {FAULTS} has any of {args.words} in its name")
    stale = [fault for fault in faults if (ROOT / fault.file).read_text().count(fault.old) != 1]
    if stale:
        sys.exit("\n".join(f"{f.name}: `old` is not in {f.file} exactly once" for f in stale))
    if args.check:
        print(f"{len(faults)} patches apply")
        return

    make_scratch_copy()
    models = sorted({fault.model for fault in faults})
    clean = run_models(models)
    if clean.returncode != 0 or f"ok. {len(models)} passed" not in clean.stdout:
        sys.exit(f"{clean.stdout}\nthe {len(models)} models must exist and pass with no fault planted")

    caught = 0
    for fault in faults:
        is_caught, words = plant(fault)
        caught += is_caught
        print(f"{'caught' if is_caught else 'MISSED'}  {fault.name}\n        {words}", flush=True)
    print(f"{caught} of {len(faults)} faults caught")
    sys.exit(caught != len(faults))


if __name__ == "__main__":
    main()
