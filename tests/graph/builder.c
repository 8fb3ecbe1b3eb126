/* What the builder and the model refuse, and what they tell. */
#include "rig.h"

static void mistakes_stick_and_name_their_label(void **state) {
    (void)state;
    rig bench = rig_create();
    ty_value x = rig_input(&bench, SHAPE(2, 3));
    ty_graph_label(bench.graph, "blocks.7.qkv");
    assert_int_equal(ty_matmul(bench.graph, x, x), 0);
    assert_int_equal(ty_relu(bench.graph, x), 0);
    assert_int_equal(ty_value_shape(bench.graph, x)[1], 3);
    rig_expect_refusal(&bench, TY_INVALID_ARGUMENT,
                       "blocks.7.qkv: cannot multiply [2, 3] by [2, 3]");
}

static void foreign_values_are_refused(void **state) {
    (void)state;
    rig other = rig_create();
    ty_value foreign = rig_input(&other, SHAPE(2));
    for (int attempt = 0; attempt < 1000; attempt++) {
        rig bench = rig_create();
        ty_value own = rig_input(&bench, SHAPE(2));
        ty_value wrong[] = {foreign, own + 1, 1, UINT32_MAX};
        assert_null(ty_value_shape(bench.graph, wrong[attempt % 4]));
        (void)ty_add(bench.graph, own, wrong[attempt % 4]);
        rig_expect_refusal(&bench, TY_INVALID_ARGUMENT, "is not a value of the graph 'main'");
    }
    rig_release(&other);
}

/* Each case has `graph`, and `x` of shape [2, 3]. */
#define REFUSED(call, status, words)                                                               \
    do {                                                                                           \
        rig bench = rig_create();                                                                  \
        ty_graph *graph = bench.graph;                                                             \
        ty_value x = rig_input(&bench, SHAPE(2, 3));                                               \
        assert_int_equal(ty_value_rank(graph, x), 2);                                              \
        assert_int_equal((call), 0);                                                               \
        rig_expect_refusal(&bench, (status), (words));                                             \
    } while (0)
#define INVALID(call, words) REFUSED(call, TY_INVALID_ARGUMENT, words)

static void bad_shapes_and_types_name_the_cause(void **state) {
    (void)state;
    INVALID(ty_add(graph, x, 0), "missing");
    INVALID(ty_add(graph, x, rig_input(&bench, SHAPE(4))), "[2, 3] and [4] do not broadcast");
    INVALID(ty_add(graph, x, ty_number(graph, TY_F16, 1)), "f32 and f16");
    INVALID(ty_unary(graph, TY_EXPR_ADD, x), "takes just 1 value");
    INVALID(ty_unary(graph, TY_EXPR_EXP, ty_iota(graph, 3)), "exp");
    INVALID(ty_select(graph, x, x, x), "not bool");
    INVALID(ty_cast(graph, x, TY_Q4_0), "plain element type");
    INVALID(ty_reshape(graph, x, SHAPE(4, -1)), "6 elements");
    INVALID(ty_reshape(graph, x, SHAPE(-1, -1)), "negative");
    INVALID(ty_permute(graph, x, ORDER(1, 1)), "each axis once");
    INVALID(ty_softmax(graph, x, -3), "no axis -3");
    INVALID(ty_slice(graph, x, 1, 1, 2, 2), "does not fit");
    INVALID(ty_slice(graph, x, 1, 1, INT64_MAX, INT64_MIN), "does not fit");
    INVALID(ty_broadcast(graph, x, SHAPE(3)), "does not broadcast");
    INVALID(ty_concat(graph, 2, (ty_value[]){x, ty_transpose(graph, x, 0, 1)}, 0), "cannot join");
    INVALID(ty_top_k(graph, TY_COMBINE_MAX, x, 1, 4, NULL), "top 4");
    INVALID(ty_group_norm(graph, x, 2, 0, 0, 1e-5), "2 equal groups");
    INVALID(ty_attention(graph, x, x, x, 0, NULL), "[batch, heads, tokens, depth]");
    INVALID(ty_conv(graph, x, x, 0, NULL), "conv");
    INVALID(ty_slice(graph, rig_typed_weight(&bench, TY_Q4_0, SHAPE(2, 64)), 1, 16, 32, 1),
            "cuts through its blocks");
    REFUSED(ty_weight(graph, "absent"), TY_NOT_FOUND, "no weight named 'absent'");
}

static void unknown_flags_are_refused(void **state) {
    (void)state;
    REFUSED(ty_scan(graph, TY_COMBINE_SUM, x, 1, 64), TY_UNSUPPORTED, "has no flag 0x40");
    REFUSED(ty_arg_reduce(graph, TY_COMBINE_MAX, x, 1, TY_ALONG_EXCLUSIVE), TY_UNSUPPORTED,
            "has no flag 0x2");
    rig bench = rig_create();
    float number = 0;
    ty_weight_source source = {sizeof source, .flags = 64, .data = &number};
    assert_int_equal(ty_model_add_weight(bench.model, "w", TY_F32, 0, NULL, &source, NULL),
                     TY_UNSUPPORTED);
    source.flags = 0;
    assert_int_equal(ty_model_add_weight(bench.model, "w", TY_F32, 0, NULL, &source, NULL), TY_OK);
    source.flags = TY_WEIGHT_COPY | 64;
    assert_int_equal(ty_model_replace_weight(bench.model, "w", &source, NULL), TY_UNSUPPORTED);
    rig_release(&bench);
}

static void limits_are_checked_without_overflow(void **state) {
    (void)state;
    const int64_t big = INT64_C(1) << 40;
    REFUSED(rig_input(&bench, SHAPE(1, 1, 1, 1, 1, 1, 1, 1, 1)), TY_UNSUPPORTED, "rank 9");
    REFUSED(rig_input(&bench, SHAPE(big, big)), TY_OVER_LIMIT, "2^48");
    REFUSED(rig_input(&bench, SHAPE(0, big, big)), TY_OVER_LIMIT, "2^48");
    REFUSED(ty_add(graph, rig_input(&bench, SHAPE(big, 1)), rig_input(&bench, SHAPE(big))),
            TY_OVER_LIMIT, "2^48");
    REFUSED(ty_gather(graph, rig_input(&bench, SHAPE(1, 1, 1, 1, 1)),
                      ty_input(graph, NULL, TY_I32, SHAPE(1, 1, 1, 1, 1)), 0),
            TY_UNSUPPORTED, "rank 9");
    REFUSED(ty_upsample(graph, x, (int64_t[]){big, 1 << 10}), TY_OVER_LIMIT, "2^48");
}

static void run_time_extents_are_kept_whole(void **state) {
    (void)state;
    INVALID(ty_prefix(graph, x, 1, ty_scalar(graph, "n", 4)), "from 1 to 3");
    INVALID(ty_prefix(graph, x, 1, ty_number(graph, TY_I64, 2)), "straight from ty_scalar");
    INVALID(ty_add(graph, ty_prefix(graph, x, 1, ty_scalar(graph, "n", 3)),
                   ty_prefix(graph, x, 1, ty_scalar(graph, "m", 3))),
            "run-time extent");
    REFUSED(ty_reshape(graph, ty_prefix(graph, x, 1, ty_scalar(graph, "n", 3)), SHAPE(6)),
            TY_UNSUPPORTED, "splits or merges");
    REFUSED(ty_slice(graph, ty_prefix(graph, x, 1, ty_scalar(graph, "n", 3)), 1, 1, 2, 1),
            TY_UNSUPPORTED, "cannot be sliced");
}

static void no_graph_reads_as_out_of_memory(void **state) {
    (void)state;
    ty_graph_label(NULL, "label");
    ty_value x = ty_input(NULL, "x", TY_F32, SHAPE(2));
    ty_output(NULL, "y", ty_linear(NULL, ty_relu(NULL, x), ty_weight(NULL, "w"), ty_iota(NULL, 2)));
    assert_int_equal(ty_graph_finish(NULL, NULL), TY_OUT_OF_MEMORY);
    assert_int_equal(ty_graph_finish(ty_graph_create(NULL, NULL), NULL), TY_INVALID_ARGUMENT);
}

static void count_release(void *user) {
    ++*(int *)user;
}

static void handles_can_be_released_in_any_order(void **state) {
    (void)state;
    int releases = 0;
    rig bench = rig_create();
    assert_int_equal(ty_model_attach(bench.model, count_release, &releases, NULL), TY_OK);
    ty_output(bench.graph, "y", rig_weight(&bench, SHAPE(100)));
    machine run = rig_flatten(&bench, &rewritten);
    ty_graph *unfinished = ty_graph_create(bench.model, NULL);
    rig_release(&bench);
    ty_graph_discard(unfinished);
    assert_int_equal(machine_run(&run, NULL), TY_OK);
    assert_int_equal(releases, 0);
    machine_release(&run);
    assert_int_equal(releases, 1);
}

static ty_status build_sum(void *user, ty_graph *graph, const ty_tensor *const *inputs,
                           ty_error *error) {
    (void)error;
    ty_value a = ty_input(graph, "a", TY_F32, 2, ty_tensor_shape(inputs[0]));
    ty_value b = ty_input(graph, "b", TY_F32, 1, ty_tensor_shape(inputs[1]));
    if (!*(const bool *)user) {
        ty_output(graph, "sum", ty_add(graph, a, b));
    }
    return TY_OK;
}

static ty_status try_call(ty_model *model, ty_dtype dtype, uint32_t rank, const int64_t *shape,
                          ty_error *error) {
    ty_tensor *inputs[2] = {0};
    assert_int_equal(ty_tensor_create(dtype, rank, shape, &inputs[0], NULL), TY_OK);
    assert_int_equal(ty_tensor_create(TY_F32, SHAPE(5), &inputs[1], NULL), TY_OK);
    const ty_tensor *const *given = (const ty_tensor *const *)inputs;
    ty_flat_graph *flat = NULL;
    ty_status status = ty_model_check_inputs(model, 0, given, 2, error);
    status = status == TY_OK ? ty_model_flatten(model, 0, given, NULL, &flat, error) : status;
    if (flat != NULL) {
        assert_int_equal(flat->tensors[2].elements, 10);
    }
    ty_flat_release(flat);
    ty_tensor_release(inputs[0]);
    ty_tensor_release(inputs[1]);
    return status;
}

static void calls_are_checked_against_ports(void **state) {
    (void)state;
    bool forgetful = false;
    ty_port ports[] = {
        {.dtype = TY_F32, .name = "a", .rank = 2, .shape = {2, -1}, .extent_names = {NULL, "n"}},
        {.dtype = TY_F32, .name = "b", .rank = 1, .shape = {-1}, .extent_names = {"n"}},
        {.dtype = TY_F32, .name = "sum", .rank = TY_ANY_RANK}};
    ty_function_definition definition = {.struct_size = sizeof definition,
                                         .input_count = 2,
                                         .output_count = 1,
                                         .port_stride = sizeof ports[0],
                                         .inputs = ports,
                                         .outputs = ports + 2,
                                         .build = build_sum,
                                         .user = &forgetful};
    rig bench = rig_create();
    ty_error error;
    ports[0].flags = 64;
    assert_int_equal(ty_model_add_function(bench.model, &definition, NULL), TY_UNSUPPORTED);
    ports[0].flags = 0;
    assert_int_equal(ty_model_add_function(bench.model, &definition, NULL), TY_OK);
    ty_port port = {.struct_size = sizeof port};
    assert_int_equal(ty_model_input(bench.model, 0, 1, &port, NULL), TY_OK);
    assert_string_equal(port.extent_names[0], "n");
    assert_int_equal(ty_model_output(bench.model, 0, 1, &port, NULL), TY_NOT_FOUND);
    assert_int_equal(ty_model_input_count(bench.model, 1), 0);

    assert_int_equal(try_call(bench.model, TY_F32, SHAPE(2, 5), &error), TY_OK);
    assert_int_equal(try_call(bench.model, TY_F32, SHAPE(2, 4), &error), TY_INVALID_ARGUMENT);
    assert_non_null(strstr(error.message, "makes 'n' 5, but input 'a' makes it 4"));
    assert_int_equal(try_call(bench.model, TY_F32, SHAPE(3, 5), &error), TY_INVALID_ARGUMENT);
    assert_non_null(strstr(error.message, "takes 2 on axis 0"));
    assert_int_equal(try_call(bench.model, TY_F32, SHAPE(10), &error), TY_INVALID_ARGUMENT);
    assert_non_null(strstr(error.message, "takes rank 2"));
    assert_int_equal(try_call(bench.model, TY_I32, SHAPE(2, 5), &error), TY_INVALID_ARGUMENT);
    assert_non_null(strstr(error.message, "has type i32, but the model takes f32"));
    forgetful = true;
    assert_int_equal(try_call(bench.model, TY_F32, SHAPE(2, 5), &error), TY_INVALID_ARGUMENT);
    assert_non_null(strstr(error.message, "declares 2 and 0"));
    rig_release(&bench);
}

int test_builder(void) {
    const struct CMUnitTest builder[] = {
        cmocka_unit_test(mistakes_stick_and_name_their_label),
        cmocka_unit_test(foreign_values_are_refused),
        cmocka_unit_test(bad_shapes_and_types_name_the_cause),
        cmocka_unit_test(unknown_flags_are_refused),
        cmocka_unit_test(limits_are_checked_without_overflow),
        cmocka_unit_test(run_time_extents_are_kept_whole),
        cmocka_unit_test(no_graph_reads_as_out_of_memory),
        cmocka_unit_test(handles_can_be_released_in_any_order),
        cmocka_unit_test(calls_are_checked_against_ports),
    };
    return cmocka_run_group_tests(builder, NULL, NULL);
}
