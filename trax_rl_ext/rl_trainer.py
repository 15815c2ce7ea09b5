"""`python -m trax_rl_ext.rl_trainer`: `trax-rl train`, under the name that Trax's users type."""

import sys

from trax_rl_ext import cli

if __name__ == "__main__":
    sys.exit(cli.main(["train", *sys.argv[1:]]))
