/* The tiled kernels against the reference, at sizes that reach their tiles' edges and their split
   and vector paths. The arguments are the plugin's settings, such as matrices=khr, and a pattern
   for the cases to run. */
#include "nodes.h"
#include "rig.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static const char *const cases[] = {
    "matmul m=150 n=136 k=40 bias gelu",
    "matmul m=3 n=70 k=1030 constant bias residual",
    "matmul m=37 n=21 k=19 batch=3 margin=3 transposed",
    "matmul m=40 n=48 k=64 bf16 constant",
    "matmul m=300 n=520 k=64 f16 constant bias residual margin=8",
    "matmul m=70 n=72 k=72 batch=2 f16 bias gelu",
    "matmul m=16 n=64 k=2048 f16 transposed bias residual",
    "matmul m=33 n=35 k=37 f16 wide constant margin=1",
    "matmul m=1 n=37 k=1160 f16 wide constant bias residual",
    "matmul m=3 n=9 k=256 batch=2 bf16 transposed constant",
    "matmul m=1 n=44 k=1056 q4_0 constant bias residual",
    "matmul m=1 n=8 k=20480 q4_0 constant", /* too deep for two digits */
    "matmul m=3 n=21 k=160 q5_0 constant",
    "matmul m=2 n=16 k=96 q5_1 constant",
    "matmul m=1 n=9 k=64 q8_0 constant",
    "matmul m=1 n=40 k=768 q4_k constant",
    "matmul m=2 n=24 k=512 q5_k constant",
    "matmul m=1 n=17 k=512 q6_k constant",
    "matmul m=2 n=5 k=512 batch=2 q6_k",
    "matmul m=130 n=140 k=256 q4_k constant bias residual",
    "matmul m=129 n=136 k=64 q5_0 bias",
    "matmul m=140 n=136 k=64 f16 wide constant bias residual",
    "conv batch=2 in=16 out=24 size=9 kernel=3 constant bias residual relu",
    "conv batch=2 in=16 out=72 size=12 kernel=3 stride=2 f16 constant bias relu",
    "conv batch=2 in=32 out=64 size=9 kernel=1 f16 constant bias residual relu",
    "conv in=3 out=16 size=20 kernel=7 stride=2 planar f16 wide constant bias",
    "conv in=128 out=32 size=5 kernel=3 groups=2 f16",
    "conv batch=2 in=16 size=7 kernel=3 groups=16 f16 bias relu",
    "pool batch=2 in=16 size=9 kernel=3 stride=2 f16",
    "attention batch=2 heads=2 queries=70 width=32 mask",
    "attention heads=4 groups=2 queries=5 keys=41 width=10 causal",
    "attention batch=2 heads=2 queries=150 width=64 f16 mask",
    "attention heads=2 groups=1 queries=70 keys=133 width=128 f16 causal",
    "attention heads=2 queries=37 keys=45 width=32 f16 mask full",
    "attention heads=4 groups=2 queries=70 keys=90 width=32 f16 wide causal",
    "attention heads=4 groups=2 queries=1 keys=37 width=64 f16 wide causal",
    "attention heads=4 groups=1 queries=3 keys=800 width=24 f16 causal mask full",
    "norm m=5 n=3072 f16",
    "softmax m=7 n=1001",
    "sum m=2 n=70001",
    "argmax m=3 n=70001",
    "sum m=70 n=5000 transposed f16",
    "copy batch=2 m=70 n=45 transposed f16",
    "add m=33 n=40 transposed f16",
    "fft batch=6 m=34 n=128",
};

static test_rig shared;

/* The largest outputs are several times the root mean square, and so is their rounding. */
static double tolerance_of(const char *text, const ty_draft *draft) {
    if (!ty_dtype_is_quantised(draft->operands[1].dtype)) {
        return strstr(text, "bf16") ? 4e-2 : strstr(text, "f16") ? 8e-3 : 2e-5;
    }
    /* Activations are rounded to one digit of a byte, to halves, or to two digits. */
    const int64_t *shape = draft->operands[0].shape;
    return shape[2] > 16384 ? 4e-2 : shape[1] > 8 ? 2e-3 : 2e-4;
}

static void matches_the_reference(void **state) {
    const char *text = *state;
    node_trial trial = {0};
    double error = 0;
    ty_status status = describe_node(text, &trial.draft, &shared.error);
    status = status ? status : trial_prepare(&shared, &trial, 1);
    status = status ? status : trial_run(&shared, &trial);
    status = status ? status : trial_measure_error(&shared, &trial, 0, &error);
    double tolerance = tolerance_of(text, &trial.draft);
    trial_release(&shared, &trial);
    if (status != TY_OK) {
        fail_msg("%s", shared.error.message);
    }
    if (!(error <= tolerance)) {
        fail_msg("the error is %g, above %g", error, tolerance);
    }
}

int main(int argc, char **argv) {
    shared.settings = argc > 1 ? argv[1] : NULL;
    if (rig_open(&shared) != TY_OK) {
        print_error("%s\n", shared.error.message);
        rig_close(&shared);
        return 1;
    }
    if (argc > 2) {
        cmocka_set_test_filter(argv[2]);
    }
    struct CMUnitTest tests[TY_COUNT(cases)];
    for (size_t i = 0; i < TY_COUNT(cases); i++) {
        tests[i] = (struct CMUnitTest){.name = cases[i],
                                       .test_func = matches_the_reference,
                                       .initial_state = (void *)cases[i]};
    }
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    rig_close(&shared);
    return failures != 0;
}
