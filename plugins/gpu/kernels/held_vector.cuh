/* Eight aligned floats as they lie in memory, so that many can be in flight in few registers. */
#ifndef TENSORYARD_GPU_HELD_VECTOR_CUH
#define TENSORYARD_GPU_HELD_VECTOR_CUH

#include "common.cuh"

/* Only where kernels overlap do they need to leave each other room. */
#ifndef SHARING_KERNEL
#define SHARING_KERNEL KERNEL
#endif

struct held_vector {
    uint4 low, high; /* halves use only the first */

    /* Zeros, unless it is `wanted`. What is read Once is not worth keeping in the caches. */
    template <bool Once = false>
    METHOD void fetch(uint64_t address, ty_dtype dtype, int64_t index, bool wanted) {
        address += index * (dtype == TY_F32 ? 4 : 2);
        low = {0, 0, 0, 0};
        high = {0, 0, 0, 0};
        if (wanted) {
            low = Once ? load_once(address) : *global<uint4>(address);
        }
        if (wanted && dtype == TY_F32) {
            high = Once ? load_once(address + 16) : *global<uint4>(address + 16);
        }
    }

    METHOD vector<float> widen(ty_dtype dtype) const {
        uint32_t words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
        vector<float> values;
        if (dtype == TY_F32) {
            UNROLL for (int element = 0; element < GPU_VECTOR; element++) {
                values.at[element] = __uint_as_float(words[element]);
            }
        } else if (dtype == TY_F16) {
            UNROLL for (int element = 0; element < GPU_VECTOR; element++) {
                values.at[element] = f16_to_float(uint16_t(words[element / 2] >> element % 2 * 16));
            }
        } else {
            UNROLL for (int element = 0; element < GPU_VECTOR; element++) {
                values.at[element] = __uint_as_float(words[element / 2] >> element % 2 * 16 << 16);
            }
        }
        return values;
    }
};

DEVICE vector<float> fetch_vector(uint64_t address, ty_dtype dtype, int64_t index, bool wanted) {
    held_vector held;
    held.fetch(address, dtype, index, wanted);
    return held.widen(dtype);
}

#endif
