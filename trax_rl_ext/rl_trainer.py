"""`python -m trax_rl_ext.rl_trainer`: `trax-rl train`, under the name that Trax's users type."""

import sys

import trax_rl_command

if __name__ == "__main__":
    sys.exit(trax_rl_command.main(["train"]))
