/* Alternates a sum of f16 products between two row counts with a plan cache of one, so that each
   prepare inherits the graph of the other shape. Needs a GPU; on one without clusters it is
   skipped.

   The values are 1 and -1, so every sum is exact in any order. */
#include "gpu_rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tensoryard/kit.h>

enum { ALTERNATIONS = 100, PRODUCTS = 3, PERIOD = 13, SKIPPED = 77 };

static const char *const weight_names[PRODUCTS] = {"a", "b", "c"};

typedef struct shape_pair {
    int64_t rows[2], columns, depth;
    bool changes_clusters;
} shape_pair;

typedef struct trial {
    gpu_rig rig;
    const shape_pair *pair;
    ty_session *session;
    ty_tensor *inputs[2];
    uint16_t *weights[PRODUCTS];
    float *expected; /* the first PERIOD rows, after which they repeat */
} trial;

static float sign_for(uint64_t index) {
    return index * UINT64_C(0x9e3779b97f4a7c15) >> 63 ? -1.0F : 1.0F;
}

static float input_at(int64_t row, int64_t place) {
    return sign_for((row % PERIOD + 1) * (place + 7) * (place + 3));
}

static ty_status build(void *user, ty_graph *graph, const ty_tensor *const *inputs,
                       ty_error *error) {
    (void)user;
    ty_value x = ty_input(graph, "x", TY_F16, 2, ty_tensor_shape(inputs[0]));
    ty_value sum = {0};
    for (int index = 0; index < PRODUCTS; index++) {
        ty_value product =
            ty_linear(graph, x, ty_weight(graph, weight_names[index]), (ty_value){0});
        sum = index == 0 ? product : ty_add(graph, sum, product);
    }
    ty_output(graph, "sum", sum);
    return ty_graph_status(graph, error);
}

static void make_weights(trial *test, int index) {
    int64_t columns = test->pair->columns;
    int64_t depth = test->pair->depth;
    test->weights[index] = malloc(columns * depth * sizeof(uint16_t));
    for (int64_t column = 0; column < columns; column++) {
        for (int64_t place = 0; place < depth; place++) {
            float weight = sign_for((column * PRODUCTS + index + 1) * (place + 11) * (place + 5));
            test->weights[index][column * depth + place] = ty_f32_to_f16(weight);
            for (int row = 0; row < PERIOD; row++) {
                test->expected[row * columns + column] += weight * input_at(row, place);
            }
        }
    }
}

static void start(trial *test) {
    gpu_rig *rig = &test->rig;
    const shape_pair *pair = test->pair;
    gpu_rig_start(rig, "cuda:0", (const char *[]){"plan.cache", "1", NULL});
    ty_port input = {sizeof input, TY_F16, "x", 2, .shape = {TY_ANY_EXTENT, pair->depth}};
    ty_port output = {sizeof output, TY_F16, "sum", 2, .shape = {TY_ANY_EXTENT, pair->columns}};
    test->expected = calloc(PERIOD * pair->columns, sizeof *test->expected);
    for (int index = 0; index < PRODUCTS; index++) {
        make_weights(test, index);
        ty_weight_source source = {.struct_size = sizeof source, .data = test->weights[index]};
        gpu_rig_check(rig, ty_model_add_weight(rig->model, weight_names[index], TY_F16, 2,
                                               (int64_t[]){pair->columns, pair->depth}, &source,
                                               &rig->error));
    }
    ty_function_definition function = {sizeof function, 1,       1,     sizeof input, "products",
                                       &input,          &output, build, NULL};
    gpu_rig_check(rig, ty_model_add_function(rig->model, &function, &rig->error));
    gpu_rig_check(rig,
                  ty_session_create(rig->context, rig->model, NULL, &test->session, &rig->error));
    for (int side = 0; side < 2; side++) {
        gpu_rig_check(rig, ty_tensor_create(TY_F16, 2, (int64_t[]){pair->rows[side], pair->depth},
                                            &test->inputs[side], &rig->error));
        uint16_t *data = ty_tensor_data(test->inputs[side]);
        for (int64_t index = 0; index < pair->rows[side] * pair->depth; index++) {
            data[index] = ty_f32_to_f16(input_at(index / pair->depth, index % pair->depth));
        }
    }
}

/* Returns how many values are wrong. */
static int64_t run(trial *test, int side) {
    gpu_rig *rig = &test->rig;
    int64_t columns = test->pair->columns;
    ty_tensor *output = NULL;
    gpu_rig_check(rig,
                  ty_session_run(test->session, &test->inputs[side], 1, &output, 1, &rig->error));
    const uint16_t *actual = ty_tensor_data(output);
    int64_t wrong = 0;
    for (int64_t row = 0; row < test->pair->rows[side]; row++) {
        const float *expected = test->expected + row % PERIOD * columns;
        for (int64_t column = 0; column < columns; column++) {
            wrong += ty_f16_to_f32(actual[row * columns + column]) != expected[column];
        }
    }
    ty_tensor_release(output);
    return wrong;
}

static bool passes(const shape_pair *pair) {
    trial test = {.pair = pair};
    start(&test);
    int64_t wrong = run(&test, 0);
    for (int turn = 1; turn <= ALTERNATIONS; turn++) {
        wrong += run(&test, turn % 2);
    }
    int changes = (int)gpu_rig_counter(&test.rig, "graph_cluster_changes");
    int updates = (int)gpu_rig_counter(&test.rig, "graph_updates");
    int instances = (int)gpu_rig_counter(&test.rig, "graph_instantiations");
    bool is_right = wrong == 0 && changes == (pair->changes_clusters ? ALTERNATIONS : 0) &&
                    instances == 1 + changes && updates == ALTERNATIONS - changes;
    printf(
        "%s: m = %d and %d, n = %d, k = %d: %d wrong values, %d changes of clusters, %d updates, "
        "%d instantiations\n",
        is_right ? "passed" : "FAILED", (int)pair->rows[0], (int)pair->rows[1], (int)pair->columns,
        (int)pair->depth, (int)wrong, changes, updates, instances);
    fflush(stdout);
    ty_session_release(test.session);
    ty_tensor_release(test.inputs[0]);
    ty_tensor_release(test.inputs[1]);
    gpu_rig_stop(&test.rig);
    for (int index = 0; index < PRODUCTS; index++) {
        free(test.weights[index]);
    }
    free(test.expected);
    return is_right;
}

/* Which shapes use clusters follows from the size of the GPU, so the pairs are an H100's. */
static bool has_known_gpu(void) {
    gpu_rig rig;
    gpu_rig_start(&rig, "cuda:0", (const char *[]){NULL});
    bool is_known = false;
    for (uint32_t index = 0; index < ty_context_device_count(rig.context); index++) {
        ty_device_info info = {.struct_size = sizeof info};
        gpu_rig_check(&rig, ty_context_device(rig.context, index, &info, &rig.error));
        is_known |= info.selected &&
                    (strstr(info.product, "H100") != NULL || strstr(info.product, "H200") != NULL);
    }
    gpu_rig_stop(&rig);
    return is_known;
}

int main(void) {
    static const shape_pair pairs[] = {
        {{1200, 1040}, 1024, 768, false},
        /* One kernel and one grid, in clusters of 2 and 4: the driver would accept the update. */
        {{384, 192}, 512, 3072, true},
        {{1200, 1040}, 128, 1536, true},
    };
    if (!has_known_gpu()) {
        printf("skipped: cuda:0 is not an H100 or H200\n");
        return SKIPPED;
    }
    bool has_passed = true;
    for (size_t index = 0; index < TY_COUNT(pairs); index++) {
        has_passed &= passes(&pairs[index]);
    }
    return has_passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
