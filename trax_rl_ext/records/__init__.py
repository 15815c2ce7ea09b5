"""The run folder: config, metrics, TensorBoard events, checkpoints and summary."""
