"""Jobs built on the public API."""
