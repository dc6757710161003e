"""The real programs that .ci/programs runs."""
