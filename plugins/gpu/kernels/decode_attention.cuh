/* What the kernels for attention of few queries share. They are bound by the memory of keys and
   values, or for few of those by latency.

   A block takes one query of GPU_KIND heads of a group, and one split of the keys. A team of
   GPU_WIDTH lanes holds a row, a vector in each. A new key and value have the query's type, and
   cosines and sines are f32. */
#ifndef TENSORYARD_GPU_DECODE_ATTENTION_CUH
#define TENSORYARD_GPU_DECODE_ATTENTION_CUH

#include "attention.cuh"
#include "held_vector.cuh"
#include "weight_arguments.h"

constexpr int KEY_TYPE = GPU_TYPE_0;
constexpr int QUERY_TYPE = GPU_TYPE_1;
constexpr int VALUE_TYPE = GPU_TYPE_2;
constexpr int PREFETCHED_KEYS = 512;

DEVICE bool decode_is(uint32_t flag) {
    return (constant<GPU_VARIANT>() & flag) != 0;
}

DEVICE int32_t read_count(const gpu_count &count) {
    return int32_t(count.address != 0 ? *global<int64_t>(count.address) : count.value);
}

/* The weight of a part of a softmax whose largest score, in powers of two, is `own`. */
DEVICE float weight_under(float own, float largest) {
    return fast_exp2(own - (largest == -infinity() ? 0 : largest));
}

struct decode_block {
    const gpu_decode_arguments &arguments;
    int32_t batch, query, head, group, part;
    int32_t team, element;
    int32_t begin, end, position = -1;

    METHOD explicit decode_block(const gpu_decode_arguments &arguments) : arguments(arguments) {
        batch = blockIdx.x;
        head = split(batch, arguments.head_sets) * heads();
        part = split(batch, arguments.splits);
        query = split(batch, arguments.queries);
        group = head;
        split(group, arguments.group_heads);
        team = threadIdx.x >> (31 - __clz(lanes()));
        element = (threadIdx.x & (lanes() - 1)) * GPU_VECTOR;
        int32_t keys = read_count(arguments.keys);
        if (is_causal()) {
            keys = max(0, keys + min(0, query + arguments.diagonal + 1));
        }
        int32_t length = keys + int32_t(arguments.splits.extent) - 1;
        split(length, arguments.splits);
        begin = part * length;
        end = min(begin + length, keys);
        if (decode_is(GPU_DECODE_APPENDS)) {
            position = read_count(arguments.position);
        }
    }

    static METHOD int32_t heads() {
        return constant<GPU_KIND>();
    }

    static METHOD int32_t lanes() {
        return constant<GPU_WIDTH>();
    }

    METHOD int64_t line(const gpu_attention_operand &operand, int32_t own_head, int32_t row) const {
        return batch * operand.batch + own_head * operand.head + row * operand.row;
    }

    METHOD bool leads_group() const {
        return head == group * int32_t(arguments.group_heads.extent);
    }

    METHOD void prefetch(const gpu_attention_operand &cache, ty_dtype dtype, int32_t size) const {
        int32_t bytes = dtype == TY_F32 ? 4 : 2;
        if (threadIdx.x == 0 && begin < end && cache.row == size && leads_group()) {
            prefetch_span(cache.address + line(cache, group, begin) * bytes,
                          min(end - begin, PREFETCHED_KEYS) * size * bytes);
        }
    }

    METHOD void await() const {
        prefetch(arguments.key, constant<KEY_TYPE>(), arguments.key_size);
        prefetch(arguments.value, constant<VALUE_TYPE>(), arguments.value_size);
        await_earlier();
    }

    /* A lane's vector of a query or of the new key is `own` times the first plus `other` times the
       second, where `other` holds the partners of its elements. */
    METHOD void read_turns(vector<float> &cosines, vector<float> &sines) const {
        bool interleaved = decode_is(GPU_DECODE_INTERLEAVED);
        bool turns = element < 2 * arguments.pairs;
        bool upper = element >= arguments.pairs;
        int32_t pair = interleaved ? element / 2 : element - (upper ? arguments.pairs : 0);
        auto read = [&](const gpu_attention_operand &table) {
            return fetch_vector(table.address, TY_F32, line(table, 0, 0) + (pair & -GPU_VECTOR),
                                turns);
        };
        vector<float> given[] = {read(arguments.cosines), read(arguments.sines)};
        UNROLL for (int item = 0; item < GPU_VECTOR; item++) {
            auto pick = [&](const vector<float> &from) {
                return !interleaved    ? from.at[item]
                       : pair % 8 != 0 ? from.at[4 + item / 2]
                                       : from.at[item / 2];
            };
            bool adds = interleaved ? item % 2 != 0 : upper;
            cosines.at[item] = turns ? pick(given[0]) : 1;
            sines.at[item] = adds ? pick(given[1]) : -pick(given[1]);
        }
    }

    METHOD vector<float> read_turned(const gpu_attention_operand &operand, int32_t own_head,
                                     const vector<float> &cosines,
                                     const vector<float> &sines) const {
        int64_t start = line(operand, own_head, query);
        vector<float> own = fetch_vector(operand.address, constant<QUERY_TYPE>(), start + element,
                                         element < arguments.key_size);
        if (!decode_is(GPU_DECODE_ROTATES)) {
            return own;
        }
        bool interleaved = decode_is(GPU_DECODE_INTERLEAVED);
        int32_t partner = element + (element < arguments.pairs ? 1 : -1) * arguments.pairs;
        vector<float> other = fetch_vector(operand.address, constant<QUERY_TYPE>(), start + partner,
                                           !interleaved && element < 2 * arguments.pairs);
        vector<float> turned;
        UNROLL for (int item = 0; item < GPU_VECTOR; item++) {
            turned.at[item] = own.at[item] * cosines.at[item] +
                              (interleaved ? own.at[item ^ 1] : other.at[item]) * sines.at[item];
        }
        return turned;
    }

    METHOD vector<float> read_new_value() const {
        return fetch_vector(arguments.new_value.address, constant<QUERY_TYPE>(),
                            line(arguments.new_value, group, 0) + element,
                            element < arguments.value_size);
    }

    /* Rounds a new vector as the cache does, and with `writes` stores it there. */
    METHOD held_vector append(const gpu_attention_operand &cache, ty_dtype dtype,
                              const vector<float> &values, bool writes) const {
        uint32_t words[GPU_VECTOR];
        UNROLL for (int item = 0; item < GPU_VECTOR; item++) {
            words[item] = __float_as_uint(values.at[item]);
        }
        UNROLL for (int pair = 0; pair < GPU_VECTOR / 2 && dtype != TY_F32; pair++) {
            words[pair] = float_to_half(dtype, values.at[2 * pair]) |
                          float_to_half(dtype, values.at[2 * pair + 1]) << 16;
        }
        held_vector held = {{words[0], words[1], words[2], words[3]},
                            {words[4], words[5], words[6], words[7]}};
        uint4 *units = global<uint4>(cache.address + (line(cache, group, position) + element) *
                                                         (dtype == TY_F32 ? 4 : 2));
        if (writes) {
            units[0] = held.low;
        }
        if (writes && dtype == TY_F32) {
            units[1] = held.high;
        }
        return held;
    }

    /* Joins the softmaxes that `teams` parts of the block have left in shared memory: outputs as
       [head][team][element], then [head][team] of each of the largest scores and the sums. */
    METHOD void merge(const float *shared_outputs, int32_t teams) const {
        int32_t width = lanes() * GPU_VECTOR;
        const float *shared_largest = shared_outputs + heads() * teams * width;
        const float *shared_sums = shared_largest + heads() * teams;
        __syncthreads();
        NO_UNROLL for (int32_t index = threadIdx.x; index < heads() * width;
                       index += GPU_DECODE_THREADS) {
            int32_t own = index >> (31 - __clz(width));
            int32_t column = index & (width - 1);
            float top = -infinity();
            float sum = 0;
            float output = 0;
            _Pragma("unroll 8") for (int32_t other = 0; other < teams; other++) {
                top = fmaxf(top, shared_largest[own * teams + other]);
            }
            _Pragma("unroll 8") for (int32_t other = 0; other < teams; other++) {
                float weight = weight_under(shared_largest[own * teams + other], top);
                sum += weight * shared_sums[own * teams + other];
                output += weight * shared_outputs[(own * teams + other) * width + column];
            }
            if (column < arguments.value_size) {
                write(own, column, output, top, sum);
            }
        }
    }

    METHOD void write(int32_t own, int32_t column, float output, float top, float sum) const {
        if (arguments.splits.extent == 1) {
            store(arguments.output.address, constant<GPU_TYPE_OUT>(),
                  line(arguments.output, head + own, query) + column * arguments.output.column,
                  sum == 0 ? 0 : output / sum);
            return;
        }
        int64_t row = (batch * arguments.queries.extent + query) * arguments.heads + head + own;
        float *partial = global<float>(arguments.partials) +
                         (row * arguments.splits.extent + part) * (arguments.value_size + 2);
        partial[2 + column] = output;
        if (column == 0) {
            partial[0] = top;
            partial[1] = sum;
        }
    }
};

/* Spare blocks only keep their processors' places; see gpu_take_turns. */
template <class Block> DEVICE void run_decode_block(const gpu_decode_arguments &arguments) {
    admit_next();
    if (blockIdx.x < arguments.blocks) {
        Block(arguments).run();
    } else {
        await_earlier();
    }
}

#endif
