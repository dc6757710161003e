"""Runs the steps side by side, each within its time limit."""
