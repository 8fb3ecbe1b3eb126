/* Attention for few queries, in f32. Bound by the memory of keys and values, or for few by latency.

   A block takes one query of up to GPU_DECODE_HEADS heads of a group, and one split of the keys. A
   team of lanes takes a key at a time, a vector in each lane, with several keys in flight. Every
   team keeps its own running softmax, and they are merged at the end.

   GPU_KIND is the heads, and GPU_WIDTH the lanes in a team. A new key and value have the query's
   type, and cosines and sines are f32. */
#include "attention.cuh"
#include "held_vector.cuh"
#include "weight_arguments.h"

constexpr int HEADS = GPU_DECODE_HEADS;
constexpr int IN_FLIGHT = 4;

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
    int32_t team, teams, element;
    int32_t begin, end, position = -1;
    vector<float> queries[HEADS];
    vector<float> outputs[HEADS] = {};
    float largest[HEADS], sums[HEADS] = {};

    METHOD explicit decode_block(const gpu_decode_arguments &arguments) : arguments(arguments) {
        batch = blockIdx.x;
        head = split(batch, arguments.head_sets) * heads();
        part = split(batch, arguments.splits);
        query = split(batch, arguments.queries);
        group = head;
        split(group, arguments.group_heads);
        team = threadIdx.x >> (31 - __clz(lanes()));
        teams = GPU_DECODE_THREADS >> (31 - __clz(lanes()));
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
        UNROLL for (float &value : largest) {
            value = -infinity();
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

    METHOD void prefetch(const gpu_attention_operand &cache, ty_dtype dtype, int32_t size) const {
        int32_t bytes = dtype == TY_F32 ? 4 : 2;
        int32_t key = begin + threadIdx.x;
        if (key < end && head == group * int32_t(arguments.group_heads.extent)) {
            prefetch_span(cache.address + line(cache, group, key) * bytes, size * bytes);
        }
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
        vector<float> own = fetch_vector(operand.address, constant<GPU_TYPE_0>(), start + element,
                                         element < arguments.key_size);
        if (!decode_is(GPU_DECODE_ROTATES)) {
            return own;
        }
        bool interleaved = decode_is(GPU_DECODE_INTERLEAVED);
        int32_t partner = element + (element < arguments.pairs ? 1 : -1) * arguments.pairs;
        vector<float> other = fetch_vector(operand.address, constant<GPU_TYPE_0>(), start + partner,
                                           !interleaved && element < 2 * arguments.pairs);
        vector<float> turned;
        UNROLL for (int item = 0; item < GPU_VECTOR; item++) {
            turned.at[item] = own.at[item] * cosines.at[item] +
                              (interleaved ? own.at[item ^ 1] : other.at[item]) * sines.at[item];
        }
        return turned;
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

    METHOD int32_t key_of(int32_t first, int item) const {
        return first + item * teams + team;
    }

    METHOD void fetch(int32_t first, held_vector (&keys)[IN_FLIGHT],
                      held_vector (&values)[IN_FLIGHT]) const {
        UNROLL for (int item = 0; item < IN_FLIGHT; item++) {
            int32_t key = key_of(first, item);
            bool wanted = key < end && key != position;
            keys[item].fetch(arguments.key.address, constant<GPU_TYPE_1>(),
                             line(arguments.key, group, key) + element,
                             wanted && element < arguments.key_size);
            values[item].fetch(arguments.value.address, constant<GPU_TYPE_2>(),
                               line(arguments.value, group, key) + element,
                               wanted && element < arguments.value_size);
        }
    }

    METHOD float score(int own, int32_t key, const vector<float> &elements) const {
        float product = 0;
        UNROLL for (int item = 0; item < GPU_VECTOR; item++) {
            product += queries[own].at[item] * elements.at[item];
        }
        UNROLL for (int distance = GPU_LANES / 2; distance > 0; distance /= 2) {
            if (distance < lanes()) {
                product += shuffle_xor(product, distance);
            }
        }
        product *= arguments.scale;
        if (constant<GPU_TYPE_3>() != 0 && key < end) {
            const gpu_attention_operand &mask = arguments.mask;
            product += load<float>(mask.address, constant<GPU_TYPE_3>(),
                                   line(mask, head + own, query) + key * mask.column);
        }
        return key < end ? product * LOG2_E : -infinity();
    }

    METHOD void absorb(int32_t first, const held_vector (&keys)[IN_FLIGHT],
                       const held_vector (&values)[IN_FLIGHT]) {
        float weights[HEADS][IN_FLIGHT] = {};
        UNROLL for (int item = 0; item < IN_FLIGHT; item++) {
            vector<float> elements = keys[item].widen(constant<GPU_TYPE_1>());
            UNROLL for (int own = 0; own < HEADS; own++) {
                if (own < heads()) {
                    weights[own][item] = score(own, key_of(first, item), elements);
                }
            }
        }
        UNROLL for (int own = 0; own < HEADS; own++) {
            float top = largest[own];
            UNROLL for (float weight : weights[own]) {
                top = fmaxf(top, weight);
            }
            float correction = weight_under(largest[own], top);
            largest[own] = top;
            sums[own] *= correction;
            UNROLL for (float &output : outputs[own].at) {
                output *= correction;
            }
            UNROLL for (float &weight : weights[own]) {
                weight = weight_under(weight, top);
                sums[own] += weight;
            }
        }
        UNROLL for (int item = 0; item < IN_FLIGHT; item++) {
            vector<float> elements = values[item].widen(constant<GPU_TYPE_2>());
            UNROLL for (int step = 0; step < HEADS * GPU_VECTOR; step++) {
                outputs[step / GPU_VECTOR].at[step % GPU_VECTOR] +=
                    weights[step / GPU_VECTOR][item] * elements.at[step % GPU_VECTOR];
            }
        }
    }

    /* Shared memory has the outputs as [head][team][element], then [head][team] of each of the
       largest scores and the sums. */
    METHOD void finish() const {
        int32_t width = lanes() * GPU_VECTOR;
        float *shared_outputs = reinterpret_cast<float *>(shared_memory);
        float *shared_largest = shared_outputs + heads() * GPU_DECODE_THREADS * GPU_VECTOR;
        float *shared_sums = shared_largest + heads() * teams;
        UNROLL for (int own = 0; own < HEADS; own++) {
            if (own < heads()) {
                const float *at = outputs[own].at;
                float4 *target = reinterpret_cast<float4 *>(shared_outputs) +
                                 2 * (own * GPU_DECODE_THREADS + threadIdx.x);
                target[0] = {at[0], at[1], at[2], at[3]};
                target[1] = {at[4], at[5], at[6], at[7]};
            }
            if (own < heads() && element == 0) {
                shared_largest[own * teams + team] = largest[own];
                shared_sums[own * teams + team] = sums[own];
            }
        }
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

    METHOD void run() {
        prefetch(arguments.key, constant<GPU_TYPE_1>(), arguments.key_size);
        prefetch(arguments.value, constant<GPU_TYPE_2>(), arguments.value_size);
        admit_next();
        await_earlier();
        held_vector next_keys[IN_FLIGHT];
        held_vector next_values[IN_FLIGHT];
        fetch(begin, next_keys, next_values);
        vector<float> cosines = {};
        vector<float> sines = {};
        if (decode_is(GPU_DECODE_ROTATES)) {
            read_turns(cosines, sines);
        }
        UNROLL for (int own = 0; own < HEADS; own++) {
            queries[own] = {};
            if (own < heads()) {
                queries[own] = read_turned(arguments.query, head + own, cosines, sines);
            }
        }
        held_vector new_key = {};
        held_vector new_value = {};
        if (decode_is(GPU_DECODE_APPENDS)) {
            bool writes =
                team == 0 && part == 0 && head == group * int32_t(arguments.group_heads.extent);
            vector<float> key = read_turned(arguments.new_key, group, cosines, sines);
            vector<float> value = fetch_vector(arguments.new_value.address, constant<GPU_TYPE_0>(),
                                               line(arguments.new_value, group, 0) + element,
                                               element < arguments.value_size);
            new_key = append(arguments.key, constant<GPU_TYPE_1>(), key,
                             writes && element < arguments.key_size);
            new_value = append(arguments.value, constant<GPU_TYPE_2>(), value,
                               writes && element < arguments.value_size);
        }
        NO_UNROLL for (int32_t first = begin; first < end; first += IN_FLIGHT * teams) {
            held_vector keys[IN_FLIGHT];
            held_vector values[IN_FLIGHT];
            UNROLL for (int item = 0; item < IN_FLIGHT; item++) {
                bool is_new = decode_is(GPU_DECODE_APPENDS) && key_of(first, item) == position &&
                              position < end;
                keys[item] = next_keys[item];
                values[item] = next_values[item];
                if (is_new) {
                    keys[item] = new_key;
                    values[item] = new_value;
                }
            }
            fetch(first + IN_FLIGHT * teams, next_keys, next_values);
            absorb(first, keys, values);
        }
        finish();
    }
};

KERNEL(GPU_DECODE_THREADS) decode_attention(ARGUMENTS(gpu_decode_arguments) arguments) {
    decode_block(arguments).run();
}

/* A block for each query of each head, and a thread for each column. */
KERNEL(GPU_PLAIN_HEAD_LIMIT) merge_attention(ARGUMENTS(gpu_decode_arguments) arguments) {
    int32_t splits = int32_t(arguments.splits.extent);
    int32_t pitch = arguments.value_size + 2;
    const float *partials =
        global<float>(arguments.partials) + int64_t(blockIdx.x) * splits * pitch;
    int32_t batch = blockIdx.x / arguments.heads;
    int32_t head = blockIdx.x % arguments.heads;
    int32_t query = split(batch, arguments.queries);
    admit_next();
    await_earlier();
    float top = -infinity();
    float sum = 0;
    float output = 0;
    _Pragma("unroll 8") for (int32_t part = 0; part < splits; part++) {
        const float *partial = partials + part * pitch;
        float higher = fmaxf(top, partial[0]);
        float kept = weight_under(top, higher);
        float weight = weight_under(partial[0], higher);
        sum = sum * kept + weight * partial[1];
        output = output * kept + weight * partial[2 + threadIdx.x];
        top = higher;
    }
    const gpu_attention_operand &target = arguments.output;
    store(target.address, constant<GPU_TYPE_OUT>(),
          batch * target.batch + head * target.head + query * target.row +
              threadIdx.x * target.column,
          sum == 0 ? 0 : output / sum);
}
