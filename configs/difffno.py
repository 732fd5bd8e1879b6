"""The paper's model, with the EDSR-baseline encoder, on DIV2K. These are the defaults.

python train.py --config configs/difffno.py
"""

from difffno_jax.config import Config

config = Config()
