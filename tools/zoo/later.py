"""Ten more architectures, for text, images and audio."""

import torch

from tools.zoo.parts import SMALL, VOCABULARY, Example, configured, images, tokens, with_labels
from tools.zoo.text import decoder


def phi3() -> Example:
    return with_labels(decoder("Phi3ForCausalLM"))


def gptj() -> Example:
    return with_labels(decoder("GPTJForCausalLM", rotary_dim=8, n_positions=16))


def qwen3_moe() -> Example:
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
    return with_labels(decoder("Qwen3MoeForCausalLM", num_key_value_heads=1, **experts))


def mpnet() -> Example:
    return with_labels(configured("MPNetForMaskedLM", vocab_size=VOCABULARY, **SMALL))


def xlnet() -> Example:
    sizes = {"d_model": 32, "n_layer": 1, "n_head": 2, "d_inner": 48}
    return configured("XLNetModel", vocab_size=VOCABULARY, **sizes), (tokens(),), {}


def segformer() -> Example:
    stages = {"depths": [1, 1], "sr_ratios": [2, 1], "patch_sizes": [7, 3], "strides": [4, 2]}
    widths = {"hidden_sizes": [8, 16], "num_attention_heads": [1, 2], "mlp_ratios": [2, 2]}
    model = configured(
        "SegformerForSemanticSegmentation",
        num_encoder_blocks=2,
        decoder_hidden_size=8,
        **stages,
        **widths,
    )
    return model, (images(),), {}


def squeezenet() -> Example:
    from torchvision.models import SqueezeNet

    return SqueezeNet("1_1", num_classes=5), (images(48),), {}


def poolformer() -> Example:
    from timm.models.metaformer import MetaFormer

    return MetaFormer(num_classes=5, depths=(1, 1), dims=(8, 16)), (images(),), {}


def audio_spectrogram() -> Example:
    sizes = {"patch_size": 4, "frequency_stride": 4, "time_stride": 4, "max_length": 8}
    model = configured("ASTForAudioClassification", num_mel_bins=8, **SMALL, **sizes)
    return model, (torch.randn(2, 8, 8),), {}


def conditional_unet() -> Example:
    from diffusers import UNet2DConditionModel

    model = UNet2DConditionModel(
        in_channels=3,
        block_out_channels=(8,),
        layers_per_block=1,
        down_block_types=("DownBlock2D",),
        up_block_types=("UpBlock2D",),
        norm_num_groups=2,
        cross_attention_dim=8,
        attention_head_dim=2,
    )
    return model, (images(8), torch.tensor([3, 7]), torch.randn(2, 3, 8)), {"return_dict": False}
