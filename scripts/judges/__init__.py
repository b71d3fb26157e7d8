"""Checks of aqlrt against outside tools and clients. `scripts/interop` runs them."""
