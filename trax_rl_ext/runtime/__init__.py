"""All that happens around the engine: populations of runs, their loop, and their checkpoints."""
