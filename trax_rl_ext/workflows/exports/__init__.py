"""Writes a policy as a file that runs without this package.

`program` traces one step of acting, `onnx_file` and `saved_model` write it in their formats, and
`verification` compares the result with the policy before `destination` keeps it.
"""

from trax_rl_ext.workflows.exports.export import Export, export_policy

__all__ = ["Export", "export_policy"]
