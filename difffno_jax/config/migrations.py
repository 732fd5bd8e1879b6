"""Converts a stored config (in weights, a checkpoint or config.json) to the current format version.

A stored config must describe the same model forever. So the tables here are literals that never change with
the config classes. To rename a field or add one, increase FORMAT_VERSION and append to `_MIGRATIONS`.
"""

from collections.abc import Callable, Mapping
from typing import Any

from difffno_jax.config.run import Config
from difffno_jax.errors import InputError

FORMAT_VERSION = 2

StoredConfig = dict[str, Any]
# Values by section and field. A section is named after the field that holds it. "model:lisr" applies to
# that kind only, and takes precedence over "model", which also applies to user-defined kinds.
FieldTable = Mapping[str, Mapping[str, Any]]

_VERSION_1_DEFAULTS: FieldTable = {
    "config": {"model": {}, "data": {}, "train": {}, "seed": 0, "init_from": None},
    "data": {
        "train": "div2k",
        "valid": "div2k",
        "min_scale": 1.0,
        "max_scale": 4.0,
        "asymmetric": 0.25,
        "pretrain_scales": [2, 3, 4],
        "patch": 48,
        "samples": 64,
        "window": 64,
        "candidates": 2,
        "grainy": 0,
        "faint": 0,
        "imperfect": 0,
        "degradation": None,
        "paired": False,
    },
    "train": {
        "steps": 300_000,
        "minutes": None,
        "batch_size": 16,
        "accumulation": 1,
        "workers": None,
        "precision": "auto",
        "loss": None,
        "optimizer": "muon",
        "learning_rate": 1e-3,
        "warmup": 0.02,
        "decay": "linear",
        "pretraining": 0,
        "weight_decay": 0.01,
        "perceptual": 0,
        "parts": [],
        "ema": 0.999,
        "log_every": 100,
        "checkpoint_every": 5000,
        "validate_every": 5000,
        "valid_scales": [2, 4],
        "valid_pictures": 8,
        "valid_side": 512,
    },
    "model": {"kind": "difffno", "encoder": {}, "max_scale": 4.0},
    "model:difffno": {
        "operator": {},
        "projection_width": 32,
        "conditioning": 4,
        "score": {},
        "diffusion": True,
    },
    "model:single_stage": {
        "spread": 0.05,
        "score": {"blocks": 0, "operator_width": 64, "operator": {"channels": 64}},
    },
    "model:lisr": {
        "encoder": {"width": 256, "blocks": 32, "residual_scale": 0.1, "scale_attention": True},
        "max_scale": 4.5,
        "interpolation": "learned",
        "kernel_size": 3,
        "heads": 16,
        "hidden": 64,
    },
    "model:metasr": {"width": 256},
    "model:liif": {"width": 256, "layers": 4},
    "model:lte": {"width": 256, "layers": 3},
    "model:srno": {"width": 256, "layers": 2, "heads": 16, "points": 64},
    "encoder": {"kind": "edsr", "width": 64},
    "encoder:edsr": {"blocks": 16, "residual_scale": 1.0, "scale_attention": False},
    "encoder:rdn": {"blocks": 16, "layers": 8, "growth": None, "scale_attention": False},
    "encoder:rcan": {"groups": 10, "blocks": 20, "reduction": 16, "scale_attention": False},
    "operator": {
        "layers": 2,
        "radius": 8,
        "alpha": 0.7,
        "attention_width": 16,
        "cell": 8,
        "channels": 16,
        "rebalancing": True,
        "cutoff": None,
        "attention": True,
    },
    "score": {
        "fold": 4,
        "width": 64,
        "blocks": 1,
        "operator_width": 32,
        "operator": {"layers": 1, "radius": 4, "cell": 4, "channels": 32},
        "steps": 4,
        "solver": "ats",
    },
}

# Each value reproduces the behavior of version 1.
_ADDED_IN_VERSION_2: FieldTable = {
    "config": {"stages": {}},
    "data": {"scales": [], "transforms": []},
    "train": {"losses": [{"name": "model", "weight": 1.0}]},
    "model": {"channels": 3, "value_ranges": None},
    "model:difffno": {"bound_std": True, "condition_on_contrast": False},
    "operator": {"learn_alpha": False},
    "score": {"detail_target": "noise"},
}


def _fill_missing_fields(stored: StoredConfig, section: str, *tables: FieldTable) -> StoredConfig:
    """Returns `stored`, with the fields that it omits at any depth taken from `tables`."""
    defaults: StoredConfig = {}
    for table in tables:
        defaults |= table.get(section, {})
        defaults |= table.get(f"{section}:{stored.get('kind', defaults.get('kind'))}", {})
    fields = defaults | stored
    for name, default in defaults.items():
        if isinstance(default, dict) and isinstance(fields[name], dict):
            fields[name] = _fill_missing_fields(fields[name], name, *tables)
    return fields


def _migrate_version_1(stored: StoredConfig) -> StoredConfig:
    """Early files of version 1 omit the fields that were added later."""
    return _fill_missing_fields(stored, "config", _VERSION_1_DEFAULTS, _ADDED_IN_VERSION_2)


# Each function converts the version that is its key to the next one.
_MIGRATIONS: Mapping[int, Callable[[StoredConfig], StoredConfig]] = {1: _migrate_version_1}


def migrate_config(stored: StoredConfig, version: int) -> StoredConfig:
    """Returns the fields of `stored`, which has format `version`, in the current format."""
    if version > FORMAT_VERSION:
        raise InputError(
            f"written by a newer difffno-jax, in format version {version}; "
            f"this one reads up to {FORMAT_VERSION}, so upgrade it"
        )
    if version < 1:
        raise InputError(f"the format version must be 1 or more; got {version}")
    for input_version in range(version, FORMAT_VERSION):
        stored = _MIGRATIONS[input_version](stored)
    return stored


def restore_config(stored: StoredConfig, version: int, custom_config: Config | None = None) -> Config:
    """Migrates `stored` from format `version`, and returns it as a `Config`.

    `custom_config` supplies the classes of user-defined kinds. Every value comes from `stored`.
    """
    fields = migrate_config(stored, version)
    if custom_config:
        fields = fields | {"model": custom_config.model.restore(fields["model"])}
    return Config(**fields)
