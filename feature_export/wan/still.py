"""A Wan VAE whose convolutions look only at the present, as pocket's do.

Its latent frame j encodes exactly video frame 4j, and decoding holds each of those frames four times. So it can work on
single images, which is many times cheaper.
"""

from __future__ import annotations

import copy

import torch
from diffusers import AutoencoderKLWan
from diffusers.models.autoencoders.autoencoder_kl_wan import WanCausalConv3d, patchify, unpatchify
from torch import Tensor, nn


def _over_time(vae: AutoencoderKLWan) -> list[tuple[str, WanCausalConv3d]]:
    return [(n, m) for n, m in vae.named_modules() if isinstance(m, WanCausalConv3d) and m.kernel_size[0] > 1]


def _of_the_present(name: str, weight: Tensor, bias: Tensor, taps: int) -> tuple[Tensor, Tensor]:
    """A convolution over `taps` frames that has only the last tap of `weight`."""
    whole = weight.new_zeros(*weight.shape[:2], taps, *weight.shape[3:])
    if name.endswith("time_conv"):  # Still images skip these, so they must pass the latest frame on unchanged.
        outputs, inputs = weight.shape[:2]
        whole[:, :, -1, 0, 0] = torch.eye(inputs).repeat(outputs // inputs, 1)
        return whole, torch.zeros_like(bias)
    whole[:, :, -1] = weight[:, :, -1]
    return whole, bias


@torch.no_grad()
def is_still(vae: AutoencoderKLWan) -> bool:
    """Told from the weights themselves. Wan2.2's own VAEs are not."""
    if vae.config.is_residual or vae.device.type == "meta":  # The residual kind also averages over time.
        return False
    for name, conv in _over_time(vae):
        weight, bias = _of_the_present(name, conv.weight, conv.bias, conv.kernel_size[0])
        if not (weight.equal(conv.weight) and bias.equal(conv.bias)):
            return False
    return True


class StillAutoencoder(nn.Module):
    """A Wan VAE without its taps on earlier frames. One that is `trained` keeps its taps on the present one."""

    def __init__(self, vae: AutoencoderKLWan, trained: bool = False) -> None:
        super().__init__()
        self.vae = copy.deepcopy(vae)
        for name, conv in _over_time(vae):
            _, rows, columns = conv.kernel_size
            flat = WanCausalConv3d(
                conv.in_channels, conv.out_channels, (1, rows, columns), padding=(0, rows // 2, columns // 2)
            )
            if trained:
                flat.load_state_dict({"weight": conv.weight[:, :, -1:], "bias": conv.bias})
            self.vae.set_submodule(name, flat)

    def encode(self, pixels: Tensor) -> Tensor:
        """Pixels in [-1, 1], (B, 3, H, W), to raw latents (B, C, h, w)."""
        moments = self.vae.quant_conv(self.vae.encoder(patchify(pixels[:, :, None], self.vae.config.patch_size)))
        return moments[:, : self.vae.config.z_dim, 0].float()

    def decode(self, latents: Tensor) -> Tensor:
        patches = self.vae.decoder(self.vae.post_quant_conv(latents[:, :, None]))
        return unpatchify(patches, self.vae.config.patch_size)[:, :, 0].float()

    @torch.no_grad()
    def as_video_vae(self, vae: AutoencoderKLWan) -> AutoencoderKLWan:
        """Copies these weights into `vae`, the model that this one was made from."""
        state = self.vae.state_dict()
        for name, conv in _over_time(vae):
            weight, bias = f"{name}.weight", f"{name}.bias"
            state[weight], state[bias] = _of_the_present(name, state[weight], state[bias], conv.kernel_size[0])
        vae.load_state_dict(state)
        return vae
