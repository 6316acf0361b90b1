"""Which chat template a model of Ollama's gets: its file's, its manifest's, or one that Stoker has."""

from importlib import resources

from stoker.errors import TemplateError
from stoker.files.metadata import Metadata
from stoker.text.templates.ollama.go import as_jinja
from stoker.text.templates.template import ChatTemplate
from stoker.text.templates.trials import Trials
from stoker.text.tokenizers.tokenizer import Tokenizer

_NO_FORMAT = ("", "{{.Prompt}}")


def chosen_template(
    metadata: Metadata, tokenizer: Tokenizer, go_template: str, renderer: str, is_given: bool = False
) -> ChatTemplate | None:
    """The file's own is best, unless the user gave another, or a manifest marks turns otherwise."""
    own = ChatTemplate.from_metadata(metadata, tokenizer)
    has_format = "".join(go_template.split()) not in _NO_FORMAT
    is_harmony = has_format and "<|channel|>" in go_template and "<|start|>" in go_template
    if renderer or is_harmony:  # Ollama has code for these, and a TEMPLATE beside that is a placeholder
        source = _built_in("harmony" if is_harmony else renderer, metadata)
        return own or (ChatTemplate(source, tokenizer) if source else None)
    if not has_format:
        return own
    if is_given:
        return ChatTemplate(as_jinja(go_template), tokenizer)
    try:
        stated = ChatTemplate(as_jinja(go_template), tokenizer)
    except TemplateError:
        if own is None:
            raise
        return own
    return own if own and _before_answer(stated) in _before_answer(own) else stated


def _before_answer(template: ChatTemplate) -> str:
    return "".join((Trials(template, with_tools=False).before("UAU", 1) or "").split())


def _built_in(renderer: str, metadata: Metadata) -> str:
    if renderer == "harmony":
        return _source("harmony")
    if renderer in ("gemma4", "gemma4-small", "gemma4-large"):
        is_small = bool(metadata.integer("gemma4.embedding_length_per_layer_input", 0))  # E2B and E4B
        return _source(
            "gemma4", closes_thought=renderer == "gemma4-large" or (renderer == "gemma4" and not is_small)
        )
    if renderer in ("lfm2", "lfm2-thinking"):
        return _source("lfm2", has_wrappers="<|tool_list_start|>" in metadata.texts("tokenizer.ggml.tokens"))
    if renderer in ("qwen3.5", "qwen3.8", "ornith"):
        return _source("qwen35", has_efforts=renderer == "qwen3.8", keeps_thoughts=renderer != "qwen3.5")
    if renderer in ("qwen3-vl-thinking", "qwen3-vl-instruct"):
        return _source("qwen3_vl", reasons=renderer == "qwen3-vl-thinking")
    return ""


def _source(name: str, **switches: bool) -> str:
    text = resources.files(__package__).joinpath(f"{name}.jinja").read_text("utf-8")
    return "".join(f"{{% set {switch} = {value} %}}" for switch, value in switches.items()) + text
