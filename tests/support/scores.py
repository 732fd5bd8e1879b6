"""Scores of 8-bit images."""

from difffno_jax.imaging.metrics import psnr


def compute_psnr(a, b):
    return psnr(a / 255, b / 255)
