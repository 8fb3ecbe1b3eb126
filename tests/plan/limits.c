/* One device: the four numbers, chunking, streaming, spilling and the fallback. */
#include "models.h"

#define GIB (UINT64_C(1) << 30)

static int start(void **state) {
    static rig test;
    rig_start(&test, 1);
    rig_devices(&test, 1);
    rig_set(&test, "core.fallback=forbid");
    *state = &test;
    return 0;
}

static int stop(void **state) {
    rig_stop(*state);
    return 0;
}

static ty_plan *dry_run(rig *test) {
    ty_plan *plan = NULL;
    rig_open(test);
    assert_ok(test, rig_plan(test, &plan));
    return plan;
}

static uint64_t uncapped_peak(rig *test, uint64_t *out_weights) {
    ty_plan *plan = dry_run(test);
    uint64_t peak = plan->devices[0].peak_bytes;
    *out_weights = plan->devices[0].weight_bytes;
    ty_plan_release(plan);
    return peak;
}

static void a_tensor_above_the_preferred_chunk_stays_in_one_piece(void **state) {
    rig *test = *state;
    add_mlp(test, 1, 32768, 3072, 12288); /* 1.5 GiB between the products */
    rig_set(test, "device.sim:0.preferred_chunk=1GiB");
    rig_set(test, "device.sim:0.max_allocation=4GiB");
    ty_plan *plan = dry_run(test);
    for (uint32_t i = 0; i < plan->summary.node_count; i++) {
        assert_string_equal(plan->nodes[i].devices[0], "sim:0");
        assert_int_equal(plan->nodes[i].chunks, 1);
    }
    assert_int_equal(plan->devices[0].largest_allocation, 3 * GIB / 2);
    ty_plan_release(plan);
}

static void a_tensor_above_a_hard_limit_is_chunked_on_the_device(void **state) {
    rig *test = *state;
    add_mlp(test, 1, 32768, 3072, 12288);
    static const char *const limits[] = {"max_binding", "max_allocation"};
    for (int limit = 0; limit < 2; limit++) {
        rig_set(test, "device.sim:0.max_binding=4GiB");
        rig_set(test, "device.sim:0.%s=1GiB", limits[limit]);
        ty_plan *plan = dry_run(test);
        const ty_plan_node *up = rig_node(plan, "matmul");
        assert_string_equal(up->devices[0], "sim:0");
        assert_int_equal(up->chunks, 2);
        assert_contains(up->reason, "1.5 GiB");
        assert_contains(up->reason, limits[limit]);
        assert_true(plan->devices[0].largest_binding <= GIB);
        /* The chain is chunked as a whole: at most the input, the output and half the 1.5 GiB. */
        assert_true(plan->devices[0].activation_bytes <= 3 * GIB / 2);
        ty_plan_release(plan);
    }
}

static void chunks_of_a_chain_need_no_copies(void **state) {
    rig *test = *state;
    add_transformer(test, 2, 64, 64);
    rig_set(test, "device.sim:0.max_allocation=16KiB"); /* a quarter of the largest activation */
    rig_open(test);
    const ty_plan *plan = rig_expect_run(test);
    assert_true(rig_device(plan, "sim:0")->spanning_tensors > 0);
    for (uint32_t i = 0; i < plan->op_count; i++) {
        uint32_t origin = plan->ops[i].origin;
        assert_true(plan->ops[i].node->op != TY_OP_COPY ||
                    plan->graph->nodes[origin].op == TY_OP_COPY);
    }
}

static void add_unsplittable(rig *test) {
    ty_graph *graph = ty_graph_create(test->model, "scan");
    ty_value x = ty_unary(graph, TY_EXPR_TANH, ty_input(graph, "x", TY_F32, SHAPE(4096)));
    ty_graph_label(graph, "running_total");
    rig_finish(test, graph, ty_scan(graph, TY_COMBINE_SUM, x, 0, 0));
    rig_set(test, "device.sim:0.max_allocation=4KiB");
}

static void what_cannot_be_split_goes_to_the_cpu_with_a_warning(void **state) {
    rig *test = *state;
    add_unsplittable(test);
    rig_set(test, "core.fallback=warn");
    rig_open(test);
    const ty_plan *plan = rig_expect_run(test);
    assert_string_equal(rig_node(plan, "elementwise")->devices[0], "sim:0");
    assert_string_equal(rig_node(plan, "scan")->devices[0], "cpu:0");
    assert_true(rig_node(plan, "scan")->fallback);
    static const char *const parts[] = {"running_total", "16.0 KiB", "sim:0 allows 4.0 KiB",
                                        "cpu:0"};
    for (size_t i = 0; i < TY_COUNT(parts); i++) {
        assert_contains(test->warnings, parts[i]);
    }
    rig_set(test, "core.fallback=allow");
    rig_open(test);
    rig_expect_run(test);
    assert_string_equal(test->warnings, "");
}

static void what_cannot_be_split_is_an_error_under_forbid(void **state) {
    rig *test = *state;
    add_unsplittable(test);
    rig_open(test);
    assert_int_equal(rig_run(test), TY_NO_PLAN);
    assert_contains(test->error.message, "running_total");
    assert_contains(test->error.message, "sim:0 allows 4.0 KiB");
    assert_contains(test->error.message, "core.fallback = forbid");
}

static void a_declined_composite_stays_on_its_device_as_parts(void **state) {
    rig *test = *state;
    add_transformer(test, 1, 24, 32);
    rig_set(test, "device.sim:0.unsupported_ops=attention,softmax,layer_norm");
    rig_set(test, "device.sim:0.epilogues=off");
    rig_set(test, "device.sim:0.dense_only=on");
    rig_open(test);
    const ty_plan_node *attention = rig_node(rig_expect_run(test), "attention");
    assert_string_equal(attention->devices[0], "sim:0");
    assert_contains(attention->reason, "decomposed");
}

static void a_device_with_only_products_still_gets_them(void **state) {
    rig *test = *state;
    add_mlp(test, 2, 8, 16, 32);
    rig_set(test, "device.sim:0.unsupported_ops=elementwise");
    rig_set(test, "device.sim:0.epilogues=off");
    rig_open(test);
    assert_int_equal(rig_run(test), TY_NO_PLAN);
    rig_set(test, "core.fallback=warn");
    rig_open(test);
    const ty_plan *plan = rig_expect_run(test);
    assert_contains(test->warnings, "its epilogue runs on cpu:0");
    assert_int_equal(plan->devices[0].weight_bytes, 4 * 16 * 32 * sizeof(float));
    assert_int_equal(plan->devices[0].partitions, 4);
}

static void a_node_rejected_late_is_placed_again(void **state) {
    rig *test = *state;
    add_transformer(test, 2, 24, 32);
    rig_set(test, "device.sim:0.rejected_ops=attention");
    rig_set(test, "core.fallback=allow");
    rig_open(test);
    const ty_plan *plan = rig_expect_run(test);
    assert_string_equal(rig_node(plan, "attention")->devices[0], "cpu:0");
    assert_string_equal(rig_node(plan, "matmul")->devices[0], "sim:0");
    assert_int_equal(plan->summary.attempt_count, 2);
    assert_false(plan->attempts[0].ok);
}

static void chunking_shrinks_the_peak_to_fit_the_memory(void **state) {
    rig *test = *state;
    add_mlp(test, 2, 512, 16, 256);
    uint64_t weights = 0;
    uint64_t peak = uncapped_peak(test, &weights);
    unsigned long long memory = weights + (peak - weights) / 3;
    rig_set(test, "device.sim:0.memory=%llu", memory);
    rig_open(test);
    const ty_plan *plan = rig_expect_run(test);
    assert_true(rig_node(plan, "matmul")->chunks > 1);
    assert_false(plan->offloads);
}

static void weights_that_do_not_fit_are_streamed_ahead_of_their_use(void **state) {
    rig *test = *state;
    add_mlp(test, 12, 8, 64, 128);
    uint64_t weights = 0;
    uint64_t peak = uncapped_peak(test, &weights);
    rig_set(test, "device.sim:0.memory=%llu", (unsigned long long)(peak - weights / 2));
    rig_open(test);
    const ty_plan *plan = rig_expect_run(test);
    rig_expect_run(test);
    const ty_plan_device *device = &plan->devices[0];
    assert_int_equal(device->weight_bytes + device->streamed_bytes, weights);
    assert_in_range(device->weight_bytes, weights / 4, weights / 2);
    /* An upload runs on a stream of its own, and does not wait for the node before its reader. */
    uint32_t overlapped = 0;
    uint32_t uploads = 0;
    for (uint32_t i = 0; i + 1 < plan->step_count; i++) {
        const ty_step *step = &plan->steps[i];
        if (step->kind == TY_STEP_UPLOAD &&
            plan->storages[plan->copies[step->first_copy].source].kind == TY_STORAGE_WEIGHT) {
            assert_int_not_equal(step->stream, 0);
            const ty_step *next = step + 1;
            uploads++;
            overlapped += next->wait_count == 0 || next->waits[0] != i;
        }
    }
    assert_true(uploads > 0 && overlapped >= uploads - 1);

    rig_set(test, "plan.weights=resident");
    rig_open(test);
    assert_int_equal(rig_run(test), TY_NO_PLAN);
    assert_contains(test->error.message, "sim:0 is ");
    assert_contains(test->error.message, " short");
}

static void streaming_or_the_cpu_is_chosen_by_predicted_time(void **state) {
    rig *test = *state;
    add_mlp(test, 12, 4096, 1024, 4096);
    rig_set(test, "core.fallback=allow");
    rig_set(test, "device.sim:0.memory=300MiB");
    ty_plan *plan = dry_run(test);
    assert_true(plan->devices[0].streamed_bytes > 0);
    assert_int_equal(plan->summary.device_count, 1);
    ty_plan_release(plan);

    rig_set(test, "device.sim:0.link_bandwidth=1MB");
    test->function = 1;
    add_mlp(test, 12, 1, 1024, 4096);
    plan = dry_run(test);
    assert_int_equal(plan->devices[0].streamed_bytes, 0);
    assert_true(plan->nodes[plan->summary.node_count - 1].fallback);
    ty_plan_release(plan);
}

static void the_cpu_is_preferred_to_spilling_over_a_slow_link(void **state) {
    rig *test = *state;
    add_decoder(test, 48, 8);
    uint64_t weights = 0;
    rig_set(test, "device.sim:0.memory=%llu",
            (unsigned long long)(uncapped_peak(test, &weights) / 4));
    rig_set(test, "device.sim:0.link_bandwidth=100MB");
    rig_set(test, "core.fallback=allow");
    ty_plan *plan = dry_run(test);
    assert_int_equal(plan->devices[0].spilled_bytes, 0);
    assert_true(plan->nodes[plan->summary.node_count - 1].fallback);
    ty_plan_release(plan);
}

static void an_image_decoder_fits_a_quarter_of_its_peak(void **state) {
    rig *test = *state;
    add_decoder(test, 48, 8);
    uint64_t weights = 0;
    uint64_t peak = uncapped_peak(test, &weights);
    rig_set(test, "device.sim:0.memory=%llu", (unsigned long long)(peak / 4));
    rig_open(test);
    const ty_plan *plan = rig_expect_run(test);
    assert_true(rig_counter(test, "sim:0", "peak_bytes") <= peak / 4);
    assert_true(plan->devices[0].spilled_bytes > 0);
}

static void a_refused_buffer_is_tried_again_in_smaller_blocks(void **state) {
    rig *test = *state;
    add_mlp(test, 4, 16, 32, 64);
    rig_set(test, "device.sim:0.allocation_ceiling=40KiB");
    rig_open(test);
    const ty_plan *plan = rig_expect_run(test);
    assert_int_equal(plan->summary.attempt_count, 2);
    assert_string_equal(plan->attempts[0].strategy, plan->attempts[1].strategy);
    assert_false(plan->offloads);
}

static void submissions_are_cut_by_predicted_time(void **state) {
    rig *test = *state;
    add_mlp(test, 8, 64, 64, 64); /* 16 products, of half a millisecond each */
    rig_set(test, "device.sim:0.gflops=1");
    rig_open(test);
    assert_int_equal(rig_expect_run(test)->devices[0].partitions, 1);
    rig_set(test, "device.sim:0.max_submission=2 ms");
    rig_open(test);
    assert_in_range(rig_expect_run(test)->devices[0].partitions, 5, 8);
}

static void independent_branches_get_streams_of_their_own(void **state) {
    rig *test = *state;
    ty_graph *graph = ty_graph_create(test->model, "branches");
    ty_value branches[2];
    for (int i = 0; i < 2; i++) {
        branches[i] = ty_input(graph, i == 0 ? "a" : "b", TY_F32, SHAPE(64, 64));
        for (int k = 0; k < 3; k++) {
            branches[i] = ty_matmul(graph, branches[i], rig_weight(test, graph, SHAPE(64, 64)));
        }
    }
    rig_finish(test, graph, ty_matmul(graph, branches[0], branches[1]));
    rig_set(test, "device.sim:0.gflops=1");
    double predicted[2];
    for (uint32_t streams = 1; streams <= 2; streams++) {
        rig_set(test, "core.streams=%u", streams);
        rig_open(test);
        const ty_plan *plan = rig_expect_run(test);
        uint32_t aside = 0;
        for (const ty_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
            aside += step->stream == 1 ? step->op_count : 0;
            /* Sharing memory with the other branch would make it wait. */
            assert_true(step->stream == 0 || step->wait_count == 0 ||
                        plan->steps[step->waits[0]].kind == TY_STEP_UPLOAD);
        }
        assert_int_equal(aside, streams == 1 ? 0 : 3);
        predicted[streams - 1] = plan->summary.predicted_ms;
    }
    assert_true(predicted[1] < 0.7 * predicted[0]);
}

static void half_precision_halves_the_memory(void **state) {
    rig *test = *state;
    add_transformer(test, 2, 32, 32);
    uint64_t weights = 0;
    uncapped_peak(test, &weights);
    test->tolerance = 1e-2;
    rig_set(test, "plan.precision=f16");
    rig_open(test);
    assert_int_equal(rig_expect_run(test)->devices[0].weight_bytes, weights / 2);
}

static void sizes_beyond_32_bits_are_planned_to_the_last_element(void **state) {
    rig *test = *state;
    const int64_t count = (INT64_C(3) << 31) + 5;
    ty_graph *graph = ty_graph_create(test->model, "huge");
    rig_finish(test, graph,
               ty_unary(graph, TY_EXPR_NEG, ty_input(graph, "x", TY_F32, SHAPE(count))));
    rig_set(test, "device.sim:0.memory=80GiB");
    rig_set(test, "device.sim:0.max_allocation=10GiB");
    ty_plan *plan = dry_run(test);
    uint64_t delivered = 0;
    for (const ty_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        if (step->kind == TY_STEP_DOWNLOAD) {
            assert_int_equal(plan->copies[step->first_copy].target_offset, delivered);
            delivered += step->bytes;
        }
    }
    assert_int_equal(delivered, 4 * count);
    assert_int_equal(plan->nodes[0].chunks, 3);
    ty_plan_release(plan);
}

static void half_precision_takes_weights_of_the_other_half_type(void **state) {
    rig *test = *state;
    ty_graph *graph = ty_graph_create(test->model, "mixed");
    ty_value x = ty_input(graph, "x", TY_F32, SHAPE(8, 32));
    x = ty_linear(graph, x, rig_typed_weight(test, graph, TY_BF16, SHAPE(32, 32)), 0);
    x = ty_linear(graph, x, rig_typed_weight(test, graph, TY_F16, SHAPE(32, 32)), 0);
    rig_finish(test, graph,
               ty_linear(graph, x, ty_cast(graph, ty_softmax(graph, x, 1), TY_BF16), 0));
    test->tolerance = 2e-2;
    static const char *const precisions[] = {"f16", "bf16"};
    for (int i = 0; i < 2; i++) {
        rig_set(test, "plan.precision=%s", precisions[i]);
        rig_open(test);
        assert_int_equal(rig_expect_run(test)->devices[0].weight_bytes, 2 * 32 * 32 * 2);
    }
}

static void a_finely_cut_input_does_not_multiply_the_chunks(void **state) {
    rig *test = *state;
    add_mlp(test, 1, 1, 768, 3072);
    rig_set(test, "device.sim:0.max_allocation=4KiB");
    ty_plan *plan = dry_run(test);
    /* Each weight is 2304 buffers' worth. */
    for (uint32_t i = 0; i < plan->summary.node_count; i++) {
        assert_in_range(plan->nodes[i].chunks, 2304, 2 * 2304);
    }
    ty_plan_release(plan);
}

static void a_group_norm_is_cut_by_groups_where_two_passes_cannot_run(void **state) {
    rig *test = *state;
    add_decoder(test, 16, 4); /* 16 KiB between the layers, in two groups */
    rig_set(test, "device.sim:0.max_allocation=8KiB");
    rig_set(test, "device.sim:0.unsupported_ops=reduce");
    rig_open(test);
    assert_int_equal(rig_node(rig_expect_run(test), "group_norm")->chunks, 2);
}

static void state_that_only_another_function_uses_takes_room(void **state) {
    rig *test = *state;
    assert_ok(test, ty_model_add_state(test->model, "kept", TY_F32, SHAPE(512, 32), &test->error));
    ty_graph *graph = ty_graph_create(test->model, "remember");
    ty_value x = ty_input(graph, "x", TY_F32, SHAPE(1, 32));
    x = ty_update(graph, ty_state(graph, "kept"), x, 0, 0);
    rig_finish(test, graph, ty_reduce(graph, TY_COMBINE_SUM, x, 1));
    add_mlp(test, 1, 256, 8, 64); /* 64 KiB between the products, as in the state */
    rig_set(test, "device.sim:0.memory=110KiB");
    rig_open(test);
    rig_expect_run(test);
    rig_switch(test, 1);
    const ty_plan *plan = rig_expect_run(test);
    assert_int_equal(plan->devices[0].budget, (110 - 64) << 10);
    assert_int_equal(plan->summary.attempt_count, 1);
}

static void a_refusal_names_the_run_time_extent_that_cannot_be_cut(void **state) {
    rig *test = *state;
    ty_graph *graph = ty_graph_create(test->model, "prompt");
    ty_value x = ty_input(graph, "x", TY_F32, SHAPE(4096));
    x = ty_prefix(graph, x, 0, ty_scalar(graph, "length", 4096));
    rig_finish(test, graph, ty_unary(graph, TY_EXPR_TANH, x));
    test->scalars[test->scalar_count++] = 1;
    rig_set(test, "device.sim:0.max_allocation=4KiB");
    rig_open(test);
    assert_int_equal(rig_run(test), TY_NO_PLAN);
    assert_contains(test->error.message, "run-time extent");
}

static void resident_weights_that_do_not_fit_are_reported_once(void **state) {
    rig *test = *state;
    add_mlp(test, 8, 8, 32, 64);
    rig_set(test, "device.sim:0.memory=48KiB");
    rig_set(test, "plan.weights=resident");
    rig_open(test);
    assert_int_equal(rig_run(test), TY_NO_PLAN);
    assert_contains(test->error.message, "the weights alone need 128.0 KiB");
    assert_null(strstr(test->error.message, "with the host holding"));
}

static void nodes_of_a_kind_that_keeps_failing_are_moved_together(void **state) {
    rig *test = *state;
    ty_graph *graph = ty_graph_create(test->model, "squares");
    ty_value x = ty_input(graph, "x", TY_F32, SHAPE(8, 8));
    for (int i = 0; i < 12; i++) {
        x = ty_softmax(graph, ty_matmul(graph, ty_transpose(graph, x, 0, 1), x), 1);
    }
    rig_finish(test, graph, x);
    /* Only an attempt shows that the products need a copy. */
    rig_set(test, "device.sim:0.dense_only=on");
    rig_set(test, "device.sim:0.unsupported_ops=copy");
    rig_set(test, "core.fallback=allow");
    rig_open(test);
    const ty_plan *plan = rig_expect_run(test);
    const ty_plan_node *last = &plan->nodes[plan->summary.node_count - 1];
    assert_string_equal(last->devices[0], "sim:0");
    assert_string_equal(last[-1].devices[0], "cpu:0");
    assert_contains(last[-1].reason, "it is like");
    assert_contains(last[-1].reason, "declines to copy");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_tensor_above_the_preferred_chunk_stays_in_one_piece),
        TEST(a_tensor_above_a_hard_limit_is_chunked_on_the_device),
        TEST(chunks_of_a_chain_need_no_copies),
        TEST(what_cannot_be_split_goes_to_the_cpu_with_a_warning),
        TEST(what_cannot_be_split_is_an_error_under_forbid),
        TEST(a_declined_composite_stays_on_its_device_as_parts),
        TEST(a_device_with_only_products_still_gets_them),
        TEST(a_node_rejected_late_is_placed_again),
        TEST(chunking_shrinks_the_peak_to_fit_the_memory),
        TEST(weights_that_do_not_fit_are_streamed_ahead_of_their_use),
        TEST(streaming_or_the_cpu_is_chosen_by_predicted_time),
        TEST(the_cpu_is_preferred_to_spilling_over_a_slow_link),
        TEST(an_image_decoder_fits_a_quarter_of_its_peak),
        TEST(a_refused_buffer_is_tried_again_in_smaller_blocks),
        TEST(submissions_are_cut_by_predicted_time),
        TEST(independent_branches_get_streams_of_their_own),
        TEST(half_precision_halves_the_memory),
        TEST(sizes_beyond_32_bits_are_planned_to_the_last_element),
        TEST(half_precision_takes_weights_of_the_other_half_type),
        TEST(a_finely_cut_input_does_not_multiply_the_chunks),
        TEST(a_group_norm_is_cut_by_groups_where_two_passes_cannot_run),
        TEST(state_that_only_another_function_uses_takes_room),
        TEST(a_refusal_names_the_run_time_extent_that_cannot_be_cut),
        TEST(resident_weights_that_do_not_fit_are_reported_once),
        TEST(nodes_of_a_kind_that_keeps_failing_are_moved_together),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
