"""From a LoRA adapter's name to its weights on a model's device."""

import os
from typing import Any

from stoker.convert.vocabulary.metadata import chat_templates
from stoker.engine.cache.commons import count_weights
from stoker.families.adapters.fitting import Base
from stoker.families.adapters.gguf_file import read_gguf_adapter
from stoker.families.adapters.peft_folder import check_config, peft_adapter
from stoker.files.settings import expected_structure, read_settings
from stoker.files.weights import open_weights
from stoker.models.device import Device
from stoker.models.lora import Adapter
from stoker.options import Loading
from stoker.progress import Progress
from stoker.sources.adapters import adapter_files


def open_adapter(
    options: Loading, base: Base, device: Device, progress: Progress
) -> tuple[Adapter, dict[str, Any]]:
    """And any chat templates that were saved with it, as GGUF's keys."""
    assert options.lora is not None
    files, name, templates = adapter_files(options.lora, progress), os.fsdecode(options.lora), {}
    if files.settings:
        config, folder = read_settings(files.settings[0]), files.weights.parent
        check_config(config, name)  # before the tensors, whose types may be what it refuses
        stored = peft_adapter(config, open_weights([files.weights]), name, base.family)
        with expected_structure(f"The chat template of {name}"):
            templates = chat_templates(
                folder, read_settings(folder / "tokenizer_config.json", required=False)
            )
    else:
        stored, architecture = read_gguf_adapter(files.weights, name)
        if architecture != base.architecture:
            raise base.another_base(
                stored, f"its architecture is {architecture:.40}, not {base.architecture}"
            )
    fitted = base.fitted(stored)
    if not options.lora_any_base:
        base.check_name(stored)
    base.check_tables(stored)
    adapter = device.adapter(base.changes(stored, fitted, options.lora_scale))
    count_weights(adapter, adapter.nbytes)
    return adapter, templates
