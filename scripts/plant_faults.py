#!/usr/bin/env python3
"""Shows that the loom models can fail.

Plants every fault in one scratch copy of the source, and builds that once: each function that a
fault changes gets the faulty body beside its own, and an environment variable picks one. Each
fault's model must then pass with no fault picked, and fail with that one.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FAULTS = ROOT / "loom-tests" / "faults.toml"
# Under ROOT, so that cargo finds the `loom` alias from there.
SCRATCH = ROOT / "target" / "planted-faults"
TIME_LIMIT_SECONDS = 300
SIGNATURE = re.compile(r"^( *)(?:pub(?:\([\w: ]+\))? )?(?:unsafe )?fn [^{]*\{\n", re.M)
SWITCH = """
fn planted_fault() -> &'static str {
    static CHOSEN: std::sync::OnceLock<String> = std::sync::OnceLock::new();
    CHOSEN.get_or_init(|| std::env::var("PLANTED_FAULT").unwrap())
}
"""


@dataclass(frozen=True)
class Fault:
    name: str
    file: str
    old: str
    new: str
    model: str

    def branch(self) -> tuple[int, str]:
        """Where the body of its function starts, and the code to put there."""
        source = (ROOT / self.file).read_text()
        if source.count(self.old) != 1:
            sys.exit(f"{self.name}: `old` is not in {self.file} exactly once")
        for signature in SIGNATURE.finditer(source):
            # As rustfmt lays it out, a function ends at the first brace that is indented as it is.
            body = source[signature.end() : source.index(f"\n{signature[1]}}}", signature.start()) + 1]
            if self.old in body:
                faulty = body.replace(self.old, self.new)
                test = f"crate::planted_fault() == {json.dumps(self.name)}"
                # In a closure, so that its locals take no room on loom's small stacks unless it runs.
                return signature.end(), f"if {test} {{ return (move || {{\n{faulty} }})(); }}\n"
        sys.exit(f"{self.name}: `old` is not within one function's body")


def build(faults: list[Fault]) -> str:
    """Builds the models on a copy of the source that has `faults` in it, and gives the program."""
    if SCRATCH.exists():
        shutil.rmtree(SCRATCH)
    # `copy` gives new modification times, so cargo can't take an earlier build for this one.
    skipped = shutil.ignore_patterns("target", ".*", "mutants.out*")
    shutil.copytree(ROOT, SCRATCH, ignore=skipped, copy_function=shutil.copy)
    # From the end of each file, so that the other offsets stay good.
    for (offset, code), file in sorted(((fault.branch(), fault.file) for fault in faults), reverse=True):
        source = (SCRATCH / file).read_text()
        (SCRATCH / file).write_text(source[:offset] + code + source[offset:])
    lib = SCRATCH / "src" / "lib.rs"
    lib.write_text(f"#![allow(warnings)]\n{lib.read_text()}{SWITCH}")

    run = subprocess.run(
        ["cargo", "loom", "--test=models", "--no-run", "--message-format=json-render-diagnostics"],
        cwd=SCRATCH,
        # Shared with `cargo loom`, which has built the dependencies already.
        env=os.environ | {"CARGO_TARGET_DIR": str(ROOT / "loom-tests" / "target")},
        stdout=subprocess.PIPE,
        text=True,
        check=False,
    )
    if run.returncode != 0:
        sys.exit("the source doesn't compile with the faults in it")
    return next(filter(None, (json.loads(line).get("executable") for line in run.stdout.splitlines())))


def run_model(program: str, model: str, fault_name: str = "") -> str:
    """What the model printed."""
    try:
        return subprocess.run(
            [program, "--exact", model],
            env=os.environ | {"PLANTED_FAULT": fault_name},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=TIME_LIMIT_SECONDS,
            check=False,
        ).stdout
    except subprocess.TimeoutExpired:
        return f"no end after {TIME_LIMIT_SECONDS} s"


def has_passed(output: str) -> bool:
    return "test result: ok. 1 passed" in output


def is_caught(program: str, fault: Fault) -> bool:
    output = run_model(program, fault.model, fault.name)
    # Only the model's own verdict counts: not a crash, and not a hang.
    _, verdict, reason = output.partition(f"model {fault.model} FAILED: ")
    if verdict:
        words = " ".join(reason.splitlines()[:2])[:200]
    else:
        words = f"it survived {fault.model}" if has_passed(output) else f"no verdict: {output}"
    print(f"{'caught' if verdict else 'MISSED'}  {fault.name}\n        {words}", flush=True)
    return bool(verdict)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="try only the faults whose names have one of these")
    parser.add_argument("--check", action="store_true", help="only see that the patches still apply")
    args = parser.parse_args()

    faults = [Fault(**entry) for entry in tomllib.loads(FAULTS.read_text())["fault"]]
    if len({fault.name for fault in faults}) != len(faults):
        sys.exit(f"two faults in {FAULTS} have the same name")
    chosen = [fault for fault in faults if any(word in fault.name for word in args.words or [""])]
    if not chosen:
        parser.error(f"no fault in {FAULTS} has any of {args.words} in its name")
    for fault in faults:
        fault.branch()
    if args.check:
        print(f"{len(faults)} patches apply")
        return

    program = build(faults)
    models = sorted({fault.model for fault in chosen})
    with ThreadPoolExecutor(os.cpu_count()) as runners:
        caught = sum(runners.map(lambda fault: is_caught(program, fault), chosen))
        print(f"running their {len(models)} models with no fault", flush=True)
        outputs = runners.map(lambda model: run_model(program, model), models)
        broken = [f"{model}: {output}" for model, output in zip(models, outputs) if not has_passed(output)]
    if broken:
        sys.exit("\n".join([*broken, "each model must exist and pass with no fault planted"]))
    print(f"{caught} of {len(chosen)} faults caught")
    sys.exit(caught != len(chosen))


if __name__ == "__main__":
    main()
