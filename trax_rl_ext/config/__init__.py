"""All that knows gin's insides: reading files, checking bindings, and taking them elsewhere.

Only `gin_tables` touches gin's private globals.
"""
