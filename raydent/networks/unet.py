"""The convolutional network of the spatial bridge's denoisers."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from raydent.geometry.radial_map import GRID_SIZE
from raydent.networks.layers import build_mlp, zero_init_last_layer
from raydent.networks.tensor_types import Images

_EMBEDDING_SIZE = 64
_LOCATION_CHANNEL_COUNT = 8


class _ResidualBlock(nn.Module):
    """Two convolutions, with a scale and a shift from the condition between them."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        self.norm = nn.GroupNorm(1, width, affine=False)
        self.modulation = nn.Linear(_EMBEDDING_SIZE, 2 * width)

    def forward(self, hidden: Images, embedding: Tensor) -> Images:
        scale, shift = self.modulation(embedding)[..., None, None].chunk(2, dim=1)
        modulated = torch.addcmul(shift, self.norm(self.first(functional.silu(hidden))), 1 + scale)
        return hidden + self.second(functional.silu(modulated))


class UNet(nn.Module):
    """Maps `channel_count` fields and `condition_size` values to one field, initially zero.

    It works on the latent's 32 x 32 grid, with `width` channels, and at two coarser levels.
    """

    def __init__(self, *, channel_count: int, condition_size: int, width: int) -> None:
        super().__init__()
        widths = (width, 3 * width // 2, 2 * width)
        self.embedding = build_mlp(condition_size, *[_EMBEDDING_SIZE] * 2, activation=nn.SiLU)
        self.locations = nn.Parameter(
            0.3 * torch.randn(1, _LOCATION_CHANNEL_COUNT, GRID_SIZE // 2, GRID_SIZE // 2)
        )
        self.stem = nn.Conv2d(4 * channel_count + _LOCATION_CHANNEL_COUNT, width, 3, padding=1)
        self.downsamplers = nn.ModuleList(
            nn.Conv2d(widths[level], widths[level + 1], 3, stride=2, padding=1) for level in (0, 1)
        )
        self.down_blocks = nn.ModuleList(_ResidualBlock(size) for size in widths[1:])
        self.context = nn.Linear(widths[2], _EMBEDDING_SIZE)
        self.middle_block = _ResidualBlock(widths[2])
        self.upsamplers = nn.ModuleList(
            nn.Conv2d(widths[level + 1], 4 * widths[level], 1) for level in (1, 0)
        )
        self.up_blocks = nn.ModuleList(_ResidualBlock(widths[level]) for level in (1, 0))
        self.head = zero_init_last_layer(
            nn.Sequential(nn.SiLU(), nn.Conv2d(width, 4, 3, padding=1))
        )

    def is_trained(self) -> bool:
        """Return whether the output can differ from zero. Synchronizes with the host."""
        return any(weight.any() for weight in self.head.parameters())

    def forward(self, fields: Images, conditions: Tensor) -> Images:
        embedding = functional.silu(self.embedding(conditions))
        locations = self.locations.expand(len(fields), -1, -1, -1)
        inputs = torch.cat([functional.pixel_unshuffle(fields, 2), locations], dim=1)
        hidden, skips = self.stem(inputs.contiguous(memory_format=torch.channels_last)), []
        for downsample, block in zip(self.downsamplers, self.down_blocks, strict=True):
            skips.append(hidden)
            hidden = block(downsample(hidden), embedding)
        # A summary of the whole tooth: it has one attachment or one chip, not one per cusp.
        embedding = embedding + self.context(functional.silu(hidden).mean(dim=(2, 3)))
        hidden = self.middle_block(hidden, embedding)
        for upsample, block in zip(self.upsamplers, self.up_blocks, strict=True):
            hidden = block(skips.pop() + functional.pixel_shuffle(upsample(hidden), 2), embedding)
        return functional.pixel_shuffle(self.head(hidden), 2).float()
