"""Settings files that use every kind of section and value, in several encodings."""

SECTIONS = {
    "core": """devices = sim:a, "sim:b", cpu:0|devices = auto|devices = uuid:3f9a|exclude = sim:c
        fallback = FORBID|streams = 3|threads = auto|threads: 2|probe_timeout = 500 ms""",
    "plan": """strategy = tensor|strategy = layer|split = 3,1,1|precision = f16|tf32 = yes
        weights = stream|cache = 2""",
    "plugin.sim": "enabled = on|probe_fault =",
    "device.sim:a": """memory = 1.5 GiB|max_allocation = 128|max_binding = 64 B|streams = 4
        preferred_chunk = 256 MiB|kind = integrated|uuid = 3f9a|gflops = 5e4|bandwidth = 900 GB
        unsupported_ops = softmax, matmul|fail = alloc:2, submit:1|alignment = 256|peer = off""",
    "device.sim:b": """memory = 8g ; a comment|available = 1k|reserved = 1 MB|precision = bf16
        link_latency = 0.01 ms|max_submission = 2 s|scratch = 64|packing = 1|product = 'A; B'""",
    "device.cpu:0": "memory = 80%|max_binding = 1,500 MB|streams = 1",
    "device.uuid:3f9a": "memory = 4096 # a comment",
    "device.cuda0": "memory = 1g",
}


def seeds(chance):
    for _ in range(200):
        lines = []
        for section, text in SECTIONS.items():
            entries = text.replace("\n", "|").split("|")
            lines += [f"[{section}]", *(entry for entry in entries if chance.random() < 0.3)]
        encoding = chance.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16"])
        yield chance.choice(["\n", "\r\n"]).join(lines).encode(encoding)
