"""Resizing, convolution, consistency and metrics. No Flax here."""
