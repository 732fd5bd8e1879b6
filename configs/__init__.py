"""Presets, installed as difffno_jax.presets. Each states only what differs from the defaults."""
