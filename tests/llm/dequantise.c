/* llm-dequantise FILE.gguf DEVICES

   Has a device work out every element of each matrix in the file, three times over: by gathering
   its rows, by one product with the identity, and by a product with each row of the identity. It
   writes them to standard output as f32, the products transposed, in the order of the names. */
#include "gguf.h"

#include <stdio.h>
#include <stdlib.h>
#include <tensoryard/tensoryard.h>

enum { MOST_DEPTH = 512 };

static ty_error error;

static void check(ty_status status) {
    if (status != TY_OK) {
        (void)fprintf(stderr, "error: %s\n", error.message);
        exit(EXIT_FAILURE);
    }
}

static void run_and_print(ty_session *session, uint32_t function, ty_tensor *input) {
    ty_tensor *output = NULL;
    ty_call call = {.struct_size = sizeof call,
                    .function = function,
                    .input_count = 1,
                    .output_count = 1,
                    .inputs = &input,
                    .outputs = &output};
    check(ty_session_call(session, &call, &error));
    (void)fwrite(ty_tensor_data(output), 1, ty_tensor_bytes(output), stdout);
    ty_tensor_release(output);
    ty_tensor_release(input);
}

static void gather_rows(ty_model *model, ty_session *session, const gguf_tensor *matrix) {
    ty_graph *graph = ty_graph_create(model, "gather");
    ty_value ids = ty_input(graph, "ids", TY_I64, 1, matrix->shape);
    ty_value rows = ty_gather(graph, ty_weight(graph, matrix->name), ids, 0);
    ty_output(graph, "rows", ty_cast(graph, rows, TY_F32));
    check(ty_graph_finish(graph, &error));
    ty_tensor *input = NULL;
    check(ty_tensor_create(TY_I64, 1, matrix->shape, &input, &error));
    for (int64_t i = 0; i < matrix->shape[0]; i++) {
        ((int64_t *)ty_tensor_data(input))[i] = i;
    }
    run_and_print(session, ty_model_function_count(model) - 1, input);
}

/* Multiplies the identity by the matrix, `rows` of it at a time. */
static void multiply(ty_model *model, ty_session *session, const gguf_tensor *matrix,
                     int64_t rows) {
    int64_t depth = matrix->shape[1];
    const int64_t shape[] = {depth, depth};
    ty_graph *graph = ty_graph_create(model, "product");
    ty_value x = ty_input(graph, "x", TY_F32, 2, shape);
    ty_value parts[MOST_DEPTH];
    uint32_t count = 0;
    for (int64_t first = 0; first < depth && count < MOST_DEPTH; first += rows) {
        parts[count++] = ty_linear(graph, ty_slice(graph, x, 0, first, rows, 1),
                                   ty_weight(graph, matrix->name), 0);
    }
    ty_output(graph, "y", ty_concat(graph, count, parts, 0));
    check(ty_graph_finish(graph, &error));
    ty_tensor *input = NULL;
    check(ty_tensor_create(TY_F32, 2, shape, &input, &error));
    for (int64_t i = 0; i < depth; i++) {
        ((float *)ty_tensor_data(input))[i * depth + i] = 1;
    }
    run_and_print(session, ty_model_function_count(model) - 1, input);
}

int main(int argc, char **argv) {
    if (argc != 3) {
        return 2;
    }
    gguf file;
    ty_config *config = NULL;
    ty_context *context = NULL;
    ty_model *model = NULL;
    ty_session *session = NULL;
    check(gguf_open(argv[1], &file, &error));
    check(ty_config_create(&config, &error));
    check(ty_config_load_machine(config, &error));
    check(ty_config_set(config, "core.devices", argv[2], &error));
    check(ty_config_set(config, "core.fallback", "forbid", &error));
    check(ty_context_create(config, &context, &error));
    check(ty_model_create("matrices", &model, &error));
    check(ty_session_create(context, model, NULL, &session, &error));
    for (const gguf_tensor *matrix = file.tensors; matrix < file.tensors + file.tensor_count;
         matrix++) {
        ty_weight_source source = {.struct_size = sizeof source, .data = matrix->data};
        check(ty_model_add_weight(model, matrix->name, matrix->dtype, 2, matrix->shape, &source,
                                  &error));
        gather_rows(model, session, matrix);
        multiply(model, session, matrix, matrix->shape[1]);
        multiply(model, session, matrix, 1);
    }
    ty_session_release(session);
    ty_model_release(model);
    ty_context_release(context);
    ty_config_release(config);
    gguf_close(&file);
    return 0;
}
