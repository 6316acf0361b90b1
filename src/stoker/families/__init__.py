"""Model families. Each is a module that says how its checkpoints convert and how its GGUF files run."""

from stoker.errors import InputError, ModelFileError, UnsupportedError
from stoker.families import glm, glm_experts, gpt_oss, granite, granite_hybrid, lfm2, llama, phi3
from stoker.families.base import Family
from stoker.families.checkpoints.config import Config
from stoker.families.encoders import bert, gemma, modern_bert, mpnet, nomic
from stoker.families.encoders.base import EncoderFamily
from stoker.families.encoders.description import EncoderDescription
from stoker.families.gemmas import gemma2, gemma3, gemma4
from stoker.families.headers.ollama import OllamaHeader
from stoker.families.headers.unread import Reading
from stoker.families.qwens import qwen, qwen3_vl, qwen35
from stoker.families.tensors import check_tensors
from stoker.files.gguf import GGUFFile
from stoker.models.decoder import DecoderSpec
from stoker.models.encoder_spec import EncoderSpec
from stoker.models.predictor import PredictorSpec
from stoker.models.reading.description import Description
from stoker.models.sequences import purpose_of

_DECODERS: tuple[type[Family], ...] = (
    *(gemma2.Gemma2, gemma3.Gemma3, gemma4.Gemma4, gemma4.Gemma4Unified),
    *(glm.Glm, glm.Glm4, glm_experts.Glm4Moe),
    gpt_oss.GptOss,
    *(granite.Granite, granite.GraniteMoe, granite_hybrid.GraniteHybrid),
    *(lfm2.Lfm2, lfm2.Lfm2Moe),
    *(llama.Llama, llama.Mistral, llama.Mistral3, llama.Ministral3, llama.Mixtral, llama.SmolLM3),
    llama.SmolVlm,
    phi3.Phi3,
    *(qwen.Qwen2, qwen.Qwen3, qwen.Qwen3Moe, qwen35.Qwen35, qwen35.Qwen35Moe),
    *(qwen3_vl.Qwen3Vl, qwen3_vl.Qwen3VlMoe),
)
_ENCODERS: tuple[type[EncoderFamily], ...] = (
    *(bert.Bert, bert.Roberta, mpnet.MPNet),
    *(gemma.EmbeddingGemma, modern_bert.ModernBert, nomic.NomicBert),
)

# By GGUF's architecture. Where several convert to one, the first of them runs it.
DECODERS = {family.architecture: family for family in reversed(_DECODERS)}
ENCODERS = {family.architecture: family for family in reversed(_ENCODERS)}
_EVERY: tuple[type[Family] | type[EncoderFamily], ...] = (*_DECODERS, *_ENCODERS)
BY_CLASS = {name: family for family in _EVERY for name in family.classes}


def family_of(config: Config) -> Family | EncoderFamily:
    """The conversion of a checkpoint. Refuses what GGUF or Stoker cannot express."""
    origin = config.outer.origin
    named = config.outer.texts("architectures") if "architectures" in config.outer else []
    if not named or named[0] not in BY_CLASS:
        found = f"the architecture {named[0]!r}" if named else 'no "architectures"'
        known = dict.fromkeys(name.partition("For")[0].removesuffix("Model") for name in BY_CLASS)
        raise UnsupportedError(f"{origin} names {found}. Stoker converts {', '.join(known)}.")
    family, stated = BY_CLASS[named[0]], config.for_vocabulary({}).get("quantization_config")
    method = stated.get("quant_method") if isinstance(stated, dict) else None
    if stated is not None and not (method and issubclass(family, Family) and method == family.quantization):
        raise UnsupportedError(
            f"{origin} describes weights that are already quantized. "
            "Use the original model, or a GGUF file of it."
        )
    return family.of(config)


def restated(file: GGUFFile) -> GGUFFile:
    """Its text model, in llama.cpp's layout even if the file has Ollama's. This is what `describe` takes."""
    header, is_known = OllamaHeader(file), False
    families: list[type[Family | EncoderFamily]] = [*ENCODERS.values(), *DECODERS.values()]
    for family in families:  # an encoder may be stored as its decoder, so it comes first
        if header.architecture and header.architecture in (family.architecture, family.ollama_architecture):
            family.from_ollama(header)
            is_known = True
    return header.restated() if is_known else file


def describe(file: GGUFFile, context: int | None = None, kv_type: str = "F16") -> DecoderSpec:
    """After this, every size in the description is one that the file's own bytes bear out."""
    name, architecture = file.path.name, _architecture(file)
    if architecture in ENCODERS:
        reranks = purpose_of(file.metadata, file.tensors).kind == "rerank"
        instead = "stoker.Reranker or `stoker rerank`" if reranks else "stoker.Embedder or `stoker embed`"
        raise InputError(f"{name} is an encoder, not a model that generates text. Use it with {instead}.")
    family, reading = DECODERS[architecture], Reading(file)
    spec = family.spec(Description(reading.file, context, kv_type))
    check_tensors(file, spec.parts, spec.spare_tensors)
    reading.refuse_unread(family.harmless_keys)
    return spec


def describe_predictor(file: GGUFFile, kv_type: str = "F16") -> PredictorSpec | None:
    """The head that the file of a model holds."""
    if spec := DECODERS[_architecture(file)].predictor(Description(file, None, kv_type)):
        check_tensors(file, spec.parts, file.tensors)
    return spec


def describe_encoder(file: GGUFFile) -> EncoderSpec:
    """Like `describe`."""
    if (architecture := _architecture(file)) not in ENCODERS:
        raise InputError(f"{file.path.name} is not an encoder.")
    family, reading = ENCODERS[architecture], Reading(file)
    spec = family.spec(EncoderDescription(reading.file))
    check_tensors(file, spec.parts, ("cls.weight", "cls.bias", "cls.output.weight", "cls.output.bias"))
    reading.refuse_unread(family.harmless_keys)
    return spec


def _architecture(file: GGUFFile) -> str:
    name, architecture = file.path.name, file.metadata.text("general.architecture")
    if not file.tensors:
        raise ModelFileError(f"{name} holds no weights. It can serve only as a tokenizer.")
    if file.metadata.get("general.type") is not None and file.metadata.text("general.type") == "adapter":
        raise UnsupportedError(
            f"{name} is an adapter, not a whole model. Give it to its base model, with --lora."
        )
    if architecture not in (known := (*ENCODERS, *sorted(DECODERS))):
        raise UnsupportedError(
            f"{name} has the architecture {architecture[:40]!r}. Stoker runs: {', '.join(known)}."
        )
    return architecture
