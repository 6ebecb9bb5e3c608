"""Masked language modelling and next-sentence prediction, from ordinary text."""
