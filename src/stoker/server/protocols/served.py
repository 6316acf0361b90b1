"""The protocols that are served over HTTP. gRPC has a port of its own."""

from stoker.server.protocols.anthropic.routes import ANTHROPIC
from stoker.server.protocols.llama_cpp.routes import LLAMA_CPP, TOKENS
from stoker.server.protocols.ollama.routes import OLLAMA
from stoker.server.protocols.openai.routes import OPENAI
from stoker.server.protocols.rerank.routes import JINA_AND_COHERE, TEI

PROTOCOLS = (OPENAI, ANTHROPIC, OLLAMA, JINA_AND_COHERE, TEI, LLAMA_CPP, TOKENS)
