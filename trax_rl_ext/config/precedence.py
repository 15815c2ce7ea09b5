"""Keeps gin's short names for this package while another one registers the same."""

from typing import Any

from gin.selector_map import SelectorMap

from trax_rl_ext.config import gin_tables


def keep_short_names(other_package: str) -> None:
    """Makes gin take `Adam` for this package's, and the other's only by its whole name."""
    registry = gin_tables.registry()
    registry.__class__, registry.prefix = _OursFirst, f"{other_package}."
    for selector in [name for name, _ in registry.items() if name.startswith(registry.prefix)]:
        registry[selector] = registry.pop(selector)


class _OursFirst(SelectorMap):
    """Gin finds a selector that is in its map, but not in its tree, only by its whole name."""

    prefix = ""

    def __setitem__(self, selector: str, value: Any) -> None:
        if self._is_overshadowed(selector):
            self._selector_map[selector] = value
        else:
            super().__setitem__(selector, value)

    def minimal_selector(self, selector: str) -> str:
        is_in_tree = selector in self.matching_selectors(selector.rpartition(".")[2])
        return super().minimal_selector(selector) if is_in_tree else selector

    def _is_overshadowed(self, selector: str) -> bool:
        namesakes = self.matching_selectors(selector.rpartition(".")[2])
        return selector.startswith(self.prefix) and any(map(gin_tables.is_ours, namesakes))
