"""Writes models into a folder, as Ollama's `pull` and `create` leave them."""

import hashlib
import json
from pathlib import Path


def pulled(folder, name, config=None, **layers):
    """`name` is the manifest's path, from the namespace or the host. A layer is a file, a text or JSON."""
    parts = name.split("/")
    path = Path(folder, "manifests", *["registry.ollama.ai"][: 4 - len(parts)], *parts)
    path.parent.mkdir(parents=True, exist_ok=True)
    settings = {"model_format": "gguf", "architecture": "amd64", "os": "linux"} | (config or {})
    manifest = {
        "schemaVersion": 2,
        "mediaType": "application/vnd.docker.distribution.manifest.v2+json",
        "config": _blob(folder, "application/vnd.docker.container.image.v1+json", settings),
        "layers": [_blob(folder, f"application/vnd.ollama.image.{kind}", layers[kind]) for kind in layers],
    }
    path.write_text(json.dumps(manifest))
    return path


def _blob(folder, media_type, content):
    if isinstance(content, Path):
        data = content.read_bytes()
    else:
        data = (content if isinstance(content, str) else json.dumps(content)).encode()
    digest = hashlib.sha256(data).hexdigest()
    Path(folder, "blobs").mkdir(exist_ok=True)
    Path(folder, "blobs", f"sha256-{digest}").write_bytes(data)
    return {"mediaType": media_type, "digest": f"sha256:{digest}", "size": len(data)}
