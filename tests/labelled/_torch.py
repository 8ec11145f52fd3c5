"""What the labelled PyTorch rules share."""

import torch


def normal(seed, *shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(seed))


def leaf(data, dtype=torch.float64):
    return torch.as_tensor(data, dtype=dtype).clone().requires_grad_()


def leaves(seed, *shapes, dtype=torch.float64):
    source = torch.complex128 if dtype.is_complex else torch.float64
    return tuple(leaf(normal(100 * seed + i, *s, dtype=source), dtype) for i, s in enumerate(shapes))
