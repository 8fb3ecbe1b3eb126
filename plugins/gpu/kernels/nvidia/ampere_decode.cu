/* Attention for few queries by mma.sync; see decode_attention.cuh. Up to eight heads are the rows
   of the left operand. Each warp has its own running softmax, over tiles of 16 keys, and fetches
   its next keys while it works on the values, and its next values while it works on those keys. */
#include "../decode_attention.cuh"
#include "fragments.cuh"

constexpr int WARPS = GPU_DECODE_THREADS / GPU_LANES;
constexpr int KEYS = 16;
constexpr int HEADS = GPU_TENSOR_DECODE_HEADS;

template <int Size> struct tensor_decode : decode_block {
    static constexpr int UNITS = Size / GPU_VECTOR;
    static constexpr int TILE_BYTES = KEYS * Size * 2;
    /* After the tiles, rows for the queries, the new key and the new value. */
    static constexpr int NEW_KEY = HEADS;
    static constexpr int PITCH = UNITS + 1;
    using decode_block::decode_block;

    int lane = threadIdx.x % GPU_LANES;
    int warp = shuffle_from(int(threadIdx.x) / GPU_LANES, 0);
    float outputs[Size / 2] = {};
    float largest = -infinity(), sum = 0;

    /* Tile 0 has a warp's keys, and tile 1 its values. */
    METHOD uint32_t panel_of(int tile, int unit) const {
        return (2 * warp + tile) * TILE_BYTES + unit / 8 * KEYS * ROW_BYTES;
    }

    static METHOD uint4 *row_at(int row) {
        return reinterpret_cast<uint4 *>(shared_memory + 2 * WARPS * TILE_BYTES) + row * PITCH;
    }

    METHOD void fetch(int tile, int32_t first) const {
        constexpr int PASS_ROWS = GPU_LANES / UNITS;
        const gpu_attention_operand &cache = tile == 0 ? arguments.key : arguments.value;
        bool inside = element < (tile == 0 ? arguments.key_size : arguments.value_size);
        uint64_t source = cache.address + (line(cache, group, first + lane / UNITS) + element) * 2;
        if (first < end) {
            UNROLL for (int pass = 0; pass < KEYS / PASS_ROWS; pass++) {
                int row = pass * PASS_ROWS + lane / UNITS;
                bool wanted = inside && first + row < end && first + row != position;
                copy_unit(shared_start() + panel_of(tile, lane % UNITS) +
                              swizzled(row, lane % UNITS),
                          wanted ? source : cache.address, wanted ? 16 : 0);
                source += PASS_ROWS * cache.row * 2;
            }
        }
        commit_copies();
    }

    METHOD void receive(int tile, int32_t first) const {
        await_copies<1>();
        __syncwarp();
        if (position >= first && position < min(first + KEYS, end)) {
            if (lane < UNITS) {
                *reinterpret_cast<uint4 *>(shared_memory + panel_of(tile, lane) +
                                           swizzled(position - first, lane)) =
                    row_at(NEW_KEY + tile)[lane];
            }
            __syncwarp();
        }
    }

    /* A team makes each of the rows. */
    METHOD void make_rows() const {
        bool appends = decode_is(GPU_DECODE_APPENDS);
        bool writes = part == 0 && leads_group();
        uint4 unit = {0, 0, 0, 0};
        if (team < heads() || (appends && team == NEW_KEY)) {
            vector<float> cosines = {};
            vector<float> sines = {};
            if (decode_is(GPU_DECODE_ROTATES)) {
                read_turns(cosines, sines);
            }
            bool is_key = team == NEW_KEY;
            vector<float> turned = read_turned(is_key ? arguments.new_key : arguments.query,
                                               is_key ? group : head + team, cosines, sines);
            unit = append(arguments.key, constant<KEY_TYPE>(), turned,
                          is_key && writes && element < arguments.key_size)
                       .low;
        } else if (appends && team == NEW_KEY + WARPS / 2) {
            unit = append(arguments.value, constant<KEY_TYPE>(), read_new_value(),
                          writes && element < arguments.value_size)
                       .low;
        }
        /* The value's team is in another warp than the key's, so that they load side by side. */
        if (team <= NEW_KEY || team == NEW_KEY + WARPS / 2) {
            row_at(min(team, NEW_KEY + 1))[lane % UNITS] = unit;
        }
        __syncthreads();
    }

    /* Turns a tile's scores into the left operand of its values. */
    METHOD void weigh(int32_t first, const float (&scores)[8], uint32_t (&weights)[4]) {
        float own[4];
        float top = largest;
        UNROLL for (int item = 0; item < 4; item++) {
            bool present = first + item / 2 * 8 + lane % 4 * 2 + item % 2 < end;
            own[item] = present ? scores[item / 2 * 4 + item % 2] * (arguments.scale * LOG2_E)
                                : -infinity();
            top = fmaxf(top, own[item]);
        }
        top = team_max(top, 4);
        float correction = weight_under(largest, top);
        largest = top;
        sum *= correction;
        UNROLL for (float &weight : own) {
            weight = weight_under(weight, top);
            sum += weight;
        }
        UNROLL for (int item = 0; item < Size / 4; item++) {
            outputs[item / 2 * 4 + item % 2] *= correction;
        }
        weights[0] = pack_halves(own[0], own[1]);
        weights[2] = pack_halves(own[2], own[3]);
    }

    METHOD void finish() {
        float *shared_outputs = reinterpret_cast<float *>(shared_memory);
        int slot = lane / 4 * WARPS + warp;
        sum = team_sum(sum, 4);
        await_copies<0>();
        __syncthreads();
        if (lane / 4 < heads()) {
            UNROLL for (int unit = 0; unit < UNITS; unit++) {
                reinterpret_cast<float2 *>(shared_outputs + slot * Size)[unit * 4 + lane % 4] = {
                    outputs[unit * 4], outputs[unit * 4 + 1]};
            }
        }
        if (lane / 4 < heads() && lane % 4 == 0) {
            shared_outputs[heads() * WARPS * Size + slot] = largest;
            shared_outputs[heads() * WARPS * (Size + 1) + slot] = sum;
        }
        merge(shared_outputs, WARPS);
    }

    METHOD void run() {
        await();
        fetch(0, begin + warp * KEYS);
        fetch(1, begin + warp * KEYS);
        make_rows();
        const uint32_t *queries = reinterpret_cast<const uint32_t *>(row_at(lane / 4)) + lane % 4;
        NO_UNROLL for (int32_t first = begin + warp * KEYS; first < end; first += WARPS * KEYS) {
            float scores[8] = {};
            uint32_t weights[4] = {};
            uint32_t right[4];
            receive(0, first);
            UNROLL for (int unit = 0; unit < UNITS; unit += 2) {
                uint32_t left[] = {queries[unit * 4], 0, queries[unit * 4 + 4], 0};
                load_right(right, shared_start() + panel_of(0, unit), 0, unit);
                multiply(scores, left, right);
            }
            __syncwarp();
            fetch(0, first + WARPS * KEYS);
            weigh(first, scores, weights);
            receive(1, first);
            UNROLL for (int unit = 0; unit < UNITS; unit += 2) {
                load_transposed_matrices(right, shared_start() + panel_of(1, unit) +
                                                    swizzled(lane % 16, unit + lane / 16));
                multiply(outputs + unit * 4, weights, right);
            }
            __syncwarp();
            fetch(1, first + WARPS * KEYS);
        }
        finish();
    }
};

#define TENSOR_DECODE(size)                                                                        \
    SHARING_KERNEL(GPU_DECODE_THREADS)                                                             \
    ampere_decode_##size(ARGUMENTS(gpu_decode_arguments) arguments) {                              \
        run_decode_block<tensor_decode<size>>(arguments);                                          \
    }

TENSOR_DECODE(64)
TENSOR_DECODE(128)
