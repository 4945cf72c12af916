"""Encoders of images: an MLP, a small CNN, GoogLeNet, or any timm backbone."""

import itertools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self

import torch
from torch import Tensor, nn

from wardround.errors import InputError, explained, suggest
from wardround.learning.devices import mixed_precision, sent
from wardround.learning.inputs.gallery import Gallery
from wardround.models import Node, Siamese

CHANNELS = (3, 16, 32, 48)


class _Pool(nn.Module):
    """Pools an image by its mean (how much there is) and its maximum (whether there is any)."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x.mean((2, 3)), x.amax((2, 3))], 1)


def build_backbone(name: str, pretrained: bool | str, size: int, **options: Any) -> nn.Module:
    """Builds an encoder without a classifier. `options` are for timm."""
    if name in ("mlp", "cnn") and pretrained:
        raise InputError(f"There are no pretrained weights for '{name}'. Name a timm backbone.")
    if name == "mlp":
        return nn.Sequential(nn.Flatten(), nn.Linear(3 * size * size, 128), nn.ReLU())
    if name == "cnn":
        blocks = (
            (nn.Conv2d(inputs, outputs, 3, 2, 1), nn.GroupNorm(4, outputs), nn.ReLU())
            for inputs, outputs in itertools.pairwise(CHANNELS)
        )
        return nn.Sequential(*itertools.chain(*blocks), _Pool())
    file = pretrained if isinstance(pretrained, str) else None
    if name != "googlenet":
        import timm

        if not timm.is_model(name):
            hint = suggest(name, ["cnn", "mlp", "googlenet", *timm.list_models()])
            raise InputError(f"model.encoder: there is no '{name}'. {hint}")
    try:
        if name == "googlenet":
            return _googlenet(pretrained)
        overlay = {"file": file} if file else None
        return timm.create_model(name, bool(pretrained), None, overlay, num_classes=0, **options)
    except Exception as error:  # Each format of file fails in its own way.
        raise InputError(
            f"Cannot load the weights of '{name}' from {file or 'the model hub'} "
            f"({type(error).__name__}). Give model.pretrained a file of them."
        ) from None


def _googlenet(pretrained: bool | str) -> nn.Module:
    """Builds torchvision's GoogLeNet without its fully connected layers."""
    from timm.models import load_state_dict
    from torchvision import models

    model: nn.Module = models.GoogLeNet(1, False, bool(pretrained), init_weights=False)
    model.fc = model.dropout = nn.Identity()
    if pretrained:
        hub = models.GoogLeNet_Weights.IMAGENET1K_V1
        saved = hub.get_state_dict() if pretrained is True else load_state_dict(pretrained)
        model.load_state_dict({name: saved[name] for name in model.state_dict()})
    return model


@torch.no_grad()
def _tried(backbone: nn.Module, size: int) -> tuple[int, bool]:
    """Returns a backbone's feature count, and whether any map is smaller than its kernel."""
    cramped = []

    def note(layer: nn.Conv2d, inputs: tuple[Tensor, ...]) -> None:
        cramped.append(inputs[0].shape[2] < layer.kernel_size[0])

    layers = (layer for layer in backbone.modules() if isinstance(layer, nn.Conv2d))
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(note))
        return backbone(torch.zeros(1, 3, size, size)).shape[1], any(cramped)


class ImageEncoder(nn.Module):
    """Encodes each distinct image of a batch once. A visit without an image gives zeros."""

    def __init__(self, options: Node | Siamese, size: int) -> None:
        super().__init__()
        name, frozen, precision = options.encoder, options.frozen, options.precision
        backbone = build_backbone(name, options.pretrained, size).eval()
        what = f"'{name}' cannot take data.image_size = {size}"
        with explained(what, "", AssertionError, RuntimeError):
            self.width, cramped = _tried(backbone, size)
        self.backbone = None if frozen else backbone
        # In a list it is no part of the module, so it is never sent, averaged or saved.
        self._frozen: list[nn.Module] = [backbone.requires_grad_(False)] if frozen else []
        # In bfloat16 on a CPU, torch 2.14 gets a cramped convolution's gradient wrong. And `auto`
        # is float32 there, so that these models' results do not depend on the make of CPU.
        self._precision = precision
        self._cpu_precision = "float32" if cramped or precision == "auto" else precision

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Takes a frozen backbone along to the module's device."""
        for backbone in self._frozen:
            backbone._apply(fn)
        nn.Module._apply(self, fn, recurse)
        return self

    def forward(self, gallery: Gallery, pictures: Tensor) -> Tensor:
        """Encodes the images at these places in the gallery. The places are on the host."""
        numbers, places = pictures.unique(return_inverse=True)
        present = numbers[numbers >= 0]
        features = torch.zeros(len(numbers) - len(present), self.width, device=gallery.device)
        if len(present):
            features = torch.cat([features, self._encode(gallery, present)])
        return features[sent(places, gallery.device)]

    def _encode(self, gallery: Gallery, numbers: Tensor) -> Tensor:
        if self.backbone is None:
            return gallery.frozen(numbers, self._frozen_features)
        # BatchNorm cannot train on one value a channel.
        self.backbone.train(self.training and len(numbers) > 1)
        images = gallery.load(numbers, self.training)
        wish = self._cpu_precision if images.is_cpu else self._precision
        with mixed_precision(wish, images.device, self.training):
            features: Tensor = self.backbone(images)
        return features.to(images.dtype)

    def _frozen_features(self, images: Tensor) -> Tensor:
        return nn.functional.layer_norm(self._frozen[0](images), [self.width])
