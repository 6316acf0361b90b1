"""What tools/make_head_goldens.py and the tests of heads share."""

from families.cases import FULL, GEMMA4, SLIDING, SMALL
from support.paths import TESTS

GOLDEN = TESTS / "golden" / "heads"
ASSISTANT_FILE = GOLDEN / "mtp-gemma4.gguf"
FIRST_GUESS = 7
# As in the published ones, it is narrower than its model and has fewer heads of queries.
ASSISTANT = {
    "architectures": ["Gemma4AssistantForCausalLM"],
    "model_type": "gemma4_assistant",
    "backbone_hidden_size": SMALL["hidden_size"],
    "text_config": SMALL
    | GEMMA4
    | {
        "model_type": "gemma4_text",
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_attention_heads": 2,
        "num_hidden_layers": 3,
        "num_kv_shared_layers": 3,
        "layer_types": [SLIDING, SLIDING, FULL],
        "hidden_size_per_layer_input": 0,
        "vocab_size_per_layer_input": 0,
        "final_logit_softcapping": None,
    },
}
