"""Tiny models with every mechanism active, for tools/make_family_goldens.py and the tests.

Each config is like the published ones: in the older form where there is one, and with defaults left out.
"""

SMALL = {
    "vocab_size": 282,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "bos_token_id": 280,
    "eos_token_id": 281,
    "pad_token_id": 0,
}
ORIGINAL = "original_max_position_embeddings"
YARN = {"type": "yarn", "factor": 4.0, ORIGINAL: 64}
WINDOW = {"sliding_window": 24}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
SLIDING, FULL = "sliding_attention", "full_attention"
TOWER = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
QWEN35 = {
    "num_hidden_layers": 3,
    "full_attention_interval": 2,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "mtp_num_hidden_layers": 1,
    "rope_parameters": {"rope_theta": 1000, "mrope_section": [2, 1, 1], "mrope_interleaved": True},
}
QWEN35_TOWER = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "out_hidden_size": 64}
GLM = {"head_dim": 16, "rms_norm_eps": 1e-5}
QWEN3_VL = {
    "head_dim": 32,
    "rope_theta": 1e3,
    "rope_scaling": {"rope_type": "default", "mrope_section": [6, 5, 5], "mrope_interleaved": True},
}
QWEN3_VL_TOWER = QWEN35_TOWER | {"deepstack_visual_indexes": [0]}
GEMMA4 = WINDOW | {"head_dim": 16, "global_head_dim": 32, "final_logit_softcapping": 3.0}
GRANITE = {
    "attention_multiplier": 0.125,
    "embedding_multiplier": 3,
    "residual_multiplier": 0.4,
    "logits_scaling": 0.75,
    "rms_norm_eps": 0.01,
}
GRANITE4 = GRANITE | {
    "num_local_experts": 0,
    "num_experts_per_tok": 0,
    "shared_intermediate_size": 96,
    "mamba_n_heads": 8,
    "mamba_d_head": 16,
    "mamba_d_state": 32,
    "mamba_n_groups": 1,
    "mamba_d_conv": 4,
    "mamba_expand": 2,
    "tie_word_embeddings": True,
}
GRANITE_EXPERTS = {"num_local_experts": 6, "num_experts_per_tok": 2, "intermediate_size": 32}
GPT_OSS = WINDOW | {
    "head_dim": 32,
    "num_local_experts": 6,
    "num_experts_per_tok": 2,
    "rope_theta": 1e3,
    "rope_scaling": YARN | {"truncate": False},
}
MAMBA_LAYERS = {"num_hidden_layers": 3, "layer_types": ["mamba", "attention", "mamba"]}
LFM2 = {"num_hidden_layers": 3, "layer_types": ["conv", FULL, "conv"], "conv_L_cache": 3, "norm_eps": 0.01}


def plain(name, model_type, **settings):
    return {"architectures": [f"{name}ForCausalLM"], "model_type": model_type} | SMALL | settings


def wrapped(name, model_type, text_type, text, **outer):
    return {
        "architectures": [f"{name}ForConditionalGeneration"],
        "model_type": model_type,
        "text_config": SMALL | text | {"model_type": text_type},
        **outer,
    }


def longrope(kind, pairs):
    factors = {"short_factor": [1 + pair / 8 for pair in range(pairs)], "long_factor": [*range(2, pairs + 2)]}
    return {"type": kind, **factors}


CONFIGS = {
    "llama-yarn": plain(
        "Llama",
        "llama",
        rope_scaling=YARN | {"attention_factor": 1.4, "beta_fast": 4, "beta_slow": 0.25, "truncate": False},
    ),
    "llama-longrope": plain(
        "Llama", "llama", rope_scaling=longrope("longrope", 8) | {ORIGINAL: 64, "factor": 8.0}
    ),
    "mistral": plain(
        "Mistral", "mistral", head_dim=32, rope_scaling={"type": "linear", "factor": 2.0}, **WINDOW
    ),
    "ministral": plain("Mistral", "mistral", head_dim=16, layer_types=[FULL, SLIDING], **WINDOW),
    "mixtral": plain("Mixtral", "mixtral", num_local_experts=6, intermediate_size=32),
    "mistral3": wrapped(
        "Mistral3",
        "mistral3",
        "mistral",
        {"sliding_window": None},
        vision_config=TOWER | {"model_type": "pixtral"},
    ),
    "ministral3": wrapped(
        "Mistral3",
        "mistral3",
        "ministral3",
        {
            "head_dim": 16,
            "rope_parameters": YARN
            | {
                ORIGINAL: 32,
                "factor": 8.0,
                "rope_theta": 1e3,
                "mscale": 1.0,
                "mscale_all_dim": 1.0,
                "llama_4_scaling_beta": 0.3,
            },
        },
        vision_config=TOWER | {"model_type": "pixtral"},
    ),
    "smollm3": plain("SmolLM3", "smollm3", num_hidden_layers=4),
    "smollm3-window": plain("SmolLM3", "smollm3", no_rope_layers=[0, 1], use_sliding_window=True, **WINDOW),
    # transformers ignores attn_factor, which is vLLM's, and a window that is not switched on.
    "qwen2": plain(
        "Qwen2",
        "qwen2",
        rope_theta=1e3,
        rope_scaling=YARN | {"attn_factor": 0.878},
        max_window_layers=1,
        **WINDOW,
    ),
    "qwen2-window": plain("Qwen2", "qwen2", use_sliding_window=True, max_window_layers=1, **WINDOW),
    "qwen3": plain("Qwen3", "qwen3", head_dim=32, tie_word_embeddings=True, rms_norm_eps=0.01),
    "qwen3moe": plain("Qwen3Moe", "qwen3_moe", norm_topk_prob=True, **EXPERTS),
    "qwen3moe-unnormed": plain("Qwen3Moe", "qwen3_moe", **EXPERTS),
    "qwen35": wrapped(
        "Qwen3_5", "qwen3_5", "qwen3_5_text", QWEN35, vision_config=QWEN35_TOWER, tie_word_embeddings=True
    ),
    "qwen35moe": wrapped(
        "Qwen3_5Moe",
        "qwen3_5_moe",
        "qwen3_5_moe_text",
        QWEN35 | EXPERTS | {"shared_expert_intermediate_size": 96},
        vision_config=QWEN35_TOWER,
    ),
    "gemma2": plain(
        "Gemma2",
        "gemma2",
        head_dim=32,
        query_pre_attn_scalar=32,
        attn_logit_softcapping=2.0,
        final_logit_softcapping=3.0,
        **WINDOW,
    ),
    "gpt-oss": plain("GptOss", "gpt_oss", **GPT_OSS),
    "gpt-oss-clamped": plain(
        "GptOss", "gpt_oss", **GPT_OSS | {"rope_scaling": YARN}, swiglu_limit=1.0, swiglu_alpha=1.25
    ),
    "gemma3": wrapped(
        "Gemma3",
        "gemma3",
        "gemma3_text",
        WINDOW
        | {
            "num_hidden_layers": 6,
            "head_dim": 32,
            "query_pre_attn_scalar": 32,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        },
        vision_config=TOWER | {"model_type": "siglip_vision_model", "image_size": 32},
        mm_tokens_per_image=4,
    ),
    "gemma3-text": plain(
        "Gemma3",
        "gemma3_text",
        head_dim=32,
        query_pre_attn_scalar=16,
        sliding_window_pattern=2,
        rope_local_base_freq=100,
        **WINDOW,
    ),
    "gemma4": wrapped(
        "Gemma4",
        "gemma4",
        "gemma4_text",
        GEMMA4
        | {
            "num_hidden_layers": 6,
            "layer_types": [SLIDING, FULL] * 3,
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
            "hidden_size_per_layer_input": 32,
            "vocab_size_per_layer_input": 282,
        },
        vision_config=TOWER | {"num_key_value_heads": 1, "head_dim": 8, "position_embedding_size": 4},
        audio_config={
            "hidden_size": 8,
            "num_hidden_layers": 1,
            "num_attention_heads": 1,
            "output_proj_dims": 8,
        },
    ),
    "gemma4-experts": plain(
        "Gemma4",
        "gemma4_text",
        **GEMMA4,
        layer_types=[SLIDING, FULL],
        hidden_size_per_layer_input=0,
        attention_k_eq_v=True,
        num_global_key_value_heads=1,
        enable_moe_block=True,
        num_experts=6,
        top_k_experts=2,
        moe_intermediate_size=32,
    ),
    "gemma4-unified": wrapped(
        "Gemma4Unified",
        "gemma4_unified",
        "gemma4_unified_text",
        GEMMA4 | {"layer_types": [SLIDING, FULL], "attention_k_eq_v": True, "num_global_key_value_heads": 1},
        vision_config={"mm_embed_dim": 8, "output_proj_dims": 8, "mm_posemb_size": 4, "patch_size": 2},
    ),
    "granite": plain("Granite", "granite", attention_bias=True, mlp_bias=True, **GRANITE),
    "granitemoe": plain("GraniteMoe", "granitemoe", **GRANITE, **GRANITE_EXPERTS),
    "granitemoe-shared": plain(
        "GraniteMoeShared", "granitemoeshared", shared_intermediate_size=96, **GRANITE, **GRANITE_EXPERTS
    ),
    "granite4": plain(
        "GraniteMoeHybrid",
        "granitemoehybrid",
        layer_types=["attention"] * 2,
        position_embedding_type="rope",
        **GRANITE4,
    ),
    # llama.cpp's converter reads the context only from seq_length.
    "glm": plain("Glm", "glm", seq_length=256, **GLM),
    "glm4": plain("Glm4", "glm4", rope_scaling=YARN, **GLM),
    "glm4-32b": plain("Glm4", "glm4", attention_bias=False, **GLM),
    "qwen3vl": wrapped(
        "Qwen3VL",
        "qwen3_vl",
        "qwen3_vl_text",
        QWEN3_VL,
        vision_config=QWEN3_VL_TOWER,
        tie_word_embeddings=True,
    ),
    "qwen3vlmoe": wrapped(
        "Qwen3VLMoe",
        "qwen3_vl_moe",
        "qwen3_vl_moe_text",
        QWEN3_VL | EXPERTS | {"moe_intermediate_size": 96},
        vision_config=QWEN3_VL_TOWER,
    ),
    "glm4moe": plain(
        "Glm4Moe",
        "glm4_moe",
        **GLM,
        num_hidden_layers=3,
        n_routed_experts=6,
        num_experts_per_tok=2,
        moe_intermediate_size=32,
        routed_scaling_factor=2.5,
        attention_bias=True,
        use_qk_norm=True,
        num_nextn_predict_layers=1,
    ),
    "granite4-h": plain("GraniteMoeHybrid", "granitemoehybrid", **GRANITE4, **MAMBA_LAYERS),
    "granite4-h-experts": plain(
        "GraniteMoeHybrid",
        "granitemoehybrid",
        position_embedding_type="nope",
        **GRANITE4 | GRANITE_EXPERTS | MAMBA_LAYERS | {"mamba_n_heads": 4, "mamba_d_head": 32},
    ),
    "lfm2": plain(
        "Lfm2",
        "lfm2",
        block_ff_dim=160,
        block_auto_adjust_ff_dim=True,
        block_ffn_dim_multiplier=1.0,
        block_multiple_of=32,
        rope_theta=1e3,
        **LFM2,
    ),
    "lfm2moe": plain("Lfm2Moe", "lfm2_moe", num_dense_layers=1, rope_theta=1e3, **LFM2, **EXPERTS),
    "phi3": plain("Phi3", "phi3", rope_scaling=longrope("su", 8), **{ORIGINAL: 64}, **WINDOW),
    "phi4-mini": plain(
        "Phi3",
        "phi3",
        partial_rotary_factor=0.75,
        tie_word_embeddings=True,
        rope_scaling=longrope("longrope", 6),
        **{ORIGINAL: 64},
    ),
}
