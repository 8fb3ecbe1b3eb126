"""Texts that tokenizers disagree about."""

import random
from pathlib import Path

SAMPLES = [
    "Hello, world! It's 2024; THEY'RE sure we'd've 1234567 + 3.14159 = ½ of Ⅷ.",
    "Un café à la crème, s'il vous plaît. Größe, ñandú, Ærøskøbing, Việt Nam, e\u0301.",
    "日本語のテキストと中文文本、한국어도 함께。Привет, мир! مرحبا بالعالم ١٢٣ नमस्ते",
    "🙂🙂 👩\u200d👩\u200d👧 🇯🇵 ❤\ufe0f 𝔘𝔫𝔦",
    "int main(void) {\r\n\tfor (i = 0; i < 10; ++i)  x[i] <<= 2;  // ok\n\n\n    return 0;\n}\n",
    "  leading,\u00a0no-break\u3000wide\u180eodd\u2028line\x85\x0b\x1f\x00 and trailing  ",
    "a" * 3000 + " " * 500 + "\n" * 40 + "=" * 300,
]


def corpus():
    return (Path(__file__).parents[2] / "docs" / "api.md").read_text() + "\n".join(SAMPLES[:3])


def medley(extra=()):
    """The samples, prose, and fragments of both in a random order."""
    chance = random.Random(0)
    source = " ".join(SAMPLES[:-1]) + corpus()[:2000]
    starts = (chance.randrange(len(source)) for _ in range(3000))
    fragments = [source[start : start + chance.randint(1, 6)] for start in starts]
    fragments += list(extra) * 30
    chance.shuffle(fragments)
    return "\n".join([*SAMPLES, corpus(), "".join(fragments)])
