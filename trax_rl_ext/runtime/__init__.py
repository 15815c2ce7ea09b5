"""All that happens around the core: populations of runs, their loop, and their checkpoints."""
