"""Solvers for three equations on the periodic unit interval or square.

Each maps a batch of initial fields to the fields at a later time, on the same grid.
Chapter: :doc:`/book/transport/wbm-navier-stokes`.
"""

import math

import torch
from torch import Tensor
from torch.fft import fftfreq, irfft2, rfft2, rfftfreq

from robustlib._core.progress import progress
from robustlib._core.validation import require_finite, require_floats, require_number

_COURANT = 1.0  # cells crossed in a step; the scheme is stable up to about 1.35


def navier_stokes(vorticity: Tensor, *, time: float, viscosity: float) -> Tensor:
    r"""Incompressible flow in the plane, from its vorticity ``[n, size, size]``.

    .. math:: \partial_t \omega + u \cdot \nabla \omega = \nu \Delta \omega, \qquad
        \omega = \partial_x u_y - \partial_y u_x, \qquad \nabla \cdot u = 0

    Axis 1 is :math:`x`. The method is pseudo-spectral, with the two-thirds rule against
    aliasing, fourth-order Runge–Kutta steps, and the viscous term integrated exactly.

    Example:
        >>> import torch
        >>> from robustlib.lab.equations import navier_stokes
        >>> wave = torch.sin(2 * torch.pi * torch.arange(16) / 16)
        >>> vortices = (wave[:, None] * wave)[None]  # they decay as exp(−8π²νt)
        >>> navier_stokes(vortices, time=1, viscosity=0.01).max()
        tensor(0.4540)
    """
    kx, ky = _wave_numbers(vorticity)
    size, squared = vorticity.shape[-1], kx**2 + ky**2
    kept = (kx.abs() < 2 * math.pi * size / 3) & (ky < 2 * math.pi * size / 3)
    inverse = torch.where(squared > 0, 1 / squared, 0)
    to_velocity = 1j * torch.stack([ky * inverse, -kx * inverse])[:, None] * kept
    to_slope = 1j * torch.stack(torch.broadcast_tensors(kx, ky))[:, None] * kept

    def advection(spectrum: Tensor) -> Tensor:
        velocity, slope = irfft2(to_velocity * spectrum), irfft2(to_slope * spectrum)
        return -rfft2((velocity * slope).sum(0)) * kept

    w = rfft2(vorticity)
    speed = irfft2(to_velocity * w).abs().sum(0).max().item()
    steps = math.ceil(require_number("time", time) * speed * size / _COURANT) + 1
    h = time / steps
    half = torch.exp(-require_number("viscosity", viscosity) * squared * h / 2)
    with progress("Navier–Stokes", steps) as bar:
        for _ in range(steps):
            a = advection(w)
            b = advection(half * (w + h / 2 * a))
            c = advection(half * w + h / 2 * b)
            d = advection(half**2 * w + h * half * c)
            w = half**2 * (w + h / 6 * a) + h / 3 * half * (b + c) + h / 6 * d
            bar.update()
    return irfft2(w)


def wave(displacement: Tensor, *, time: float) -> Tensor:
    r"""A membrane, ``[n, size, size]``, let go from rest: :math:`u_{tt} = \Delta u`.

    Each Fourier mode is multiplied by :math:`\cos(|k| t)`, which is exact.

    Example:
        >>> import torch
        >>> from robustlib.lab.equations import wave
        >>> ripple = torch.cos(2 * torch.pi * torch.arange(8) / 8).expand(1, 8, 8)
        >>> wave(ripple, time=0.5).allclose(-ripple, atol=1e-6)
        True
    """
    require_number("time", time)
    turns = torch.cos(torch.hypot(*_wave_numbers(displacement)) * time)
    return irfft2(rfft2(displacement) * turns)


def burgers(velocity: Tensor, *, time: float) -> Tensor:
    r"""Flow on a line, ``[n, size]``, with no viscosity: :math:`u_t + u u_x = 0`.

    It follows Lax and Oleinik's formula, which holds after shocks have formed too:
    :math:`u = (x - y)/t` at the :math:`y` that minimises
    :math:`\int_0^y u_0 + (x - y)^2/(2t)`. That is exact for data that is constant in
    each cell, and so of first order in the cell width for smooth data.

    Example:
        >>> import torch
        >>> from robustlib.lab.equations import burgers
        >>> step = torch.tensor([[1.0, 1, 1, 0, 0, 0, 0, 0]])  # its front moves at 1/2
        >>> burgers(step, time=0.25)[0, 2:5]
        tensor([1., 1., 0.])
    """
    require_floats("velocity", velocity)
    require_finite("velocity", velocity)
    require_number("time", time, zero=False)
    size = velocity.shape[-1]
    reach = math.ceil(velocity.abs().max().item() * time * size) + 1
    cells = torch.arange(-reach, size + reach, device=velocity.device) % size
    u = velocity[..., cells].double()
    potential = (u.cumsum(-1) - u / 2) / size  # at the centres
    best = torch.full_like(u[..., :size], torch.inf)
    answer = torch.zeros_like(best)
    for back in range(-reach, reach + 1):
        start, gap = slice(reach - back, reach - back + size), back / size
        inside = (gap - time * u[..., start]).clamp(-0.5 / size, 0.5 / size)
        speed = (gap - inside) / time
        action = potential[..., start] + u[..., start] * inside + time * speed**2 / 2
        best, answer = best.minimum(action), torch.where(action < best, speed, answer)
    return answer.to(velocity)


def _wave_numbers(fields: Tensor) -> tuple[Tensor, Tensor]:
    require_floats("fields", fields)
    require_finite("fields", fields)
    size = fields.shape[-1]
    if fields.shape[1:] != (size, size) or size % 2:
        raise ValueError(
            f"Fields must have shape [n, size, size] with an even size, got "
            f"{list(fields.shape)}. Add a batch axis, or resample them."
        )
    step = 1 / (2 * math.pi * size)
    kx, ky = (
        waves(size, step, dtype=fields.dtype, device=fields.device)
        for waves in (fftfreq, rfftfreq)
    )
    return kx[:, None], ky
