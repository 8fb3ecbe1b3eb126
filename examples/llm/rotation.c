/* The angles of rotary embedding. They are worked out in double precision, since a late position
   times a frequency has no digits to spare in f32. */
#include "architecture.h"

#include <math.h>
#include <string.h>

/* The number of the pair that turns so many times in the original context. */
static double pair_turning(const rotation *rotary, double turns) {
    double wavelength = (double)rotary->original_context / turns;
    return (double)rotary->width / 2 * log(wavelength / (2 * M_PI)) / log(rotary->base);
}

/* How far a pair follows the stretch, from 0 to 1. */
static double stretched_share(const rotation *rotary, int64_t pair) {
    if (!rotary->yarn) {
        return 1;
    }
    double first = fmax(floor(pair_turning(rotary, rotary->fast_turns)), 0);
    double last = fmin(ceil(pair_turning(rotary, rotary->slow_turns)), (double)rotary->width - 1);
    return fmin(fmax(((double)pair - first) / fmax(last - first, 1e-3), 0), 1);
}

static double frequency_of(const rotation *rotary, int64_t pair) {
    float divisor = 1;
    if (rotary->divisors != NULL) {
        memcpy(&divisor, rotary->divisors->data + (size_t)pair * sizeof divisor, sizeof divisor);
    }
    double plain = pow(rotary->base, -2 * (double)pair / (double)rotary->width) / divisor;
    double share = stretched_share(rotary, pair);
    return plain * (1 - share + share / rotary->stretch);
}

void rotation_tabulate(const rotation *rotary, int64_t positions, float *table) {
    int64_t pairs = rotary->width / 2;
    double amplitude = rotary->amplitude;
    if (rotary->yarn && rotary->stretch > 1) {
        amplitude *= 1 + 0.1 * log(rotary->stretch);
    }
    for (int64_t pair = 0; pair < pairs; pair++) {
        double frequency = frequency_of(rotary, pair);
        for (int64_t position = 0; position < positions; position++) {
            float *row = table + position * rotary->width;
            row[pair] = (float)(amplitude * cos((double)position * frequency));
            row[pairs + pair] = (float)(amplitude * sin((double)position * frequency));
        }
    }
}
