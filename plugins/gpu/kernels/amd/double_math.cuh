/* Elementary functions in double precision, from their series. The relative error is about 1e-15,
   and for a power that times its logarithm. */
#ifndef TENSORYARD_GPU_AMD_DOUBLE_MATH_CUH
#define TENSORYARD_GPU_AMD_DOUBLE_MATH_CUH

#include "../common.cuh"

constexpr double LN2_HIGH = 0x1.62e42fefa39efp-1, LN2_LOW = 0x1.abc9e3b39803fp-56;
constexpr double HALF_PI = 0x1.921fb54442d18p+0;

DEVICE double not_a_number() {
    return __longlong_as_double(0x7ff8000000000000);
}

/* exp(x) - 1, for |x| <= 0.35. */
DEVICE double small_exp(double x) {
    double sum = 1;
    UNROLL for (int power = 13; power > 1; power--) {
        sum = 1 + sum * x * (1.0 / power);
    }
    return sum * x;
}

DEVICE double double_exp(double x) {
    x = x < -800 ? -800 : x > 800 ? 800 : x;
    double twos = x == x ? rint(x * (1 / LN2_HIGH)) : 0;
    return ldexp(1 + small_exp(fma(-twos, LN2_LOW, fma(-twos, LN2_HIGH, x))), int(twos));
}

/* 1 + y / 3 + y^2 / 5 + ..., for |y| <= 0.04: atanh(x) / x with y = x^2, or atan with -x^2. */
DEVICE double odd_series(double y) {
    double sum = 0;
    UNROLL for (int divisor = 23; divisor > 0; divisor -= 2) {
        sum = sum * y + 1.0 / divisor;
    }
    return sum;
}

DEVICE double double_log(double x) {
    if (!(x > 0 && x < infinity())) {
        return x == 0 ? -infinity() : x < 0 ? not_a_number() : x;
    }
    int twos = 0;
    double fraction = frexp(x, &twos);
    if (fraction < 0.7071067811865476) {
        fraction *= 2;
        twos--;
    }
    double ratio = (fraction - 1) / (fraction + 1);
    return fma(double(twos), LN2_HIGH, 2 * ratio * odd_series(ratio * ratio) + twos * LN2_LOW);
}

DEVICE double double_tanh(double x) {
    double twice = -2 * fabs(x);
    double less_one = twice > -0.35 ? small_exp(twice) : double_exp(twice) - 1;
    return copysign(less_one / (less_one + 2), x);
}

/* Two halvings of the angle bring its tangent below 0.2. */
DEVICE double double_atan(double x) {
    bool steep = fabs(x) > 1;
    double tangent = steep ? 1 / fabs(x) : fabs(x);
    if (tangent < 0x1p-30 && !steep) {
        return x;
    }
    NO_UNROLL for (int halving = 0; halving < 2; halving++) {
        tangent /= 1 + sqrt(1 + tangent * tangent);
    }
    double angle = 4 * tangent * odd_series(-tangent * tangent);
    return copysign(steep ? HALF_PI - angle : angle, x);
}

/* The series whose terms are all positive, so that nothing cancels. */
DEVICE double double_erf(double x) {
    if (fabs(x) >= 6) {
        return copysign(1.0, x);
    }
    double term = 1;
    double sum = 1;
    NO_UNROLL for (double divisor = 3; term > sum * 0x1p-55; divisor += 2) {
        term *= 2 * x * x / divisor;
        sum += term;
    }
    double result = 1.1283791670955126 * x * sum * double_exp(-x * x);
    return fabs(result) > 1 ? copysign(1.0, x) : result;
}

/* The bits of 2 / pi, after 64 zeros. */
TABLE uint64_t TWO_OVER_PI[] = {
    0x0000000000000000, 0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041,
    0xfe5163abdebbc561, 0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e,
    0xe88235f52ebb4484, 0xe99c7026b45f7e41, 0x3991d639835339f4, 0x9c845f8bbdf9283b,
    0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d,
    0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08};

/* Takes the nearest multiple of pi / 2 from a finite x >= 0, and returns its count modulo 4. For a
   large x only 128 bits of 2 / pi matter: earlier ones give whole turns, and later ones nothing. */
DEVICE int remove_quarter_turns(double &x) {
    if (x < 0x1p30) {
        double turns = rint(x * (1 / HALF_PI));
        x = fma(-turns, 0x1.1a62633145c07p-54, fma(-turns, HALF_PI, x));
        x = fma(-turns, -0x1.f1976b7ed8fbcp-110, x);
        return int(turns) & 3;
    }
    uint64_t bits = __double_as_longlong(x);
    uint64_t mantissa = (bits & ((1ull << 52) - 1)) | 1ull << 52;
    uint32_t start = uint32_t(bits >> 52) - 1075 + 62;
    auto window = [&](uint32_t word) {
        return TWO_OVER_PI[word] << start % 64 | TWO_OVER_PI[word + 1] >> 1 >> (63 - start % 64);
    };
    uint64_t turns = mantissa * window(start / 64) + __umul64hi(mantissa, window(start / 64 + 1));
    x = double(int64_t(turns << 2)) * (0x1p-64 * HALF_PI);
    return int((turns + (1ull << 61)) >> 62);
}

DEVICE double double_sine(double x, bool is_cosine) {
    double angle = fabs(x);
    if (!(angle < infinity())) {
        return not_a_number();
    }
    int quadrant = remove_quarter_turns(angle) + is_cosine;
    bool odd = (quadrant & 1) != 0;
    double sum = 1;
    UNROLL for (int power = 16; power > 0; power -= 2) {
        sum = 1 - sum * angle * angle *
                      (odd ? 1.0 / (power * (power - 1)) : 1.0 / (power * (power + 1)));
    }
    sum *= (odd ? 1 : angle) * ((quadrant & 2) != 0 ? -1 : 1);
    return is_cosine ? sum : sum * copysign(1.0, x);
}

/* Small whole powers are products, so that they are exact where they can be. */
DEVICE double double_pow(double x, double y) {
    double size = fabs(x);
    bool is_whole = y == floor(y);
    if (y == 0 || x == 1 || (x == -1 && fabs(y) == infinity())) {
        return 1;
    }
    if (x < 0 && size < infinity() && !is_whole) {
        return not_a_number();
    }
    double result = 1;
    if (is_whole && fabs(y) <= 64) {
        size = y < 0 ? 1 / size : size;
        NO_UNROLL for (int power = int(fabs(y)); power != 0; power >>= 1, size *= size) {
            result *= (power & 1) != 0 ? size : 1;
        }
    } else {
        result = double_exp(y * double_log(size));
    }
    return is_whole && y / 2 != floor(y / 2) ? copysign(result, x) : result;
}

/* Long division, in which every subtraction is exact. */
DEVICE double double_remainder(double x, double y) {
    double rest = fabs(x);
    double divisor = fabs(y);
    if (!(rest < infinity() && divisor > 0)) {
        return not_a_number();
    }
    NO_UNROLL while (rest >= divisor) {
        int twos[2] = {};
        bool fits = frexp(rest, &twos[0]) >= frexp(divisor, &twos[1]);
        rest -= ldexp(divisor, twos[0] - twos[1] - !fits);
    }
    return copysign(rest, x);
}

#endif
