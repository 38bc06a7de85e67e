"""Print which kernels' machine code or launch geometry differs between two commits. It needs no GPU.

The problems are the GPU rows of the working tree's benchmark.
Exits with 0 if all are the same, 1 if some differ, and 2 if any could not be compared.
"""

import argparse
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

from machine_code import commits, differences
from machine_code.records import Failure

SAME, DIFFERENT, FAILED = 0, 1, 2


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", help="a commit, or a folder that holds src/halotile")
    parser.add_argument("new", nargs="?", default=commits.ROOT, help="another (default: the working tree)")
    parser.add_argument("--gpu", default="h100", help="whose limits and architecture to use (default: h100)")
    parser.add_argument(
        "--only",
        action="append",
        default=[],
        metavar="PATTERN",
        help="problems to compare, such as 'signal/*' or depthwise/mamba2; may be repeated",
    )
    return parser.parse_args()


def compare(arguments: argparse.Namespace) -> int:
    # These load the working tree. If it is broken, that must count as a failure and not as a difference.
    from machine_code import problems

    from halotile.runtime.gpus import find_gpu

    try:
        arch = find_gpu(arguments.gpu).arch
    except ValueError as error:
        raise Failure(error) from None
    chosen = problems.select(arguments.only)
    print(f"Compiling for {arch} what the disk cache lacks...", file=sys.stderr)
    with ThreadPoolExecutor() as pool:
        # From opposite ends, so that each finds in the cache what the other has compiled.
        old_job = pool.submit(commits.outcomes, arguments.old, chosen, arguments.gpu)
        new_job = pool.submit(commits.outcomes, arguments.new, chosen[::-1], arguments.gpu)
        olds, news = old_job.result(), new_job.result()

    verdicts = []
    for problem in chosen:
        old, new = olds[problem.name], news[problem.name]
        sides = (arguments.old, old), (arguments.new, new)
        errors = [f"failed on {revision}: {outcome.error}" for revision, outcome in sides if outcome.error]
        lines = errors or differences.describe(old.launches, new.launches)
        if lines:
            print(problem.name, *lines, sep="\n  ")
            verdicts.append(FAILED if errors else DIFFERENT)
        else:
            verdicts.append(SAME)
    same, different, failed = map(verdicts.count, (SAME, DIFFERENT, FAILED))
    print(f"Problems on {arch}: {same} same, {different} different, {failed} failed")
    return max(verdicts)


def main() -> int:
    try:
        return compare(parse())
    except Failure as error:
        print(f"kernel_diff: error: {error}", file=sys.stderr)
    except Exception:  # Python would exit with 1, which means "different".
        traceback.print_exc()
    return FAILED


if __name__ == "__main__":
    sys.exit(main())
