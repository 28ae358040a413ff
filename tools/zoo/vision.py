"""Convolutional nets, vision transformers, vision-language models and diffusion."""

import torch

from tools.zoo.parts import SMALL, VOCABULARY, Example, configured, images, tokens

_PATCHES = {**SMALL, "image_size": 16, "patch_size": 8}


def _timm(name: str, size: int = 32, **settings: object) -> Example:
    import timm

    return timm.create_model(name, num_classes=5, **settings), (images(size),), {}


def resnet() -> Example:
    sizes = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1], "num_labels": 5}
    model = configured("ResNetForImageClassification", layer_type="basic", **sizes)
    return model, (images(),), {"labels": torch.randint(5, (2,))}


def mobilenet_v3() -> Example:
    from torchvision.models.mobilenetv3 import InvertedResidualConfig, MobileNetV3

    blocks = [
        InvertedResidualConfig(8, 3, 16, 8, False, "RE", 1, 1, 1.0),
        InvertedResidualConfig(8, 3, 16, 16, True, "HS", 2, 1, 1.0),
    ]
    return MobileNetV3(blocks, last_channel=16, num_classes=5), (images(16),), {}


def efficientnet() -> Example:
    from torchvision.models.efficientnet import EfficientNet, MBConvConfig

    blocks = [MBConvConfig(2, 3, 1, 8, 8, 2)]
    return EfficientNet(blocks, dropout=0.1, num_classes=5), (images(16),), {}


def densenet() -> Example:
    from torchvision.models import DenseNet

    return DenseNet(4, (2, 1), num_init_features=8, num_classes=5), (images(),), {}


def convnext() -> Example:
    return _timm("convnext_atto", depths=(1, 1, 1, 1), dims=(8, 8, 16, 16))


def mlp_mixer() -> Example:
    from timm.models import MlpMixer

    return MlpMixer(num_classes=5, img_size=32, embed_dim=16, num_blocks=2), (images(),), {}


def shufflenet_unit() -> Example:
    from torchvision.models.shufflenetv2 import InvertedResidual

    return (
        torch.nn.Sequential(InvertedResidual(3, 8, 2), InvertedResidual(8, 8, 1)),
        (images(8),),
        {},
    )


def vit() -> Example:
    return _timm("vit_tiny_patch16_224", img_size=32, embed_dim=24, depth=2)


def swin() -> Example:
    sizes = {"embed_dim": 8, "depths": (2,), "num_heads": (2,), "window_size": 2}
    return _timm("swin_tiny_patch4_window7_224", 16, img_size=16, **sizes)


def dinov2() -> Example:
    return configured("Dinov2Model", **_PATCHES), (images(16),), {}


def clip() -> Example:
    text = {**SMALL, "vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 2}
    towers = {"text_config": text | {"num_hidden_layers": 1}, "vision_config": _PATCHES}
    model = configured("CLIPModel", projection_dim=8, **towers)
    return model, (), {"input_ids": tokens(), "pixel_values": images(16), "return_loss": True}


def unet() -> Example:
    from diffusers import UNet2DModel

    model = UNet2DModel(
        sample_size=8,
        block_out_channels=(8,),
        layers_per_block=1,
        down_block_types=("DownBlock2D",),
        up_block_types=("UpBlock2D",),
        norm_num_groups=2,
    )
    return model, (images(8), torch.tensor([3, 7])), {"return_dict": False}


def autoencoder() -> Example:
    from diffusers import AutoencoderKL

    model = AutoencoderKL(block_out_channels=(8,), norm_num_groups=2, mid_block_add_attention=False)
    return model, (images(8),), {"sample_posterior": True, "return_dict": False}


def diffusion_transformer() -> Example:
    from diffusers import DiTTransformer2DModel

    sizes = {"num_attention_heads": 2, "attention_head_dim": 8, "num_layers": 1, "sample_size": 4}
    model = DiTTransformer2DModel(in_channels=3, num_embeds_ada_norm=10, **sizes).eval()
    return model, (images(4), torch.tensor([3, 7]), torch.tensor([1, 2])), {"return_dict": False}


def resnet18_pretrained() -> Example:
    import timm

    return timm.create_model("resnet18.a1_in1k", pretrained=True).eval(), (images(64),), {}
