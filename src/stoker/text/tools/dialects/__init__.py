"""The syntaxes in which model families call tools."""

from stoker.text.tools.dialects.base import Dialect
from stoker.text.tools.dialects.gemma import Gemma
from stoker.text.tools.dialects.glm import Glm, GlmTags
from stoker.text.tools.dialects.granite import Granite3
from stoker.text.tools.dialects.harmony import Harmony
from stoker.text.tools.dialects.hermes import Hermes
from stoker.text.tools.dialects.lfm2 import Lfm2
from stoker.text.tools.dialects.llama import Llama
from stoker.text.tools.dialects.mistral import Mistral, MistralList
from stoker.text.tools.dialects.qwen35 import Qwen35

HERMES = Hermes()
DIALECTS: tuple[Dialect, ...] = (
    Harmony(),
    Gemma(),
    Qwen35(),
    *(GlmTags("\n"), GlmTags("")),
    HERMES,
    Llama(),
    Mistral(),
    MistralList(),
    Glm(),
    Granite3(),
    Lfm2(),
)
