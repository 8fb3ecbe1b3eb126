/* Reads the bytes as a .npy file. What is accepted must survive being written and read again. */
#include "cli/npy.h"
#include "fuzz.h"

#include <string.h>

static void write_and_compare(const ty_tensor *tensor) {
    ty_error error = {0};
    ty_tensor *again = NULL;
    const char *path = fuzz_file((const uint8_t *)"", 0);
    fuzz_require(npy_write(path, tensor, &error) == TY_OK, error.message);
    fuzz_require(npy_read(path, &again, &error) == TY_OK, error.message);
    uint32_t rank = ty_tensor_rank(tensor);
    fuzz_require(ty_tensor_rank(again) == rank &&
                     memcmp(ty_tensor_shape(again), ty_tensor_shape(tensor), 8 * (size_t)rank) == 0,
                 "the shape changed");
    uint64_t bytes = ty_tensor_bytes(tensor);
    if (ty_tensor_dtype(tensor) != TY_BF16 && bytes > 0) {
        fuzz_require(ty_tensor_dtype(again) == ty_tensor_dtype(tensor) &&
                         memcmp(ty_tensor_data(again), ty_tensor_data(tensor), bytes) == 0,
                     "the contents changed");
    }
    ty_tensor_release(again);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    ty_error error = {0};
    ty_tensor *tensor = NULL;
    if (fuzz_passed(npy_read(fuzz_file(data, size), &tensor, &error), &error)) {
        fuzz_require(ty_tensor_bytes(tensor) <= size, "the tensor is larger than its file");
        write_and_compare(tensor);
    }
    ty_tensor_release(tensor);
    return 0;
}
