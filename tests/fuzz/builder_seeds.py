"""Random bytes, which the target reads as builder calls."""


def seeds(chance):
    for _ in range(300):
        yield chance.randbytes(2 + 16 * chance.randint(4, 24))
