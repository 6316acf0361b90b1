"""The families that can be converted, by the class that config.json names under "architectures"."""

from stoker.convert.config import Config
from stoker.convert.families.base import Family
from stoker.convert.families.bert import Bert, Roberta
from stoker.convert.families.gemma import Gemma3, Gemma4, Gemma4Unified
from stoker.convert.families.llama import Llama, Ministral3, Mistral, Mistral3, Mixtral, SmolLM3
from stoker.convert.families.phi3 import Phi3
from stoker.convert.families.qwen import Qwen2, Qwen3, Qwen3Moe
from stoker.convert.families.qwen35 import Qwen35, Qwen35Moe
from stoker.errors import UnsupportedError

FAMILIES: dict[str, type[Family]] = {
    "Gemma3ForCausalLM": Gemma3,
    "Gemma3ForConditionalGeneration": Gemma3,
    "Gemma4ForCausalLM": Gemma4,
    "Gemma4ForConditionalGeneration": Gemma4,
    "Gemma4UnifiedForCausalLM": Gemma4Unified,
    "Gemma4UnifiedForConditionalGeneration": Gemma4Unified,
    "LlamaForCausalLM": Llama,
    "Ministral3ForCausalLM": Ministral3,
    "MinistralForCausalLM": Mistral,
    "Mistral3ForConditionalGeneration": Mistral3,
    "MistralForCausalLM": Mistral,
    "MixtralForCausalLM": Mixtral,
    "Phi3ForCausalLM": Phi3,
    "Qwen2ForCausalLM": Qwen2,
    "Qwen3ForCausalLM": Qwen3,
    "Qwen3MoeForCausalLM": Qwen3Moe,
    "Qwen3_5ForCausalLM": Qwen35,
    "Qwen3_5ForConditionalGeneration": Qwen35,
    "Qwen3_5MoeForCausalLM": Qwen35Moe,
    "Qwen3_5MoeForConditionalGeneration": Qwen35Moe,
    "SmolLM3ForCausalLM": SmolLM3,
}
ENCODERS: dict[str, type[Bert]] = {
    name + head: family
    for name, family in (("Bert", Bert), ("Roberta", Roberta), ("XLMRoberta", Roberta))
    for head in ("ForMaskedLM", "ForSequenceClassification", "Model")
} | {"BertForPreTraining": Bert}
_WITHOUT_HEAD = {f"{name}Model": f"{name}ForCausalLM" for name in ("Llama", "Mistral", "Qwen2", "Qwen3")}
_INSIDE_MISTRAL3: dict[str, type[Family]] = {"mistral": Mistral3, "ministral3": Ministral3}


def family_of(config: Config) -> Family | Bert:
    """Refuses what GGUF or Stoker cannot express."""
    origin = config.outer.origin
    named = config.outer.texts("architectures") if "architectures" in config.outer else []
    stated = _WITHOUT_HEAD.get(named[0], named[0]) if named else ""
    if stated not in FAMILIES and stated not in ENCODERS:
        found = f"the architecture {named[0]!r}" if named else 'no "architectures"'
        known = dict.fromkeys(name.partition("For")[0] for name in (*FAMILIES, *ENCODERS) if "For" in name)
        raise UnsupportedError(f"{origin} names {found}. Stoker converts {', '.join(known)}.")
    if "quantization_config" in config.for_vocabulary({}):
        raise UnsupportedError(
            f"{origin} describes weights that are already quantized. "
            "Use the original model, or a GGUF file of it."
        )
    if stated in ENCODERS:
        return ENCODERS[stated](config.text_model(ENCODERS[stated].defaults))
    family = FAMILIES[stated]
    if family is Mistral3:
        inside = config.text_model({}).text("model_type", "mistral")
        if inside not in _INSIDE_MISTRAL3:
            raise UnsupportedError(
                f"{origin} wraps the text model {inside!r}. Stoker converts {', '.join(_INSIDE_MISTRAL3)}."
            )
        family = _INSIDE_MISTRAL3[inside]
    return family(config.text_model(family.defaults))
