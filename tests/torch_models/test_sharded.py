"""DTensors. One set of processes runs all the cases, which are in sharded_cases.py."""

import json
import subprocess
import sys
from pathlib import Path


def test_dtensors_match_the_unsharded_result_and_exchange_only_halos(tmp_path):
    script = Path(__file__).with_name("sharded_ranks.py")
    done = subprocess.run([sys.executable, script, tmp_path], capture_output=True, text=True)
    reports = [json.loads(path.read_text()) for path in sorted(tmp_path.glob("*.json"))]
    failures = [
        f"rank {rank}, {name}: {failure}"
        for rank, report in enumerate(reports)
        for name, failure in report.items()
        if failure
    ]
    assert not failures, "\n".join(failures)
    assert len(reports) == 4, done.stderr
    assert all(reports)
