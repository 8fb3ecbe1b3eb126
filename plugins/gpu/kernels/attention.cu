/* Fused attention in f32, for any float types and strides. A warp takes four queries; its lanes
   take a key each for the scores, then a column each for the values. Bound by shared memory. */
#include "attention.cuh"

constexpr int THREADS = 128;
constexpr int WARP_QUERIES = GPU_PLAIN_QUERIES * GPU_LANES / THREADS;
constexpr int LANE_COLUMNS = GPU_PLAIN_HEAD_LIMIT / GPU_LANES;

/* Rows past `row_end` become zeros. */
DEVICE void fetch_rows(float *tile, int pitch, int rows, int size,
                       const gpu_attention_operand &operand, ty_dtype dtype, int64_t start,
                       int first_row, int row_end) {
    _Pragma("unroll 4") for (int row = threadIdx.x / GPU_LANES; row < rows;
                             row += THREADS / GPU_LANES) {
        int64_t offset = start + (first_row + row) * operand.row;
        NO_UNROLL for (int column = threadIdx.x % GPU_LANES; column < size; column += GPU_LANES) {
            tile[row * pitch + column] =
                first_row + row < row_end
                    ? load<float>(operand.address, dtype, offset + column * operand.column)
                    : 0;
        }
    }
}

/* GPU_KIND is the columns of the values that each lane takes. */
KERNEL(THREADS) plain_attention(ARGUMENTS(gpu_attention_arguments) arguments) {
    attention_place place(arguments, GPU_PLAIN_QUERIES);
    int key_size = arguments.key_size;
    int value_size = arguments.value_size;
    int key_pitch = key_size | 1;
    float *queries = reinterpret_cast<float *>(shared_memory);
    float *keys = queries + GPU_PLAIN_QUERIES * key_size;
    /* Large heads would not fit 64 KiB, so their values take the keys' place in turn. */
    bool in_turn = key_size + value_size > GPU_PLAIN_HEAD_LIMIT;
    float *values = keys + (in_turn ? 0 : GPU_LANES * key_pitch);
    int lane = threadIdx.x % GPU_LANES;
    int own_first = threadIdx.x / GPU_LANES * WARP_QUERIES;
    auto has_column = [&](int slot) {
        return slot < constant<GPU_KIND>() && slot * GPU_LANES + lane < value_size;
    };
    float largest[WARP_QUERIES];
    float sums[WARP_QUERIES] = {};
    float outputs[WARP_QUERIES][LANE_COLUMNS] = {};
    UNROLL for (float &value : largest) {
        value = -infinity();
    }
    await_inputs();
    fetch_rows(queries, key_size, GPU_PLAIN_QUERIES, key_size, arguments.query,
               constant<GPU_TYPE_0>(), place.start(arguments.query, place.head), place.first_query,
               arguments.queries);

    NO_UNROLL for (int first_key = 0; first_key < place.key_end; first_key += GPU_LANES) {
        auto fetch_values = [&] {
            fetch_rows(values, value_size, GPU_LANES, value_size, arguments.value,
                       constant<GPU_TYPE_2>(), place.start(arguments.value, place.group), first_key,
                       place.key_end);
        };
        __syncthreads();
        fetch_rows(keys, key_pitch, GPU_LANES, key_size, arguments.key, constant<GPU_TYPE_1>(),
                   place.start(arguments.key, place.group), first_key, place.key_end);
        if (!in_turn) {
            fetch_values();
        }
        __syncthreads();
        float weights[WARP_QUERIES] = {};
        _Pragma("unroll 4") for (int column = 0; column < key_size; column++) {
            UNROLL for (int own = 0; own < WARP_QUERIES; own++) {
                weights[own] += queries[(own_first + own) * key_size + column] *
                                keys[lane * key_pitch + column];
            }
        }
        UNROLL for (int own = 0; own < WARP_QUERIES; own++) {
            int query = min(place.first_query + own_first + own, arguments.queries - 1);
            int key = first_key + lane;
            float score = weights[own] * arguments.scale;
            if (!is_visible(arguments, query, key)) {
                score = -infinity();
            } else if (constant<GPU_TYPE_3>() != 0) {
                const gpu_attention_operand &mask = arguments.mask;
                score += load<float>(mask.address, constant<GPU_TYPE_3>(),
                                     place.start(mask, place.head) + query * mask.row +
                                         key * mask.column);
            }
            float top = fmaxf(largest[own], team_max(score, GPU_LANES));
            float base = top == -infinity() ? 0 : top;
            float correction = fast_exp2((largest[own] - base) * LOG2_E);
            largest[own] = top;
            weights[own] = fast_exp2((score - base) * LOG2_E);
            sums[own] = sums[own] * correction + weights[own];
            UNROLL for (float &output : outputs[own]) {
                output *= correction;
            }
        }
        if (in_turn) {
            __syncthreads();
            fetch_values();
            __syncthreads();
        }
        _Pragma("unroll 4") for (int key = 0; key < GPU_LANES; key++) {
            UNROLL for (int own = 0; own < WARP_QUERIES; own++) {
                float weight = shuffle_from(weights[own], key);
                UNROLL for (int slot = 0; slot < LANE_COLUMNS; slot++) {
                    if (has_column(slot)) {
                        outputs[own][slot] +=
                            weight * values[key * value_size + slot * GPU_LANES + lane];
                    }
                }
            }
        }
    }

    const gpu_attention_operand &output = arguments.output;
    UNROLL for (int own = 0; own < WARP_QUERIES; own++) {
        int query = place.first_query + own_first + own;
        float sum = team_sum(sums[own], GPU_LANES);
        float factor = sum == 0 ? 0 : 1 / sum;
        UNROLL for (int slot = 0; slot < LANE_COLUMNS; slot++) {
            if (has_column(slot) && query < arguments.queries) {
                store(output.address, constant<GPU_TYPE_OUT>(),
                      place.start(output, place.head) + query * output.row +
                          (slot * GPU_LANES + lane) * output.column,
                      outputs[own][slot] * factor);
            }
        }
    }
}
