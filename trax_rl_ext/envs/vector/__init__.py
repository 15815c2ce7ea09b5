"""Gymnasium's vector environments, which step many episodes in one call."""
