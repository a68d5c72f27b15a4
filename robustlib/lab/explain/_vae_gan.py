"""An autoencoder whose pictures a critic keeps sharp."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from robustlib.lab._settings import device
from robustlib.lab._training import train


def _reader(shape: tuple[int, ...], outputs: int, local: bool) -> nn.Sequential:
    """``outputs`` numbers for the whole picture, or for each patch of 4 by 4 pixels."""
    channels, size = shape[:2]
    halving = [
        *(nn.Conv2d(channels, 16, 4, 2, 1), nn.LeakyReLU(0.2)),
        *(nn.Conv2d(16, 32, 4, 2, 1), nn.LeakyReLU(0.2)),
    ]
    if local:
        return nn.Sequential(*halving, nn.Conv2d(32, outputs, 3, 1, 1), nn.Flatten())
    hidden = nn.Flatten(), nn.Linear(2 * size**2, 128), nn.LeakyReLU(0.2)
    return nn.Sequential(*halving, *hidden, nn.Linear(128, outputs))


class Autoencoder(nn.Module):
    """The encoder and decoder of a VAE-GAN; calling it decodes.

    Args:
        shape: an image's ``(channels, size, size)``, with a size that 4 divides.
        latents: their number.
        local: give each patch of 4 by 4 pixels that many latents of its own. Small
            marks then survive, even when there are few pictures to learn from.

    Example:
        >>> import torch
        >>> from robustlib.lab.explain import Autoencoder
        >>> Autoencoder((1, 28, 28), 16)(torch.zeros(3, 16)).shape
        torch.Size([3, 1, 28, 28])
    """

    def __init__(
        self, shape: tuple[int, ...], latents: int, *, local: bool = False
    ) -> None:
        super().__init__()
        channels, patches = shape[0], (shape[1] // 4, shape[1] // 4)
        self.encoder = _reader(shape, 2 * latents, local)
        if local:
            self.sketch = nn.Sequential(
                nn.Unflatten(1, (latents, *patches)),
                *(nn.Conv2d(latents, 32, 3, padding=1), nn.SiLU()),
                *(nn.Conv2d(32, 32, 3, padding=1), nn.SiLU()),
            )
        else:
            self.sketch = nn.Sequential(
                *(nn.Linear(latents, 192), nn.SiLU()),
                *(nn.Linear(192, 32 * patches[0] * patches[1]), nn.SiLU()),
                nn.Unflatten(1, (32, *patches)),
            )
        self.paint = nn.Sequential(
            *(nn.ConvTranspose2d(32, 16, 4, 2, 1), nn.SiLU()),
            *(nn.Conv2d(16, 4 * channels, 3, padding=1), nn.PixelShuffle(2)),
        )

    def forward(self, z: Tensor) -> Tensor:
        """The image of each latent."""
        return self.paint(self.sketch(z)).sigmoid()

    def encode(self, images: Tensor) -> Tensor:
        """The mean of each image's posterior."""
        return self.encoder(images).chunk(2, 1)[0]


def train_vae_gan(
    images: Tensor,
    latents: int,
    local: bool,
    steps: int,
    noise: float,
    sharpness: float,
) -> Mapping[str, Tensor]:
    """A VAE's loss, plus ``sharpness`` times the surprise of a critic.

    ``noise`` is the scale of the Laplace noise that the likelihood assumes. The critic
    joins in after the first third of the steps, when the outlines have been learnt.
    """
    shape = images.shape[1:]
    model, critic = Autoencoder(shape, latents, local=local), _reader(shape, 1, local)
    both = nn.ModuleList([model, critic])
    both.to(device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
    step = 0

    def loss(_: nn.Module, real: Tensor) -> Tensor:
        nonlocal step
        step += 1
        mean, log_variance = model.encoder(real).chunk(2, 1)
        z = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        redrawn = model(z)
        error = redrawn - real
        hue_error = error - error.mean(1, keepdim=True)  # small, but the eye minds it
        misfit = (error.abs() + 3 * hue_error.abs()).sum() / noise
        surprise = (mean.square() + log_variance.exp() - log_variance - 1).sum() / 2
        vae_loss = (misfit + surprise) / len(real)
        if 3 * step < steps:
            return vae_loss

        # The critic learns from the pictures without changing them, and the decoder
        # from the critic without changing it, so one step serves both.
        on_real, on_fake = critic(torch.cat([real, redrawn.detach()])).chunk(2)
        critic_loss = softplus(-on_real).mean() + softplus(on_fake).mean()
        frozen = {name: w.detach() for name, w in critic.named_parameters()}
        opinion = torch.func.functional_call(critic, frozen, redrawn)
        return vae_loss + critic_loss + sharpness * softplus(-opinion).mean()

    optimizer = torch.optim.Adam(both.parameters(), 3e-3, (0.5, 0.99), fused=True)
    epochs = max(1, 32 * steps // len(images))
    history = train(
        both, loss, [images], optimizer, epochs=epochs, batch_size=32, seed=0
    )
    return {**model.state_dict(), "history": history}
