"""Wan2.2's real architectures without their weights, as diffusers' conversion script describes them."""

from __future__ import annotations

from typing import Any

import torch
from diffusers import AutoencoderKLWan, UniPCMultistepScheduler, WanImageToVideoPipeline, WanTransformer3DModel
from transformers import AutoTokenizer, UMT5Config, UMT5EncoderModel

from feature_export.pretrained import POCKET_FOLDER

_TRANSFORMERS: dict[str, dict[str, Any]] = {
    "a14b": {"in_channels": 36},
    "ti2v_5b": {"in_channels": 48, "out_channels": 48, "num_attention_heads": 24, "num_layers": 30, "ffn_dim": 14336},
}
_VAES: dict[str, dict[str, Any]] = {
    "a14b": {},
    "ti2v_5b": {
        "base_dim": 160,
        "decoder_base_dim": 256,
        "z_dim": 48,
        "is_residual": True,
        "in_channels": 12,
        "out_channels": 12,
        "patch_size": 2,
        "scale_factor_spatial": 16,
        "latents_mean": [0.0] * 48,
        "latents_std": [1.0] * 48,
    },
}


def full_size_pipeline(backbone: str, device: str, park_on: str | None = None) -> WanImageToVideoPipeline:
    """Random weights made on `device`, or none on "meta". Each model then moves to `park_on`, if that is given."""

    def build(kind: Any, dtype: torch.dtype, *arguments: Any, **options: Any) -> Any:
        default = torch.get_default_dtype()
        torch.set_default_dtype(dtype)
        try:
            with torch.device(device):
                return kind(*arguments, **options).eval().requires_grad_(False).to(park_on or device)
        finally:
            torch.set_default_dtype(default)

    umt5 = UMT5Config(vocab_size=256384, d_model=4096, d_kv=64, d_ff=10240, num_layers=24, num_heads=64)
    experts = ("transformer", "transformer_2") if backbone == "a14b" else ("transformer",)
    return WanImageToVideoPipeline(
        tokenizer=AutoTokenizer.from_pretrained(POCKET_FOLDER / "tokenizer"),
        text_encoder=build(UMT5EncoderModel, torch.bfloat16, umt5),
        vae=build(AutoencoderKLWan, torch.float32, **_VAES[backbone]),
        scheduler=UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=3.0),
        boundary_ratio=0.9 if backbone == "a14b" else None,
        expand_timesteps=backbone == "ti2v_5b",
        **{name: build(WanTransformer3DModel, torch.bfloat16, **_TRANSFORMERS[backbone]) for name in experts},
    )
