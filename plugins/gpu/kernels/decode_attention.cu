/* Attention for few queries in f32; see decode_attention.cuh. A team takes a key at a time, with
   several in flight, and keeps its own running softmax. */
#include "decode_attention.cuh"

constexpr int HEADS = GPU_DECODE_HEADS;
constexpr int IN_FLIGHT = 4;

struct plain_decode : decode_block {
    int32_t teams;
    vector<float> queries[HEADS];
    vector<float> outputs[HEADS] = {};
    float largest[HEADS], sums[HEADS] = {};

    METHOD explicit plain_decode(const gpu_decode_arguments &arguments)
        : decode_block(arguments), teams(GPU_DECODE_THREADS >> (31 - __clz(lanes()))) {
        UNROLL for (float &value : largest) {
            value = -infinity();
        }
    }

    METHOD int32_t key_of(int32_t first, int item) const {
        return first + item * teams + team;
    }

    METHOD void fetch(int32_t first, held_vector (&keys)[IN_FLIGHT],
                      held_vector (&values)[IN_FLIGHT]) const {
        UNROLL for (int item = 0; item < IN_FLIGHT; item++) {
            int32_t key = key_of(first, item);
            bool wanted = key < end && key != position;
            keys[item].fetch(arguments.key.address, constant<KEY_TYPE>(),
                             line(arguments.key, group, key) + element,
                             wanted && element < arguments.key_size);
            values[item].fetch(arguments.value.address, constant<VALUE_TYPE>(),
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
            vector<float> elements = keys[item].widen(constant<KEY_TYPE>());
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
            vector<float> elements = values[item].widen(constant<VALUE_TYPE>());
            UNROLL for (int step = 0; step < HEADS * GPU_VECTOR; step++) {
                outputs[step / GPU_VECTOR].at[step % GPU_VECTOR] +=
                    weights[step / GPU_VECTOR][item] * elements.at[step % GPU_VECTOR];
            }
        }
    }

    METHOD void finish() const {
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
        merge(shared_outputs, teams);
    }

    METHOD void run() {
        await();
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
            bool writes = team == 0 && part == 0 && leads_group();
            vector<float> key = read_turned(arguments.new_key, group, cosines, sines);
            new_key = append(arguments.key, constant<KEY_TYPE>(), key,
                             writes && element < arguments.key_size);
            new_value = append(arguments.value, constant<VALUE_TYPE>(), read_new_value(),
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
            if (first + IN_FLIGHT * teams < end) {
                fetch(first + IN_FLIGHT * teams, next_keys, next_values);
            }
            absorb(first, keys, values);
        }
        finish();
    }
};

SHARING_KERNEL(GPU_DECODE_THREADS) decode_attention(ARGUMENTS(gpu_decode_arguments) arguments) {
    run_decode_block<plain_decode>(arguments);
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
    if (blockIdx.x >= arguments.blocks) {
        return;
    }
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
