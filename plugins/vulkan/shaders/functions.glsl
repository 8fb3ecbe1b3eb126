// Functions that GLSL lacks, or defines too loosely or on too small a domain.

float copy_sign(float magnitude, float source) {
    return uintBitsToFloat((floatBitsToUint(magnitude) & 0x7fffffffu) |
                           (floatBitsToUint(source) & 0x80000000u));
}

// GLSL's division may be two places off, which moves a quantised value across a tie. So the
// quotient is mended by its remainder, which is exact when the factors are cut into halves.
float divide(float x, float y) {
    precise float rough = x / y;
    precise vec2 high = uintBitsToFloat(floatBitsToUint(vec2(rough, y)) & 0xfffff000u);
    precise vec2 low = vec2(rough, y) - high;
    precise float rest = x - high.x * high.y - high.x * low.y - low.x * high.y - low.x * low.y;
    precise float change = rest / y;
    precise float mended = rough + change;
    return !is_nan(mended) && abs(change) < abs(rough) * 1e-6 ? mended : rough;
}

// The cosine and sine of quarters * pi / 2 + angle, for |angle| <= pi / 4, by Taylor series.
vec2 unit_circle(uint quarters, float angle) {
    float square = angle * angle;
    float sine = -1.0 / 6 + square * (1.0 / 120 + square * (-1.0 / 5040 + square / 362880));
    float cosine = 1.0 / 24 + square * (-1.0 / 720 + square * (1.0 / 40320 - square / 3628800));
    vec2 point = vec2(1 + square * (-0.5 + square * cosine), angle + angle * square * sine);
    point = (quarters & 1) != 0 ? vec2(-point.y, point.x) : point;
    return (quarters & 2) != 0 ? -point : point;
}

// The angle is reduced in fixed point, which is exact enough for any below 2^40.
vec2 cosine_and_sine(float angle) {
    uint bits = floatBitsToUint(angle) & 0x7fffffffu;
    if (bits < floatBitsToUint(PI / 4)) {
        return unit_circle(0, angle);
    }
    // 2 / pi in 64 fractional bits, times the mantissa: quarter turns times 2^(182 - exponent).
    uint64_t mantissa = (bits & 0x7fffffu) | 0x800000u;
    uint64_t product = mantissa * 0xa2f9836eul + (mantissa * 0x4e441529ul >> 32);
    uint64_t turns = product << min((bits >> 23) - 120, 63);
    uint quarters = uint((turns + (1ul << 61)) >> 62);
    vec2 point = unit_circle(quarters, float(int(turns >> 30)) * (PI / 2 / 4294967296.0));
    return bits >= 0x7f800000u ? vec2(NOT_A_NUMBER) : vec2(point.x, angle < 0 ? -point.y : point.y);
}

// For x >= 0: Abramowitz and Stegun's 7.1.26, within 1.5e-7.
float complementary_error(float x) {
    float t = 1 / (1 + 0.3275911 * x);
    float series =
        0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429)));
    return t * series * exp2(-LOG2_E * x * x);
}

float error_function(float x) {
    float square = x * x;
    float series =
        1 + square * (-1.0 / 3 +
                      square * (0.1 + square * (-1.0 / 42 + square * (1.0 / 216 - square / 1320))));
    return square < 0.25 ? 1.1283791671 * x * series
                         : copy_sign(1 - complementary_error(abs(x)), x);
}

float gelu(float x) {
    float tail = 0.5 * complementary_error(abs(x) * 0.7071067812);
    return x * (x < 0 ? tail : 1 - tail);
}

float sigmoid(float x) {
    return 1 / (1 + exp2(-LOG2_E * x));
}

float hyperbolic_tangent(float x) {
    float square = x * x;
    float series =
        1 +
        square * (-1.0 / 3 + square * (2.0 / 15 + square * (-17.0 / 315 + square * (62.0 / 2835))));
    return square < 0.0625 ? x * series : copy_sign(1 - 2 / (1 + exp2(2 * LOG2_E * abs(x))), x);
}

float arc_tangent(float x) {
    float magnitude = abs(x);
    bool steep = magnitude > 2.414213562;
    bool middle = magnitude > 0.414213562;
    float t = steep ? -1 / magnitude : middle ? (magnitude - 1) / (magnitude + 1) : magnitude;
    float series = 0;
    [[unroll]] for (int term = 15; term > 0; term -= 2) {
        series = 1.0 / term - t * t * series;
    }
    return copy_sign((steep ? PI / 2 : middle ? PI / 4 : 0) + t * series, x);
}

float logarithm(float x) {
    float t = (x - 1) / (x + 1);
    float near_one = 2 * t * (1 + t * t * (1.0 / 3 + t * t * (0.2 + t * t / 7)));
    return x < 0 || is_nan(x) ? NOT_A_NUMBER
           : x == 0           ? -INFINITY
           : abs(t) < 0.125   ? near_one
                              : log(x);
}

float power(float base, float exponent) {
    if (exponent == 2 || exponent == 3) {
        return exponent == 2 ? base * base : base * base * base;
    }
    if ((exponent == 0 && !is_nan(exponent)) || (base == 1 && !is_nan(base))) {
        return 1;
    }
    bool whole = exponent == floor(exponent);
    bool odd = whole && exponent * 0.5 != floor(exponent * 0.5);
    float magnitude = base == -1 ? 1 : exp2(exponent * (base == 0 ? -INFINITY : log2(abs(base))));
    if (is_nan(base) || is_nan(exponent) || (base < 0 && !whole && !isinf(base))) {
        return NOT_A_NUMBER;
    }
    return odd ? copy_sign(magnitude, base) : magnitude;
}

// C's fmod, exactly: long division of the mantissas.
float remainder_of(float dividend, float divisor) {
    uint x = floatBitsToUint(dividend) & 0x7fffffffu;
    uint y = floatBitsToUint(divisor) & 0x7fffffffu;
    if (x >= 0x7f800000u || y > 0x7f800000u || y < 0x800000u) {
        return NOT_A_NUMBER;
    }
    if (x < y) {
        return dividend;
    }
    uint modulus = (y & 0x7fffffu) | 0x800000u;
    uint rest = ((x & 0x7fffffu) | 0x800000u) % modulus;
    for (int shift = int(x >> 23) - int(y >> 23); shift > 0; shift -= 8) {
        rest = (rest << min(shift, 8)) % modulus;
    }
    return copy_sign(float(rest) / 8388608.0 * uintBitsToFloat(y & 0x7f800000u), dividend);
}
