"""What a model can do, in Ollama's words. It is read from its header, with nothing loaded."""

from stoker.files.gguf import GGUFFile
from stoker.sources.preset import Preset
from stoker.sources.vision import has_tower
from stoker.text.infill import infill_marks
from stoker.text.reasoning import can_reason

_REASONING_RENDERERS = ("harmony", "gemma4", "qwen3.", "ornith", "thinking")


def abilities_of(kind: str, file: GGUFFile | None, preset: Preset, source: str) -> list[str]:
    """A template with no place for tools is given them as instructions, so any will do."""
    if kind != "chat":
        return [kind]
    template = (file.metadata.text("tokenizer.chat_template", "") if file else "") + preset.go_template
    has = {
        "completion": True,
        "tools": bool(template or preset.renderer or not file),
        "thinking": can_reason(template) or any(name in preset.renderer for name in _REASONING_RENDERERS),
        "vision": bool(preset.projector or (file and has_tower(source, file.path))),
        "insert": bool(file and infill_marks(file.metadata)),
    }
    return [name for name, is_able in has.items() if is_able]
