/* Sums the parts of a tile that the blocks of a cluster hold, and applies the epilogue.

   The tile is cut into patches of 8 rows by 16 columns, and each block finishes an equal run of
   them. Warps send their accumulators straight to the owner's inbox, [part][patch], so nothing goes
   through global memory and no second kernel is needed. Parts are added in order, so the result is
   the same in every run. */
#ifndef TENSORYARD_GPU_CLUSTER_SUM_CUH
#define TENSORYARD_GPU_CLUSTER_SUM_CUH

#include "cluster.cuh"
#include "tensor_product.cuh"

/* All of the block's `Threads` finish patches, 16 to each, whether or not they hold sums. */
template <int Rows, int Columns, int Threads> struct cluster_sum {
    static constexpr int ROW_PATCHES = Columns / 16;
    static constexpr int PATCHES = Rows / 8 * ROW_PATCHES;
    static constexpr int GROUPS = PATCHES / 2 * 16 / Threads;

    const gpu_tensor_arguments &arguments;
    const tile_place &tile;
    uint32_t inbox, barrier; /* offsets in shared memory */

    METHOD int share() const {
        return int(arguments.patches.extent);
    }

    METHOD int owned() const {
        return max(0, min(share(), PATCHES - tile.part * share()));
    }

    /* Where the sums of a lane lie in a patch. The rotation spares readers any bank conflict. */
    METHOD static uint32_t place(int row, int lane_in_row) {
        return row * 64 + (lane_in_row + row / 2) % 4 * 16;
    }

    METHOD void begin() const {
        if (threadIdx.x == 0) {
            barrier_expect(shared_start() + barrier,
                           owned() * int(arguments.splits.extent) * GPU_PATCH_BYTES);
        }
        UNROLL for (int group = 0; group < GROUPS; group++) {
            int slot = (group * Threads + threadIdx.x) / 16;
            int patch = tile.part * share() + slot;
            int32_t row = tile.row + patch / ROW_PATCHES * 8 + threadIdx.x % 16 / 2;
            int32_t column = tile.column + patch % ROW_PATCHES * 16 + threadIdx.x % 2 * GPU_VECTOR;
            program_load(group, uint32_t(row + tile.batch * arguments.rows), uint32_t(column),
                         slot < owned() && row < arguments.rows && column < arguments.columns);
        }
    }

    /* Sends a warp's strip of 16 rows. */
    METHOD void contribute(const float (&sums)[Columns / 2], int first_row) const {
        int lane = threadIdx.x % GPU_LANES;
        uint32_t start = shared_start() + inbox + tile.part * share() * GPU_PATCH_BYTES +
                         place(lane / 4, lane % 4);
        UNROLL for (int half = 0; half < 2; half++) {
            UNROLL for (int across = 0; across < ROW_PATCHES; across++) {
                const float *own = sums + across * 8 + half * 2;
                int32_t owner = (first_row / 8 + half) * ROW_PATCHES + across;
                int32_t slot = split(owner, arguments.patches);
                send(start + slot * GPU_PATCH_BYTES, shared_start() + barrier, owner,
                     {own[0], own[1], own[4], own[5]});
            }
        }
    }

    METHOD void finish() const {
        barrier_wait(shared_start() + barrier, 0);
        UNROLL for (int group = 0; group < GROUPS; group++) {
            int slot = (group * Threads + threadIdx.x) / 16;
            float2 pairs[4] = {};
            for (int part = 0; slot < owned() && part < int(arguments.splits.extent); part++) {
                const unsigned char *patch = shared_memory + inbox + threadIdx.x % 2 * 8 +
                                             (part * share() + slot) * GPU_PATCH_BYTES;
                UNROLL for (int pair = 0; pair < 4; pair++) {
                    float2 values = *reinterpret_cast<const float2 *>(
                        patch + place(threadIdx.x % 16 / 2, pair));
                    pairs[pair].x += values.x;
                    pairs[pair].y += values.y;
                }
            }
            program_store(group, {pairs[0].x, pairs[0].y, pairs[1].x, pairs[1].y},
                          {pairs[2].x, pairs[2].y, pairs[3].x, pairs[3].y});
        }
    }
};

#endif
