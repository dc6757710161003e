"""Reads the Rust source, and holds it to the layers that CONTRIBUTING.md gives."""
