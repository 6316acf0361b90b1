"""Logits from transformers and from llama.cpp. Needs torch, transformers and llama-cpp-python."""

import llama_cpp
import numpy as np
import torch
import transformers


def transformers_model(source):
    return transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32).eval()


def transformers_logits(model, tokens):
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].numpy()


def llama_cpp_model(path, context=512):
    return llama_cpp.Llama(str(path), n_ctx=context, logits_all=True, flash_attn=True, verbose=False)


def llama_cpp_logits(model, tokens):
    model.reset()
    model.eval(tokens)
    return np.array(model.scores[: len(tokens)])
