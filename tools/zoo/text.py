"""Decoders, encoders, encoder-decoders, mixtures of experts and state-space models."""

from typing import Any

import torch
import transformers

from tools.zoo.parts import SMALL, VOCABULARY, Example, configured, tokens, with_labels

_SPECIAL = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_TRANSLATOR = {
    "d_model": 32,
    **{f"{half}_layers": 1 for half in ("encoder", "decoder")},
    **{f"{half}_attention_heads": 2 for half in ("encoder", "decoder")},
    **{f"{half}_ffn_dim": 48 for half in ("encoder", "decoder")},
}


def decoder(name: str, **settings: object) -> Any:
    # Training has no use for a cache, and export cannot return one.
    model = configured(name, **{**_SPECIAL, **SMALL, "use_cache": False, **settings})
    model.loss_type = "ForCausalLM"  # or it logs a warning, which a full-graph capture refuses
    return model


def _encoder(name: str, **settings: object) -> Example:
    sizes = {**_SPECIAL, **SMALL, "max_position_embeddings": 16}
    return with_labels(configured(name, **{**sizes, **settings}))


def gpt2() -> Example:
    return with_labels(decoder("GPT2LMHeadModel", n_positions=16))


def llama() -> Example:
    return with_labels(decoder("LlamaForCausalLM", num_attention_heads=4, num_key_value_heads=2))


def llama_with_cache() -> Example:
    model = decoder("LlamaForCausalLM", num_key_value_heads=1, use_cache=True)
    return model.eval(), (), {"input_ids": tokens()}


def gemma3_bf16() -> Example:
    model = decoder("Gemma3ForCausalLM", num_key_value_heads=1, head_dim=16, sliding_window=4)
    return with_labels(model.bfloat16())


def opt() -> Example:
    # Layer drop branches on a random number, so only inference has one whole graph.
    return with_labels(decoder("OPTForCausalLM", ffn_dim=48, word_embed_proj_dim=32).eval())


def gpt_neox() -> Example:
    return with_labels(decoder("GPTNeoXForCausalLM"))


def bloom() -> Example:
    return with_labels(decoder("BloomForCausalLM"))


def falcon() -> Example:
    return with_labels(decoder("FalconForCausalLM"))


def mixtral() -> Example:
    return with_labels(decoder("MixtralForCausalLM", num_key_value_heads=1, num_local_experts=4))


def mamba() -> Example:
    model = decoder("MambaForCausalLM", state_size=4, num_hidden_layers=1)
    return model, (), {"input_ids": tokens(4)}


def bert() -> Example:
    return _encoder("BertForMaskedLM")


def albert() -> Example:
    return _encoder("AlbertForMaskedLM", embedding_size=16)


def distilbert() -> Example:
    return _encoder("DistilBertForMaskedLM", hidden_dim=48)


def deberta() -> Example:
    return _encoder("DebertaV2ForMaskedLM", relative_attention=True, pos_att_type=["p2c", "c2p"])


def t5() -> Example:
    sizes = {"d_model": 32, "d_kv": 16, "d_ff": 48, "num_layers": 1, "num_heads": 2}
    settings = {**_SPECIAL, **sizes, "decoder_start_token_id": 0, "use_cache": False}
    return with_labels(configured("T5ForConditionalGeneration", **settings))


def bart() -> Example:
    settings = {**_SPECIAL, **_TRANSLATOR, "max_position_embeddings": 16, "use_cache": False}
    return with_labels(configured("BartForConditionalGeneration", **settings).eval())


def whisper() -> Example:
    sizes = {"num_mel_bins": 8, "max_source_positions": 6, "max_target_positions": 16}
    settings = {**_SPECIAL, **_TRANSLATOR, **sizes, "decoder_start_token_id": 1, "use_cache": False}
    model = configured("WhisperForConditionalGeneration", **settings).eval()
    return model, (), {"input_features": torch.randn(2, 8, 12), "labels": tokens()}


def wav2vec2() -> Example:
    convolutions = {"conv_dim": (8, 8), "conv_stride": (4, 2), "conv_kernel": (8, 3)}
    positions = {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
    model = configured("Wav2Vec2ForCTC", **_SPECIAL, **SMALL, **convolutions, **positions)
    return model.eval(), (torch.randn(2, 100),), {}


def distilgpt2_pretrained() -> Example:
    model = transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2", use_cache=False)
    return model, (), {"input_ids": tokens()}
