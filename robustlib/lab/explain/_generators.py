"""Two small generators of square images in [0, 1], and how they are trained."""

import copy
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, interpolate, leaky_relu, normalize, softplus

from robustlib._core.progress import progress
from robustlib.lab._settings import device
from robustlib.lab._training import train

LATENT = 16


def _halving(channels: int, *widths: int, activation: nn.Module) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for before, after in zip((channels, *widths), widths, strict=False):
        layers += [nn.Conv2d(before, after, 4, 2, 1), activation]
    return [*layers, nn.Flatten()]


class VAE(nn.Module):
    """A convolutional variational autoencoder; calling it decodes.

    Args:
        shape: an image's ``(channels, size, size)``, with a size that 4 divides.
        latents: their number.

    Example:
        >>> import torch
        >>> from robustlib.lab.explain import VAE
        >>> VAE((1, 28, 28))(torch.zeros(3, 16)).shape
        torch.Size([3, 1, 28, 28])
    """

    def __init__(self, shape: tuple[int, ...], latents: int = LATENT) -> None:
        super().__init__()
        hidden = 8 * latents
        channels, coarse = shape[0], (16, shape[1] // 4, shape[1] // 4)
        numbers = coarse[0] * coarse[1] * coarse[2]
        self.encoder = nn.Sequential(
            *_halving(channels, 16, 16, activation=nn.SiLU()),
            *(nn.Linear(numbers, hidden), nn.SiLU(), nn.Linear(hidden, 2 * latents)),
        )
        self.decoder = nn.Sequential(
            *(
                nn.Linear(latents, hidden),
                nn.SiLU(),
                nn.Linear(hidden, numbers),
                nn.SiLU(),
            ),
            nn.Unflatten(1, coarse),
            *(nn.Conv2d(16, 32, 3, padding=1), nn.SiLU()),
            *(
                nn.Conv2d(32, 16 * channels, 3, padding=1),
                nn.PixelShuffle(4),
                nn.Sigmoid(),
            ),
        )

    def forward(self, z: Tensor) -> Tensor:
        """The image of each latent."""
        return self.decoder(z)

    def encode(self, images: Tensor) -> Tensor:
        """The mean of each image's posterior."""
        return self.encoder(images).chunk(2, 1)[0]


def train_vae(
    images: Tensor, latents: int, epochs: int, noise: float
) -> Mapping[str, Tensor]:
    """``noise`` is the scale of the pixel noise that the likelihood assumes."""
    model = VAE(images.shape[1:], latents).to(device())

    def loss(model: VAE, x: Tensor) -> Tensor:
        mean, log_variance = model.encoder(x).chunk(2, 1)
        z = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        surprise = (mean.square() + log_variance.exp() - log_variance - 1).sum() / 2
        return ((model(z) - x).square().sum() / (2 * noise**2) + surprise) / len(x)

    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3, fused=True)
    history = train(
        model, loss, [images], optimizer, epochs=epochs, batch_size=64, seed=0
    )
    return {**model.state_dict(), "history": history}


class _Modulated(nn.Module):
    """A convolution whose input channels are scaled by a style, one for each image."""

    def __init__(self, before: int, after: int, *, demodulate: bool = True) -> None:
        super().__init__()
        self.style, self.demodulate = nn.Linear(64, before), demodulate
        self.weight = nn.Parameter(
            torch.randn(after, before, 3, 3) / (9 * before) ** 0.5
        )
        self.bias = nn.Parameter(torch.zeros(after, 1, 1))

    def forward(self, x: Tensor, w: Tensor) -> Tensor:
        style = 1 + self.style(w)
        x = conv2d(x * style[..., None, None], self.weight, padding=1)
        if self.demodulate:  # back to unit variance
            power = style.square() @ self.weight.square().sum((2, 3)).T
            x = x * (power + 1e-8).rsqrt()[..., None, None]
        return x + self.bias


class StyleGenerator(nn.Module):
    """A generator in the style of StyleGAN2 (Karras et al., 2020), with 16 latents.

    A mapping network turns the latent into a style, which modulates the convolutions
    that grow a learned constant into the image. It has no noise inputs.

    Args:
        shape: an image's ``(channels, size, size)``, with a size that 4 divides.

    Example:
        >>> import torch
        >>> from robustlib.lab.explain import StyleGenerator
        >>> StyleGenerator((1, 28, 28))(torch.ones(3, 16)).shape
        torch.Size([3, 1, 28, 28])
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.mapping = nn.Sequential(
            nn.Linear(LATENT, 64), nn.SiLU(), nn.Linear(64, 64)
        )
        self.constant = nn.Parameter(torch.randn(1, 32, shape[1] // 4, shape[1] // 4))
        self.coarse = nn.ModuleList([_Modulated(32, 32), _Modulated(32, 16)])
        self.fine = _Modulated(16, 16)
        self.to_pixels = _Modulated(16, 4 * shape[0], demodulate=False)

    def forward(self, z: Tensor) -> Tensor:
        """The image of each latent. Only the latent's direction matters."""
        x: Tensor
        w, x = self.mapping(normalize(z) * LATENT**0.5), self.constant
        for layer in self.coarse:
            x = leaky_relu(layer(x, w), 0.2)
        x = leaky_relu(self.fine(interpolate(x, scale_factor=2.0), w), 0.2)
        return nn.functional.pixel_shuffle(self.to_pixels(x, w), 2).sigmoid()


def train_gan(images: Tensor, steps: int) -> Mapping[str, Tensor]:
    """The non-saturating game, with a lazy R1 penalty; returns a running average."""
    shape, where = images.shape[1:], device()
    generator = StyleGenerator(shape).to(where, memory_format=torch.channels_last)  # type: ignore[call-overload]
    critic = nn.Sequential(
        *_halving(shape[0], 16, 32, activation=nn.LeakyReLU(0.2)),
        *(nn.Linear(2 * shape[1] ** 2, 64), nn.LeakyReLU(0.2), nn.Linear(64, 1)),
    ).to(where)
    average, history = copy.deepcopy(generator), torch.zeros(steps, device=where)
    images = images.to(where)
    for_generator, for_critic = (
        torch.optim.Adam(net.parameters(), lr=2e-3, betas=(0.5, 0.99), fused=True)
        for net in (generator, critic)
    )
    with progress("training", steps) as bar:
        for step in range(steps):
            real = images[torch.randint(len(images), (32,), device=where)]
            fake = generator(torch.randn(32, LATENT, device=where))
            on_real, on_fake = critic(real.requires_grad_(step % 8 == 0)), critic(fake)
            loss = softplus(-on_real).mean() + softplus(on_fake).mean()
            history[step] = loss.detach()
            if real.requires_grad:
                (slope,) = torch.autograd.grad(on_real.sum(), real, create_graph=True)
                loss = loss + 4 * slope.square().sum() / len(real)
            for_generator.zero_grad(), for_critic.zero_grad()
            loss.backward(inputs=list(critic.parameters()), retain_graph=True)
            softplus(-on_fake).mean().backward(inputs=list(generator.parameters()))
            for_generator.step(), for_critic.step()
            with torch.no_grad():
                for mean, weight in zip(
                    average.parameters(), generator.parameters(), strict=True
                ):
                    mean.lerp_(weight, max(0.005, 10 / (step + 10)))
            bar.update()
    return {**average.state_dict(), "history": history}
