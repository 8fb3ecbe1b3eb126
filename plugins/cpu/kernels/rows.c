/* Reductions, norms, rotations and softmax on one contiguous row. A row is read from memory once
   and from the cache after that, so the norms are bound by memory and softmax by its exponentials.
 */
#include "vector_math.h"

/* Sums are gathered in double after this many elements, so that error does not grow with length. */
enum { STRETCH = 256 * LANES, CHAINS = 4 };

INLINE vector load_or(const float *row, int64_t count, float filler) {
    if (count >= LANES) {
        return vector_load(row);
    }
    return vector_select(vector_first(count), vector_load_part(row, count), vector_splat(filler));
}

INLINE vector fold(const ty_combine kind, vector total, vector value, float centre) {
    switch (kind) {
    case TY_COMBINE_PRODUCT:
        return total * value;
    case TY_COMBINE_MAX:
        return vector_maximum(value, total);
    case TY_COMBINE_MIN:
        return vector_minimum(value, total);
    case TY_COMBINE_SUM_SQUARES:
        return total + (value - centre) * (value - centre);
    default:
        return total + value;
    }
}

/* `neutral` is the element that changes nothing; squares are taken about it. */
INLINE float fold_row(const ty_combine kind, const float *row, int64_t count, float neutral) {
    const ty_combine merge = kind == TY_COMBINE_SUM_SQUARES ? TY_COMBINE_SUM : kind;
    vector totals[CHAINS];
    UNROLL
    for (int chain = 0; chain < CHAINS; chain++) {
        totals[chain] = vector_splat(kind == TY_COMBINE_SUM_SQUARES ? 0 : neutral);
    }
    int64_t index = 0;
    for (; index + CHAINS * LANES <= count; index += CHAINS * LANES) {
        UNROLL
        for (int chain = 0; chain < CHAINS; chain++) {
            vector value = vector_load(row + index + chain * LANES);
            totals[chain] = fold(kind, totals[chain], value, neutral);
        }
    }
    for (; index < count; index += LANES) {
        totals[0] = fold(kind, totals[0], load_or(row + index, count - index, neutral), neutral);
    }
    vector total =
        fold(merge, fold(merge, totals[0], totals[1], 0), fold(merge, totals[2], totals[3], 0), 0);
    UNROLL
    for (int width = LANES; width > 1; width /= 2) {
        total = fold(merge, SHUFFLE(total, total, LANE_EVEN), SHUFFLE(total, total, LANE_ODD), 0);
    }
    return total[0];
}

INLINE float sum_row(const ty_combine kind, const float *row, int64_t count, float centre) {
    double total = 0;
    for (int64_t index = 0; index < count; index += STRETCH) {
        int64_t length = count - index < STRETCH ? count - index : STRETCH;
        total += fold_row(kind, row + index, length, centre);
    }
    return (float)total;
}

float KERNEL(deviation)(const float *row, int64_t count, float mean) {
    return sum_row(TY_COMBINE_SUM_SQUARES, row, count, mean);
}

float KERNEL(reduce)(ty_combine kind, const float *row, int64_t count) {
    switch (kind) {
    case TY_COMBINE_PRODUCT:
        return fold_row(TY_COMBINE_PRODUCT, row, count, 1);
    case TY_COMBINE_MAX:
        return fold_row(TY_COMBINE_MAX, row, count, -INFINITY);
    case TY_COMBINE_MIN:
        return fold_row(TY_COMBINE_MIN, row, count, INFINITY);
    case TY_COMBINE_SUM_SQUARES:
        return KERNEL(deviation)(row, count, 0);
    default:
        return sum_row(TY_COMBINE_SUM, row, count, 0);
    }
}

void KERNEL(normalise)(float *out, const float *row, int64_t count, float mean, float factor,
                       const float *scale, const float *bias) {
    for (int64_t index = 0; index < count; index += LANES) {
        int64_t rest = count - index;
        vector value = (vector_load_part(row + index, rest) - mean) * factor;
        if (scale) {
            value *= vector_load_part(scale + index, rest);
        }
        if (bias) {
            value += vector_load_part(bias + index, rest);
        }
        vector_store_part(out + index, value, rest);
    }
}

void KERNEL(rotate)(float *out, const float *row, const float *cosines, const float *sines,
                    int64_t pairs, bool interleaved) {
    for (int64_t pair = 0; pair < pairs; pair += LANES) {
        const int64_t rest = pairs - pair;
        const int64_t low = interleaved ? 2 * pair : pair;
        const int64_t high = low + (interleaved ? LANES : pairs);
        const int64_t low_count = interleaved ? 2 * rest : rest;
        const int64_t high_count = interleaved ? low_count - LANES : rest;
        const vector lows = vector_load_part(row + low, low_count);
        const vector highs = high_count > 0 ? vector_load_part(row + high, high_count) : lows;
        const vector first = interleaved ? SHUFFLE(lows, highs, LANE_EVEN) : lows;
        const vector second = interleaved ? SHUFFLE(lows, highs, LANE_ODD) : highs;
        const vector cosine = vector_load_part(cosines + pair, rest);
        const vector sine = vector_load_part(sines + pair, rest);
        const vector x = first * cosine - second * sine;
        const vector y = first * sine + second * cosine;
        vector_store_part(out + low, interleaved ? SHUFFLE(x, y, LANE_ZIP_LOW) : x, low_count);
        if (high_count > 0) {
            vector_store_part(out + high, interleaved ? SHUFFLE(x, y, LANE_ZIP_HIGH) : y,
                              high_count);
        }
    }
}

/* Returns the sum of exp(row - maximum), and writes the terms to `out` unless it is NULL. */
INLINE float exponentiate(float *out, const float *row, int64_t count, float maximum) {
    double total = 0;
    for (int64_t begin = 0; begin < count; begin += STRETCH) {
        int64_t end = count - begin < STRETCH ? count : begin + STRETCH;
        vector sum = vector_splat(0);
        for (int64_t index = begin; index < end; index += LANES) {
            vector value = load_or(row + index, end - index, -INFINITY);
            vector term = vector_exp2_negative((value - maximum) * LOG2_E);
            sum += term;
            if (out) {
                vector_store_part(out + index, term, end - index);
            }
        }
        total += vector_total(sum);
    }
    return (float)total;
}

void KERNEL(softmax)(float *out, const float *row, int64_t count, bool logarithm) {
    float maximum = KERNEL(reduce)(TY_COMBINE_MAX, row, count);
    if (logarithm) {
        float shift = logf(exponentiate(NULL, row, count, maximum));
        for (int64_t index = 0; index < count; index += LANES) {
            vector value = vector_load_part(row + index, count - index);
            vector_store_part(out + index, value - maximum - shift, count - index);
        }
    } else {
        float sum = exponentiate(out, row, count, maximum);
        KERNEL(normalise)(out, out, count, 0, 1.0F / sum, NULL, NULL);
    }
}

/* Adds the mask, hides what lies past `count`, and returns each lane's largest score. */
INLINE vector mask_scores(float *scores, const float *mask, int64_t count, int64_t width) {
    vector largest = vector_splat(-INFINITY);
    int64_t index = 0;
    for (; index + LANES <= count; index += LANES) {
        vector value = vector_load(scores + index);
        if (mask) {
            value += vector_load(mask + index);
            vector_store(scores + index, value);
        }
        largest = vector_max(value, largest);
    }
    for (; index < width; index += LANES) {
        vector value = vector_splat(-INFINITY);
        if (index < count) {
            value = load_or(scores + index, count - index, -INFINITY);
            value += mask ? vector_load_part(mask + index, count - index) : vector_splat(0);
        }
        vector_store(scores + index, value);
        largest = vector_max(value, largest);
    }
    return largest;
}

/* Each stage is done for all rows before the next, so that their long chains of latency overlap. */
void KERNEL(attend)(const cpu_scores *scores) {
    const cpu_scores tile = *scores;
    float maxima[CPU_TILE_ROWS] = {0};
    for (int64_t row = 0; row < tile.rows; row++) {
        vector largest = mask_scores(tile.data + row * tile.stride, tile.masks[row],
                                     tile.counts[row], tile.width);
        maxima[row] = vector_largest(vector_max(vector_splat(tile.states[row].maximum), largest));
    }
    for (int64_t row = 0; row < tile.rows; row++) {
        cpu_softmax_state *state = &tile.states[row];
        /* While no key is visible, every weight is exp(-infinity - 0). */
        const float reference = maxima[row] == -INFINITY ? 0 : maxima[row];
        float *data = tile.data + row * tile.stride;
        vector sum = vector_splat(0);
        for (int64_t index = 0; index < tile.width; index += LANES) {
            vector weight = vector_exp2_negative((vector_load(data + index) - reference) * LOG2_E);
            vector_store(data + index, weight);
            sum += weight;
        }
        state->shrink = 0;
        if (state->maximum != -INFINITY) {
            state->shrink =
                vector_exp2_negative(vector_splat((state->maximum - reference) * LOG2_E))[0];
        }
        state->sum = state->sum * state->shrink + vector_total(sum);
        state->maximum = maxima[row];
    }
}
