#include "sampler.h"

#include <math.h>
#include <stdlib.h>

ty_status sampler_create(int64_t vocabulary, double temperature, double top_p, uint64_t seed,
                         sampler *out_sampler, ty_error *error) {
    *out_sampler = (sampler){(int32_t)vocabulary, temperature, top_p, seed,
                             calloc((size_t)vocabulary, sizeof(candidate))};
    return out_sampler->candidates != NULL ? TY_OK : fail_memory(error);
}

void sampler_release(sampler *chooser) {
    free(chooser->candidates);
    *chooser = (sampler){0};
}

/* In [0, 1), by SplitMix64. */
static double next_uniform(sampler *chooser) {
    chooser->state += 0x9e3779b97f4a7c15U;
    uint64_t bits = chooser->state;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return (double)((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

static bool is_likelier(candidate a, candidate b) {
    return a.weight > b.weight || (a.weight == b.weight && a.id < b.id);
}

static void swap(candidate *a, candidate *b) {
    candidate held = *a;
    *a = *b;
    *b = held;
}

/* Moves the fewest likeliest candidates that weigh `wanted` to the front, in no order, and returns
   their count. It partitions as quickselect does, since sorting a vocabulary takes longer than a
   GPU takes over a token. */
static int32_t select_nucleus(sampler *chooser, int32_t count, double wanted) {
    candidate *items = chooser->candidates;
    int32_t kept = 0;
    int32_t end = count;
    while (end - kept > 1) {
        swap(&items[kept + (int32_t)(next_uniform(chooser) * (end - kept))], &items[end - 1]);
        candidate pivot = items[end - 1];
        int32_t likelier = kept;
        double weight = 0;
        for (int32_t i = kept; i < end - 1; i++) {
            if (is_likelier(items[i], pivot)) {
                weight += items[i].weight;
                swap(&items[i], &items[likelier++]);
            }
        }
        swap(&items[likelier], &items[end - 1]);
        if (likelier > kept && weight >= wanted) {
            end = likelier;
        } else if (weight + pivot.weight >= wanted) {
            return likelier + 1;
        } else {
            wanted -= weight + pivot.weight;
            kept = likelier + 1;
        }
    }
    return end;
}

static int32_t draw(sampler *chooser, const float *logits, float greatest) {
    /* Below this, a whole vocabulary of tokens weighs under a millionth of the likeliest. */
    const float negligible = -31;
    candidate *items = chooser->candidates;
    float coldness = (float)fmin(1 / chooser->temperature, 1e30);
    int32_t count = 0;
    double total = 0;
    for (int32_t id = 0; id < chooser->vocabulary; id++) {
        float exponent = (logits[id] - greatest) * coldness;
        if (exponent > negligible) {
            items[count] = (candidate){expf(exponent), id};
            total += items[count++].weight;
        }
    }
    if (chooser->top_p < 1) {
        count = select_nucleus(chooser, count, chooser->top_p * total);
        total = 0;
        for (int32_t i = 0; i < count; i++) {
            total += items[i].weight;
        }
    }
    double left = next_uniform(chooser) * total;
    int32_t chosen = 0;
    for (; chosen + 1 < count && left >= items[chosen].weight; chosen++) {
        left -= items[chosen].weight;
    }
    return items[chosen].id;
}

ty_status sampler_check(int32_t best, float greatest, ty_error *error) {
    if (!isfinite(greatest)) {
        return fail(error, TY_DEVICE_ERROR,
                    "token %d has the logit %g: the weights are damaged, or the model overflows in "
                    "this precision",
                    best, greatest);
    }
    return TY_OK;
}

ty_status sampler_choose(sampler *chooser, const float *logits, int32_t *out_id, ty_error *error) {
    int32_t best = 0;
    float greatest = -INFINITY;
    for (int32_t id = 0; id < chooser->vocabulary && !isnan(greatest); id++) {
        if (!(logits[id] <= greatest)) {
            greatest = logits[id];
            best = id;
        }
    }
    TRY(sampler_check(best, greatest, error));
    *out_id = chooser->temperature > 0 ? draw(chooser, logits, greatest) : best;
    return TY_OK;
}
