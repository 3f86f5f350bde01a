"""Times the whole demo against phe encrypting 7,000 numbers, on the same machine."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import phe

from fedstack.crypto import kernel


def phe_seconds(numbers: int = 7000, sample: int = 500) -> float:
    key, _ = phe.generate_paillier_keypair(n_length=2048)
    start = time.perf_counter()
    for number in range(sample):
        key.encrypt(number / 7)
    return (time.perf_counter() - start) * numbers / sample


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="loan_data.csv; by default, synthetic loans")
    data = parser.parse_args().data
    baseline = phe_seconds()
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "fedstack", "demo", "--out", folder]
        start = time.perf_counter()
        subprocess.run(command + (["--data", data] if data else []), check=True)
        seconds = time.perf_counter() - start
        stages = json.loads(Path(folder, "bank_a/metrics.json").read_text())["seconds"]
        peaks = {
            log.parent.name: re.findall(r"Peak memory: (\d+)", log.read_text())[-1]
            for log in Path(folder).glob("*/log.txt")
        }
    print(f"kernel {kernel.name()} ({kernel.backend()}); stages {stages}; peak MiB {peaks}")
    print(f"demo {seconds:.1f} s, phe {baseline:.1f} s, ratio {seconds / baseline:.2f}")


if __name__ == "__main__":
    main()
