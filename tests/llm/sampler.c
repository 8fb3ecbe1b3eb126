/* The sampler's frequencies, against probabilities worked out by sorting. */
#include "sampler.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>

#undef fail
#include <cmocka.h>

enum { TOKENS = 40, DRAWS = 20000 };

/* Token `RANKED(r)` is the r-th likeliest. */
#define RANKED(rank) (((rank)*17 + 5) % TOKENS)

static void check_frequencies(double temperature, double top_p) {
    float logits[TOKENS];
    double weights[TOKENS];
    double total = 0;
    for (int rank = 0; rank < TOKENS; rank++) {
        logits[RANKED(rank)] = 100 - 0.25F * (float)rank;
        weights[rank] = exp(-0.25 * rank / temperature);
        total += weights[rank];
    }
    int kept = 0;
    double nucleus = 0;
    do {
        nucleus += weights[kept++];
    } while (kept < TOKENS && nucleus < top_p * total);

    ty_error error;
    sampler chooser;
    int counts[TOKENS] = {0};
    assert_int_equal(sampler_create(TOKENS, temperature, top_p, 7, &chooser, &error), TY_OK);
    for (int i = 0; i < DRAWS; i++) {
        int32_t id = 0;
        assert_int_equal(sampler_choose(&chooser, logits, &id, &error), TY_OK);
        counts[id]++;
    }
    sampler_release(&chooser);
    for (int rank = 0; rank < TOKENS; rank++) {
        double expected = rank < kept ? DRAWS * weights[rank] / nucleus : 0;
        assert_true(fabs(counts[RANKED(rank)] - expected) <= 5 * sqrt(expected));
    }
}

static void draws_from_the_nucleus_in_proportion(void **state) {
    (void)state;
    check_frequencies(1, 1);
    check_frequencies(1, 0.9);
    check_frequencies(0.5, 0.5);
    check_frequencies(4, 0.7);
    check_frequencies(1, 0);
    check_frequencies(1e-300, 0.9);
}

static void greedy_takes_the_first_of_equals_and_refuses_nan(void **state) {
    (void)state;
    ty_error error;
    sampler chooser;
    int32_t id = 0;
    assert_int_equal(sampler_create(4, 0, 1, 0, &chooser, &error), TY_OK);
    assert_int_equal(sampler_choose(&chooser, (float[]){-INFINITY, 2, 2, 1}, &id, &error), TY_OK);
    assert_int_equal(id, 1);
    assert_int_not_equal(sampler_choose(&chooser, (float[]){0, NAN, 2, 1}, &id, &error), TY_OK);
    sampler_release(&chooser);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(draws_from_the_nucleus_in_proportion),
        cmocka_unit_test(greedy_takes_the_first_of_equals_and_refuses_nan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
