"""Semantic search: a collection's vectors in a folder, and the ways to find the nearest."""
