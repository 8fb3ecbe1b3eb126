/* f16 products keep f32 sums unless plugin.cuda.f16_accumulation is set. Needs a GPU.

   The sums of column 0 pass f16's largest value on their way to zero. The others are exact. */
#include "gpu_rig.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <tensoryard/kit.h>

enum { ROWS = 100, COLUMNS = 72, DEPTH = 256 };

static float input_at(int row, int place) {
    return (float)(2 + (row * 7 + place % (DEPTH / 2)) % 3);
}

static float weight_at(int column, int place) {
    if (column == 0) {
        return place < DEPTH / 2 ? 512 : -512;
    }
    return (float)((column * place + place / 7) % 3 - 1);
}

static int count_wrong(const uint16_t *actual, bool overflows) {
    int wrong = 0;
    for (int row = 0; row < ROWS; row++) {
        for (int column = 0; column < COLUMNS; column++) {
            float expected = 0;
            for (int place = 0; place < DEPTH; place++) {
                expected += input_at(row, place) * weight_at(column, place);
            }
            float found = ty_f16_to_f32(actual[row * COLUMNS + column]);
            wrong += overflows && column == 0 ? isfinite(found) : found != expected;
        }
    }
    return wrong;
}

static bool passes(const char *generation, bool allows) {
    static uint16_t x[ROWS][DEPTH];
    static uint16_t w[COLUMNS][DEPTH];
    for (int index = 0; index < ROWS * DEPTH; index++) {
        int line = index / DEPTH;
        x[line][index % DEPTH] = ty_f32_to_f16(input_at(line, index % DEPTH));
        w[line % COLUMNS][index % DEPTH] = ty_f32_to_f16(weight_at(line % COLUMNS, index % DEPTH));
    }
    gpu_rig rig;
    gpu_rig_start(&rig, "cuda:0",
                  (const char *[]){"plugin.cuda.generation", generation,
                                   "plugin.cuda.prefer_kernel", "ampere_product_128x64_whole",
                                   allows ? "plugin.cuda.f16_accumulation" : NULL, "true", NULL});
    ty_graph *graph = ty_graph_create(rig.model, "product");
    ty_value left = ty_input(graph, "x", TY_F16, 2, (int64_t[]){ROWS, DEPTH});
    ty_value right = ty_constant(graph, TY_F16, 2, (int64_t[]){COLUMNS, DEPTH}, w);
    ty_output(graph, "y", ty_linear(graph, left, right, (ty_value){0}));
    gpu_rig_check(&rig, ty_graph_finish(graph, &rig.error));
    ty_session *session = NULL;
    ty_tensor *input = NULL;
    ty_tensor *output = NULL;
    gpu_rig_check(&rig, ty_session_create(rig.context, rig.model, NULL, &session, &rig.error));
    gpu_rig_check(&rig,
                  ty_tensor_borrow(TY_F16, 2, (int64_t[]){ROWS, DEPTH}, x, &input, &rig.error));
    gpu_rig_check(&rig, ty_session_run(session, &input, 1, &output, 1, &rig.error));
    int wrong = count_wrong(ty_tensor_data(output), allows);
    printf("%s: %s, %s sums: %d wrong values\n", wrong == 0 ? "passed" : "FAILED", generation,
           allows ? "f16" : "default", wrong);
    ty_tensor_release(output);
    ty_tensor_release(input);
    ty_session_release(session);
    gpu_rig_stop(&rig);
    return wrong == 0;
}

int main(void) {
    bool has_passed = passes("ampere", false);
    has_passed &= passes("ampere", true);
    has_passed &= passes("turing", true);
    return has_passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
