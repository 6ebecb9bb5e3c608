"""Checkpoint formats. Each reads into, and writes from, one neutral record."""
