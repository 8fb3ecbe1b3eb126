"""The architectures in NumPy, on weights that the gguf package reads and dequantises."""

import gguf
import numpy as np


class Model:
    def __init__(self, path):
        reader = gguf.GGUFReader(path)
        self.architecture = reader.fields["general.architecture"].contents()
        self.keys = {
            key.removeprefix(f"{self.architecture}."): field.contents()
            for key, field in reader.fields.items()
            if key.startswith(self.architecture)
        }
        self.weights = {t.name: gguf.dequantize(t.data, t.tensor_type) for t in reader.tensors}
        self.weights.setdefault("output.weight", self.weights["token_embd.weight"])

    def linear(self, x, name):
        return x @ self.weights[f"{name}.weight"].T + self.weights.get(f"{name}.bias", 0)

    def norm(self, x, name):
        squares = np.mean(x * x, -1, keepdims=True) + self.keys["attention.layer_norm_rms_epsilon"]
        return x / np.sqrt(squares) * self.weights[f"{name}.weight"]

    def rotate(self, x):
        """x is [heads, tokens, width]. A pair is a complex number."""
        width = self.keys["rope.dimension_count"]
        frequencies = self.keys["rope.freq_base"] ** -(np.arange(0, width, 2) / width)
        frequencies /= self.weights.get("rope_freqs.weight", 1)
        frequencies /= self.keys.get("rope.scaling.factor", 1)
        real, imaginary = slice(0, width // 2), slice(width // 2, width)
        if self.architecture == "llama":
            real, imaginary = slice(0, width, 2), slice(1, width, 2)
        turns = np.exp(1j * np.outer(np.arange(x.shape[1]), frequencies))
        turned = (x[..., real] + 1j * x[..., imaginary]) * turns
        x[..., real], x[..., imaginary] = turned.real, turned.imag
        return x

    def attend(self, x, prefix):
        count = len(x)
        heads = {}
        for letter in "qkv":
            key = "attention.head_count" + ("" if letter == "q" else "_kv")
            part = self.linear(x, f"{prefix}_{letter}").reshape(count, self.keys[key], -1)
            part = part.swapaxes(0, 1)
            if letter != "v" and self.architecture == "qwen3":
                part = self.norm(part, f"{prefix}_{letter}_norm")
            part = part if letter == "v" else self.rotate(part)
            heads[letter] = np.repeat(part, self.keys["attention.head_count"] // len(part), 0)
        scores = heads["q"] @ heads["k"].swapaxes(1, 2) / heads["q"].shape[-1] ** 0.5
        scores = np.where(np.tri(count, dtype=bool), scores, -np.inf)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = shares / shares.sum(-1, keepdims=True) @ heads["v"]
        return self.linear(mixed.swapaxes(0, 1).reshape(count, -1), f"{prefix}_output")

    def logits(self, ids):
        """A row for each id."""
        x = self.weights["token_embd.weight"][ids]
        for layer in range(self.keys["block_count"]):
            prefix = f"blk.{layer}"
            x = x + self.attend(self.norm(x, f"{prefix}.attn_norm"), f"{prefix}.attn")
            normal = self.norm(x, f"{prefix}.ffn_norm")
            gate = self.linear(normal, f"{prefix}.ffn_gate")
            hidden = gate / (1 + np.exp(-gate)) * self.linear(normal, f"{prefix}.ffn_up")
            x = x + self.linear(hidden, f"{prefix}.ffn_down")
        return self.linear(self.norm(x, "output_norm"), "output")
