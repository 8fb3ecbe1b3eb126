"""Small arrays in every type, byte order, axis order and header version."""

import io

import numpy as np

TYPES = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u8", "b1", "c8", "c16", "U2", "i2,i2"]
SHAPES = [(), (0,), (5,), (2, 3), (2, 0, 3), (2, 1, 3, 2), (1,) * 8]


def seeds(chance):
    for code in TYPES:
        for shape in SHAPES:
            dtype = np.dtype(code).newbyteorder(chance.choice("<>"))
            file = io.BytesIO()
            array = np.ones(shape, dtype, order=chance.choice("CF"))
            np.lib.format.write_array(file, array, version=(chance.randint(1, 3), 0))
            yield file.getvalue()
