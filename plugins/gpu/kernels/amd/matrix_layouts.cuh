/* How each family's instruction for a 16 x 16 product spreads its matrices over a wave.

   Lanes come in groups of 16. In all three, lane i of a group holds row i of the first factor,
   column i of the second, and part of column i of the sums. A sum does not care in which order the
   depth is visited, so each lane reads whole 16-byte units of it.

   LANES           in the wave
   UNITS           that a lane reads for one `multiply`
   ROUND           the units that one `multiply` covers
   first_unit      the first of those that a group reads
   group_of        the group that holds a row of the sums
   slot_of         and in which of its registers */
#ifndef TENSORYARD_GPU_AMD_MATRIX_LAYOUTS_CUH
#define TENSORYARD_GPU_AMD_MATRIX_LAYOUTS_CUH

#include "../common.cuh"

/* CDNA 2 and 3. An instruction takes four halves from each lane, so a unit makes two. */
struct mfma_layout {
    static constexpr int LANES = 64, UNITS = 1, ROUND = 4;

    DEVICE int first_unit(int group) {
        return group;
    }

    DEVICE int group_of(int row) {
        return row / 4;
    }

    DEVICE int slot_of(int row) {
        return row % 4;
    }

    template <bool Brain>
    DEVICE void multiply(float (&sums)[4], const uint4 (&first)[1], const uint4 (&second)[1]) {
        mfma<Brain>(sums, uint2{first[0].x, first[0].y}, uint2{second[0].x, second[0].y});
        mfma<Brain>(sums, uint2{first[0].z, first[0].w}, uint2{second[0].z, second[0].w});
    }
};

/* RDNA 3. Both groups hold the whole depth, and the rows of the sums alternate between them. */
struct wmma11_layout {
    static constexpr int LANES = 32, UNITS = 2, ROUND = 2;

    DEVICE int first_unit(int) {
        return 0;
    }

    DEVICE int group_of(int row) {
        return row % 2;
    }

    DEVICE int slot_of(int row) {
        return row / 2;
    }

    template <bool Brain>
    DEVICE void multiply(float (&sums)[8], const uint4 (&first)[2], const uint4 (&second)[2]) {
        wmma11<Brain>(sums, first, second);
    }
};

/* RDNA 4. Each group holds half of the depth, and half of the rows of the sums. */
struct wmma12_layout {
    static constexpr int LANES = 32, UNITS = 1, ROUND = 2;

    DEVICE int first_unit(int group) {
        return group;
    }

    DEVICE int group_of(int row) {
        return row / 8;
    }

    DEVICE int slot_of(int row) {
        return row % 8;
    }

    template <bool Brain>
    DEVICE void multiply(float (&sums)[8], const uint4 (&first)[1], const uint4 (&second)[1]) {
        wmma12<Brain>(sums, first[0], second[0]);
    }
};

#endif
