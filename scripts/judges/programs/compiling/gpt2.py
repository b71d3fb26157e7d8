# mypy: disable-error-code="import-not-found"
"""GPT-2 in NumPy, with no cache and in double precision.

gpt2.py fetch NAME FOLDER            downloads a model
gpt2.py invent FOLDER                writes a small one with random weights
gpt2.py compare FOLDER LOGITS TOKEN...   checks rows of logits that follow the tokens, each chosen greedily
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file, save_file

VOCABULARY = 50257


def invent(folder: Path, width: int = 128, depth: int = 2) -> None:
    shapes: dict[str, tuple[int, ...]] = {"wte.weight": (VOCABULARY, width), "wpe.weight": (1024, width)}
    layers: dict[str, tuple[int, ...]] = {"ln_f": (width,)}
    for block in (f"h.{index}" for index in range(depth)):
        layers |= {f"{block}.ln_1": (width,), f"{block}.ln_2": (width,)}
        layers |= {f"{block}.attn.c_attn": (width, 3 * width), f"{block}.attn.c_proj": (width, width)}
        layers |= {f"{block}.mlp.c_fc": (width, 4 * width), f"{block}.mlp.c_proj": (4 * width, width)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    random = numpy.random.default_rng(1)
    tensors = {name: random.normal(0, 0.3, shape).astype("f4") for name, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(
        json.dumps({"n_embd": width, "n_head": width // 64, "n_layer": depth})
    )


def forward(weights: dict[str, Any], config: dict[str, int], tokens: list[int]) -> Any:
    def norm(x: Any, name: str) -> Any:
        x = (x - x.mean(-1, keepdims=True)) / numpy.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def linear(x: Any, name: str) -> Any:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    count = len(tokens)
    x = weights["wte.weight"][tokens].astype("f8") + weights["wpe.weight"][:count]
    for block in (f"h.{index}" for index in range(config["n_layer"])):
        qkv = linear(norm(x, f"{block}.ln_1"), f"{block}.attn.c_attn")
        queries, keys, values = qkv.reshape(count, 3, config["n_head"], -1).transpose(1, 2, 0, 3)
        scores = queries @ keys.transpose(0, 2, 1) / 8 + numpy.triu(numpy.full((count, count), -numpy.inf), 1)
        shares = numpy.exp(scores - scores.max(-1, keepdims=True))
        mixed = shares / shares.sum(-1, keepdims=True) @ values
        x = x + linear(mixed.transpose(1, 0, 2).reshape(count, -1), f"{block}.attn.c_proj")
        up = linear(norm(x, f"{block}.ln_2"), f"{block}.mlp.c_fc")
        gelu = up / 2 * (1 + numpy.tanh((2 / numpy.pi) ** 0.5 * (up + 0.044715 * up**3)))
        x = x + linear(gelu, f"{block}.mlp.c_proj")
    return norm(x, "ln_f") @ weights["wte.weight"].T


def compare(folder: Path, file: str, prompt: list[int]) -> None:
    """Prints the count of rows, and their largest error as a share of the logits' standard deviation."""
    stored = load_file(folder / "model.safetensors")
    weights = {name.removeprefix("transformer."): tensor for name, tensor in stored.items()}
    found = numpy.fromfile(file, "f4").reshape(-1, VOCABULARY)
    tokens = prompt + found.argmax(-1)[:-1].tolist()
    wanted = forward(weights, json.loads((folder / "config.json").read_text()), tokens)[len(prompt) - 1 :]
    print(len(found), (abs(found - wanted).max(-1) / wanted.std(-1)).max())


match sys.argv[1:]:
    case ["fetch", name, folder]:
        snapshot_download(name, local_dir=folder, allow_patterns=["config.json", "model.safetensors"])
    case ["invent", folder]:
        invent(Path(folder))
    case ["compare", folder, file, *tokens]:
        compare(Path(folder), file, [int(token) for token in tokens])
    case _:
        sys.exit(__doc__)
