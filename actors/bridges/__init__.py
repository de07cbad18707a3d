"""Bridges to what you already run. Import each from its own module: most need an extra."""
