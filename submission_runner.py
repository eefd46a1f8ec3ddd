"""Runs one submission on one workload. The same as `algoperf run`; see `--help`."""

import sys

from algoperf.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["run", *sys.argv[1:]]))
