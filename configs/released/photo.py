"""The recipe of `photo`: `small`, fine-tuned on random degradations and for a two-step sampler.

python train.py --config released/photo --config.data.train=IMAGES --config.data.valid=OTHER_IMAGES

docs/model-card.md has the data, the hardware and the time.
"""

from difffno_jax.config import Config, Data, Train
from difffno_jax.config.transform_presets import get_preset
from difffno_jax.config.transforms import JPEG, Branch, Noise, OneOf, WebP

ESTIMATOR_STAGE = {
    "model.max_scale": 5,
    "model.bound_std": False,
    "model.score.solver": "ddim",
    "model.score.detail_target": "residual",
    "train.minutes": 70,
}

SAMPLER_STAGE = {
    "data.min_scale": 2,
    "data.samples": 1,
    "data.window": 68,
    "train.parts": ("spread", "score"),
    "train.losses": ("model", "lpips=30", "adversarial=3", "sample_l1=30", "pattern=30"),
    "train.minutes": 30,
    "train.batch_size": 6,
    "train.accumulation": 2,
    "train.learning_rate": 1e-3,
    "train.weight_decay": 0.01,
    "train.ema": 0.99,
    "train.checkpoint_every": 200,
}

# Coarse color noise and low JPEG qualities converge slowest, so this mixture oversamples them.
COLOR_NOISE = Noise(std=(2, 10), correlation=(0.8, 3)), Noise(std=(3, 25), gray_fraction=(0, 0.8))
SEVERE_MIXTURE = OneOf(
    branches=(
        Branch(weight=93, transforms=get_preset("photo")),
        Branch(weight=4, transforms=(*COLOR_NOISE, JPEG(quality=(50, 95), probability=0.5))),
        Branch(weight=3, transforms=(JPEG(quality=(15, 50)),)),
    )
)

SECOND_ESTIMATOR_STAGE = {
    "data.transforms": (SEVERE_MIXTURE,),
    "train.parts": ("encoder", "operator", "interpolation", "widen", "activation", "to_rgb", "spread"),
    "train.minutes": 80,
    "train.learning_rate": 1.2e-3,
}

# Raises the weights of the most frequent inputs in use: clean and compressed photographs.
ANNEALING_MIXTURE = OneOf(
    branches=(
        Branch(weight=62, transforms=(SEVERE_MIXTURE,)),
        Branch(weight=18, transforms=()),
        Branch(weight=15, transforms=(JPEG(quality=(30, 85)),)),
        Branch(weight=2, transforms=(WebP(),)),
        Branch(weight=2, transforms=get_preset("area")),
        Branch(weight=1, transforms=get_preset("nearest")),
    )
)

ANNEALING_STAGE = SECOND_ESTIMATOR_STAGE | {
    "data.transforms": (ANNEALING_MIXTURE,),
    "train.minutes": 15,
    "train.learning_rate": 3e-4,
    "train.weight_decay": 0.01,
}

# Texture matters most for compressed inputs.
COMPRESSED_MIXTURE = OneOf(
    branches=(
        Branch(weight=60, transforms=get_preset("photo")),
        Branch(weight=40, transforms=(JPEG(quality=(50, 95), subsampling=0.8),)),
    )
)

SECOND_SAMPLER_STAGE = SAMPLER_STAGE | {
    "data.transforms": (COMPRESSED_MIXTURE,),
    "data.min_scale": 2.5,
    "data.patch": 40,
    "data.window": 100,  # in a smaller window, padding dominates the last stages of VGG
    "train.losses": ("model", "lpips=30", "adversarial=3", "sample_l1=20", "pattern=30"),
    "train.minutes": 40,
    "train.batch_size": 4,
    "train.ema": 0.995,
}

# The sampler stages omit small scales, where the standard deviation then becomes too low.
CALIBRATION_STAGE = {
    "data.window": 32,
    "train.parts": ("spread",),
    "train.minutes": 2,
    "train.learning_rate": 3e-4,
    "train.weight_decay": 0.01,
    "train.ema": 0.98,
}

THIRD_SAMPLER_STAGE = SECOND_SAMPLER_STAGE | {
    "model.condition_on_contrast": True,
    "data.min_scale": 2,
    "data.patch": 44,
    "train.losses": ("model", "lpips=60", "adversarial=4", "sample_l1=30", "pattern=60"),
    "train.minutes": 88,
    "train.ema": 0.998,
}

# The uncertainty head also produces the conditioning, so a calibration degrades the texture. This stage
# adapts the score network to the calibrated head, which it leaves unchanged.
SCORE_STAGE = THIRD_SAMPLER_STAGE | {
    "data.min_scale": 2.5,
    "data.patch": 40,
    "train.parts": ("score",),
    "train.minutes": 40,
    "train.learning_rate": 5e-4,
    "train.ema": 0.995,
}

config = Config(
    init_from="small",
    data=Data(max_scale=5, patch=32, samples=48, window=16, faint=0.02, transforms=get_preset("photo")),
    train=Train(
        loss="difffno_jax.training.losses.pixel:compute_l1_plus_rmse",
        learning_rate=1.5e-3,
        weight_decay=0.05,
        ema=0.998,
        checkpoint_every=1000,
        validate_every=50_000,
        valid_pictures=2,
    ),
    stages={
        "estimator": ESTIMATOR_STAGE,
        "sampler": SAMPLER_STAGE,
        "estimator_2": SECOND_ESTIMATOR_STAGE,
        "annealing": ANNEALING_STAGE,
        "sampler_2": SECOND_SAMPLER_STAGE,
        "calibration": CALIBRATION_STAGE,
        "sampler_3": THIRD_SAMPLER_STAGE | {"seed": 0},
        "calibration_2": CALIBRATION_STAGE | {"train.minutes": 3},
        "score": SCORE_STAGE,
    },
)
