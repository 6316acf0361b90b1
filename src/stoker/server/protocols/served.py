"""The protocols that are served over HTTP. gRPC has a port of its own."""

from stoker.server.protocols.llama_cpp.routes import LLAMA_CPP
from stoker.server.protocols.openai.routes import OPENAI
from stoker.server.protocols.rerank.routes import JINA_AND_COHERE, TEI

PROTOCOLS = (OPENAI, JINA_AND_COHERE, TEI, LLAMA_CPP)
