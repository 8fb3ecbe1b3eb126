/* Fourier transforms of any strides, by Stockham's method. Both kernels are bound by memory, except
   that a large prime factor costs its square. */
#include "common.cuh"

DEVICE float2 multiply(float2 left, float2 right) {
    return {left.x * right.x - left.y * right.y, left.x * right.y + left.y * right.x};
}

DEVICE void butterfly(float2 &sum, float2 &difference) {
    float2 first = sum;
    sum = {first.x + difference.x, first.y + difference.y};
    difference = {first.x - difference.x, first.y - difference.y};
}

/* Transforms four values in place. `sign` is that of the exponent. */
DEVICE void transform_4(float2 &a, float2 &b, float2 &c, float2 &d, float sign) {
    butterfly(a, c);
    butterfly(b, d);
    float2 turned = {-sign * d.y, sign * d.x};
    butterfly(a, b);
    butterfly(c, turned);
    float2 second = b;
    b = c;
    c = second;
    d = turned;
}

DEVICE void transform_8(float2 (&values)[8], float sign) {
    constexpr float ROOT_HALF = 0.70710678118654752f;
    float2 even[4] = {values[0], values[2], values[4], values[6]};
    float2 odd[4] = {values[1], values[3], values[5], values[7]};
    transform_4(even[0], even[1], even[2], even[3], sign);
    transform_4(odd[0], odd[1], odd[2], odd[3], sign);
    odd[1] = multiply(odd[1], {ROOT_HALF, sign * ROOT_HALF});
    odd[2] = {-sign * odd[2].y, sign * odd[2].x};
    odd[3] = multiply(odd[3], {-ROOT_HALF, sign * ROOT_HALF});
    UNROLL for (int item = 0; item < 4; item++) {
        butterfly(even[item], odd[item]);
        values[item] = even[item];
        values[item + 4] = odd[item];
    }
}

/* Multiplies value i by the ith power of the rotation by `half_turns` times pi. */
DEVICE void apply_twiddles(float2 (&values)[8], float half_turns) {
    float2 powers[8];
    sincospif(half_turns, &powers[1].y, &powers[1].x);
    UNROLL for (int item = 1; item < 8; item++) {
        if (item > 1) {
            powers[item] = multiply(powers[item / 2], powers[item - item / 2]);
        }
        values[item] = multiply(values[item], powers[item]);
    }
}

/* A thread's line in the block's shared memory. The swizzle spares every stage bank conflicts. */
struct shared_line {
    uint32_t start, shift;

    METHOD float2 &operator[](uint32_t position) const {
        uint32_t index = start + (position << shift);
        return reinterpret_cast<float2 *>(shared_memory)[index ^ (index >> 3 & 15)];
    }

    /* Once the block has written a stage, takes every eighth of the line from `first` on. */
    METHOD void collect(float2 (&values)[8], uint32_t first, uint32_t eighth) const {
        __syncthreads();
        UNROLL for (int item = 0; item < 8; item++) {
            values[item] = (*this)[first + item * eighth];
        }
        __syncthreads();
    }
};

/* Whole lines of 2^GPU_KIND values, in one pass over memory. A block holds GPU_FFT_VALUES, eight in
   each thread. A first stage of radix 2 or 4 leaves a power of 8 to the others. With GPU_VARIANT,
   neighbouring threads take neighbouring lines, as a strided axis needs. */
KERNEL(GPU_FFT_VALUES / 8) fft_lines(ARGUMENTS(gpu_fft_arguments) arguments) {
    uint32_t bits = constant<GPU_KIND>();
    bool across = constant<GPU_VARIANT>() != 0;
    uint32_t line_bits = GPU_FFT_BITS - bits;
    uint32_t eighth = 1u << (bits - 3);
    uint32_t own = across ? threadIdx.x & ((1u << line_bits) - 1) : threadIdx.x >> (bits - 3);
    uint32_t first = across ? threadIdx.x >> line_bits : threadIdx.x & (eighth - 1);
    shared_line line{across ? own : own << bits, across ? line_bits : 0};
    int64_t index = (int64_t(blockIdx.x) << line_bits) + own;
    bool valid = index < arguments.space.count;
    int64_t at[2];
    locate(arguments.space, valid ? index : 0, at);
    await_inputs();
    float2 values[8];
    UNROLL for (int item = 0; item < 8; item++) {
        values[item] = global<float2>(
            arguments.source)[at[1] + (first + item * eighth) * arguments.source_stride];
    }
    if (bits % 3 == 1) {
        UNROLL for (int item = 0; item < 4; item++) {
            butterfly(values[item], values[item + 4]);
            line[(first + item * eighth) * 2] = values[item];
            line[(first + item * eighth) * 2 + 1] = values[item + 4];
        }
        line.collect(values, first, eighth);
    } else if (bits % 3 == 2) {
        transform_4(values[0], values[2], values[4], values[6], arguments.sign);
        transform_4(values[1], values[3], values[5], values[7], arguments.sign);
        UNROLL for (int item = 0; item < 8; item++) {
            line[(first + item % 2 * eighth) * 4 + item / 2] = values[item];
        }
        line.collect(values, first, eighth);
    }
    NO_UNROLL for (uint32_t done = 1u << bits % 3;; done *= 8) {
        uint32_t within = first & (done - 1);
        if (done > 1) {
            /* The reciprocal of a power of two is exact. */
            apply_twiddles(values,
                           arguments.sign * float(within) * fast_reciprocal(float(4 * done)));
        }
        transform_8(values, arguments.sign);
        if (done == eighth) {
            break;
        }
        UNROLL for (int item = 0; item < 8; item++) {
            line[(first - within) * 8 + within + item * done] = values[item];
        }
        line.collect(values, first, eighth);
    }
    UNROLL for (int item = 0; item < 8; item++) {
        if (valid) {
            global<float2>(
                arguments.target)[at[0] + (first + item * eighth) * arguments.target_stride] = {
                values[item].x * arguments.scale, values[item].y * arguments.scale};
        }
    }
}

/* One factor of any length. A thread makes one output from `radix` inputs. */
KERNEL(GPU_BLOCK) fft_pass(ARGUMENTS(gpu_fft_arguments) arguments) {
    /* Twiddles come from a recurrence, which is started again before its error can grow. */
    constexpr int RECURRENCE = 8;
    int64_t done = arguments.done.extent;
    int64_t radix = arguments.radix.extent;
    int64_t period = done * radix;
    int64_t spacing = arguments.length / radix * arguments.source_stride;
    auto twiddle = [&](int64_t phase) {
        float2 unit;
        int64_t centred = 2 * phase > period ? phase - period : phase;
        sincospif(arguments.sign * float(2 * centred) / float(period), &unit.y, &unit.x);
        return unit;
    };
    await_inputs();
    for (int64_t index = thread_index(); index < arguments.space.count; index += thread_count()) {
        int64_t at[3];
        locate(arguments.space, index, at);
        int64_t block = at[2];
        int64_t within = split(block, arguments.done);
        int64_t frequency = within + split(block, arguments.radix) * done;
        const float2 *source = global<float2>(arguments.source) + at[1] +
                               (block * done + within) * arguments.source_stride;
        float2 step = twiddle(frequency);
        float2 sum = {};
        float2 factor = {1, 0};
        NO_UNROLL for (int64_t term = 1; term <= radix; term++, source += spacing) {
            float2 product = multiply(*source, factor);
            sum = {sum.x + product.x, sum.y + product.y};
            factor = multiply(factor, step);
            if (term % RECURRENCE == 0 && term < radix) {
                factor = twiddle(term * frequency % period);
            }
        }
        global<float2>(arguments.target)[at[0]] = {sum.x * arguments.scale,
                                                   sum.y * arguments.scale};
    }
}
