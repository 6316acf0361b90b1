"""Exports tiny seeded models to tests/golden/onnx, with what PyTorch computes for them.

Needs torch, transformers, sentencepiece and onnx.
"""

import io
import json
import shutil
import string
from pathlib import Path

import numpy as np
import onnx
import sentencepiece
import torch
import transformers

FOLDER = Path(__file__).parents[1] / "tests" / "golden" / "onnx"
TEXT = "the stoker feeds the fire and the fire heats the boiler while the ship sails on through the night"
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
QUERY, DOCUMENTS = "who feeds it", ["the stoker feeds the fire", "night", TEXT]
ROWS = {0: "batch", 1: "tokens"}


class Named(torch.nn.Module):
    """Takes tensors in the order of `names`, and gives logits."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *tensors):
        return self.model(**dict(zip(self.names, tensors, strict=True))).logits


class WithPasts(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, mask, positions, *pasts):
        cache = transformers.DynamicCache()
        for number in range(len(pasts) // 2):
            cache.update(pasts[2 * number], pasts[2 * number + 1], number)
        result = self.model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return result.logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))


def export(module, path, inputs, outputs):
    """`inputs` maps names to an example and its dynamic axes; `outputs` maps names to dynamic axes."""
    torch.onnx.export(
        module.eval(),
        tuple(example for example, _ in inputs.values()),
        path,
        input_names=list(inputs),
        output_names=list(outputs),
        dynamic_axes={name: axes for name, (_, axes) in inputs.items()} | outputs,
        opset_version=17,
        dynamo=False,
    )


def export_with_pasts(model, path):
    config = model.config
    names = [f"{layer}.{kind}" for layer in range(config.num_hidden_layers) for kind in ("key", "value")]
    past = torch.zeros(1, config.num_key_value_heads, 2, config.head_dim)
    inputs = {
        "input_ids": (torch.tensor([[3, 4, 5]]), ROWS),
        "attention_mask": (torch.ones(1, 5, dtype=torch.int64), {0: "batch", 1: "all"}),
        "position_ids": (torch.tensor([[2, 3, 4]]), ROWS),
        **{f"past_key_values.{name}": (past.clone(), {0: "batch", 2: "past"}) for name in names},
    }
    presents = {f"present.{name}": {0: "batch", 2: "all"} for name in names}
    export(WithPasts(model), path, inputs, {"logits": ROWS, **presents})


def shorten_names(path):
    """Most of a tiny graph's bytes are the names of its nodes."""
    model = onnx.load(path)
    graph = model.graph
    short = {value.name: value.name for value in (*graph.input, *graph.output, *graph.initializer)} | {"": ""}
    for node in graph.node:
        node.name = ""
        for names in (node.input, node.output):
            names[:] = [short.setdefault(name, f"{path.stem[0]}{len(short)}") for name in names]
    onnx.save(model, path)


def llama(folder):
    folder.mkdir()
    pieces = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([TEXT]),
        model_writer=pieces,
        model_type="bpe",
        vocab_size=300,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(pieces.getvalue())
    settings = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    config = transformers.LlamaConfig(
        vocab_size=300,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=128,
        initializer_range=0.4,
        attn_implementation="eager",
        architectures=["LlamaForCausalLM"],
    )
    config.save_pretrained(folder)
    model = transformers.LlamaForCausalLM(config).eval()
    export_with_pasts(model, folder / "model.onnx")
    inputs = {"input_ids": (torch.tensor([[3, 4, 5]]), ROWS)}
    export(Named(model, inputs), folder / "plain.onnx", inputs, {"logits": ROWS})
    encode = sentencepiece.SentencePieceProcessor(model_proto=pieces.getvalue()).encode

    def continued(text):
        prompt = torch.tensor([[1, *encode(text)]])
        return model.generate(prompt, max_new_tokens=24, do_sample=False)[0, prompt.shape[1] :]

    tokens = [1, *encode(TEXT)]
    return {
        "text": TEXT,
        "tokens": tokens,
        "logits": model(torch.tensor([tokens])).logits[0, :, ::10],
        "continuation": continued(TEXT),
        "answer": continued(f"user: {QUERY}\nassistant:"),
    }


def bert(folder):
    letters = [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *sorted(set(TEXT.split()))]
    tokenizer = transformers.BertTokenizer({word: n for n, word in enumerate(words)}, model_max_length=32)
    tokenizer.save_pretrained(folder)
    config = transformers.BertConfig(
        vocab_size=len(words),
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=32,
        num_labels=1,
        initializer_range=0.4,
        attn_implementation="eager",
        architectures=["BertForSequenceClassification"],
    )
    config.save_pretrained(folder)
    model = transformers.BertForSequenceClassification(config).eval()
    pairs = tokenizer([QUERY] * len(DOCUMENTS), DOCUMENTS, padding=True, return_tensors="pt")
    inputs = {name: (tensor, ROWS) for name, tensor in pairs.items()}
    export(Named(model, inputs), folder / "model.onnx", inputs, {"logits": {0: "batch"}})
    return {"query": QUERY, "documents": DOCUMENTS, "scores": model(**pairs).logits[:, 0]}


def scorer(path):
    class Scorer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(
                torch.nn.Linear(14, 16), torch.nn.ReLU(), torch.nn.Linear(16, 1)
            )

        def forward(self, query, document):
            return self.layers(torch.cat([query, document], -1))

    model, query, documents = Scorer(), torch.randn(1, 6).expand(5, 6), torch.randn(5, 8)
    inputs = {"query": (query, {0: "batch"}), "document": (documents, {0: "batch"})}
    export(model, path, inputs, {"score": {0: "batch"}})
    return {"query_vector": query[0], "document_vectors": documents, "vector_scores": model(query, documents)}


def minilm():
    """Mean pooling and normalisation, as sentence-transformers does for this model."""
    name, texts = "sentence-transformers/all-MiniLM-L6-v2", [QUERY, "Ça va? 你好", TEXT]
    model, tokenizer = (
        kind.from_pretrained(name) for kind in (transformers.AutoModel, transformers.AutoTokenizer)
    )
    rows = [model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0] for text in texts]
    vectors = torch.nn.functional.normalize(torch.stack([each.mean(0) for each in rows]))
    return {"texts": texts, "vectors": vectors, "first_row": rows[0][0]}


if __name__ == "__main__":
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    torch.manual_seed(0)
    with torch.no_grad():
        values = llama(FOLDER / "llama") | bert(FOLDER / "bert") | scorer(FOLDER / "scorer.onnx") | minilm()
    for graph in FOLDER.rglob("*.onnx"):
        shorten_names(graph)
    np.savez_compressed(FOLDER / "expected.npz", **{key: np.asarray(value) for key, value in values.items()})
