/* Capturing, updating and instantiating graphs, and their error paths, against the mock driver. */
#include "chain.h"

#include <stdlib.h>
#include <string.h>

/* The first launch of the last submission. */
static const mock_launch *first_launch(const fixture *own) {
    return launch_back(own, NODES);
}

static bool has_word(const mock_launch *launch, uint64_t word) {
    return memmem(launch->parameters, sizeof launch->parameters, &word, sizeof word) != NULL;
}

/* A buffer starts with its address. */
static uint64_t address_of(const ty_buffer *buffer) {
    return *(const uint64_t *)buffer;
}

static bool was_given(const mock_launch *launch, const ty_buffer *buffer) {
    return has_word(launch, address_of(buffer));
}

static void a_graph_follows_new_addresses_without_a_new_instance(void **state) {
    fixture *own = *state;
    assert_int_equal(open_device(own), TY_OK);
    assert_int_equal(prepare_chain(own, (chain){0}), TY_OK);
    const int inputs[] = {INPUT, INPUT, SPARE, INPUT};
    for (size_t run = 0; run < TY_COUNT(inputs); run++) {
        assert_int_equal(submit(own, inputs[run], 0, 0), TY_OK);
        assert_true(first_launch(own)->in_graph);
        assert_true(was_given(first_launch(own), own->buffers[inputs[run]]));
        assert_false(was_given(first_launch(own), own->buffers[INPUT + SPARE - inputs[run]]));
    }
    assert_int_equal(counter(own, "graph_instantiations"), 1);
    assert_int_equal(counter(own, "graph_updates"), 2);
    assert_int_equal(submit(own, INPUT, 4, 0), TY_INVALID_ARGUMENT);
}

static void a_graph_follows_new_extents_without_a_new_instance(void **state) {
    fixture *own = *state;
    assert_int_equal(open_device(own), TY_OK);
    assert_int_equal(prepare_chain(own, (chain){.is_dynamic = true}), TY_OK);
    assert_int_equal(submit(own, INPUT, 0, ELEMENTS), TY_OK);
    assert_int_equal(submit(own, INPUT, 0, 512), TY_OK);
    assert_int_equal(first_launch(own)->parameters[0], 512 / 4);
    assert_int_equal(counter(own, "graph_instantiations"), 1);
    /* An odd count cannot be moved in vectors. */
    assert_int_equal(submit(own, INPUT, 0, 1001), TY_OK);
    assert_int_equal(first_launch(own)->parameters[0], 1001);
    assert_int_equal(first_launch(own)->blocks, 4);
    assert_int_equal(counter(own, "graph_instantiations"), 1);
}

static void without_graphs_each_kernel_is_launched(void **state) {
    fixture *own = *state;
    own->graphs = 0;
    assert_int_equal(open_device(own), TY_OK);
    assert_int_equal(prepare_chain(own, (chain){0}), TY_OK);
    assert_int_equal(submit(own, SPARE, 0, 0), TY_OK);
    assert_false(first_launch(own)->in_graph);
    assert_true(was_given(first_launch(own), own->buffers[SPARE]));
    assert_int_equal(counter(own, "launches"), NODES);
}

static ty_status run_twice(fixture *own) {
    TY_TRY(open_device(own));
    TY_TRY(prepare_chain(own, (chain){0}));
    TY_TRY(submit(own, INPUT, 0, 0));
    return submit(own, SPARE, 0, 0);
}

static void each_driver_failure_is_an_error_and_leaks_nothing(void **state) {
    fixture *own = *state;
    long failing = 1;
    for (;; failing++) {
        own->mock->fail_in = failing;
        ty_status status = run_twice(own);
        if (own->mock->fail_in > 0) {
            assert_int_equal(status, TY_OK);
            break;
        }
        if (status == TY_OK) {
            assert_int_equal(counter(own, "graph_update_failures"), 1);
        } else {
            assert_int_equal(status, TY_OUT_OF_MEMORY);
            assert_non_null(strstr(own->error.message, "CUDA_ERROR_OUT_OF_MEMORY"));
        }
        if (own->executable != NULL) {
            assert_int_equal(submit(own, SPARE, 0, 0), TY_OK);
            assert_true(was_given(first_launch(own), own->buffers[SPARE]));
        }
        tear_down(state);
    }
    assert_true(failing > 20);
}

static void a_long_partition_is_several_graphs_of_which_a_new_input_updates_one(void **state) {
    enum { LONG = 1000 };
    fixture *own = *state;
    assert_int_equal(open_device(own), TY_OK);
    assert_int_equal(prepare_chain(own, (chain){.nodes = LONG}), TY_OK);
    /* Prepare runs nothing, so it cannot advance state. */
    assert_int_equal(own->mock->launch_count, 0);
    assert_int_equal(submit(own, INPUT, 0, 0), TY_OK);
    assert_int_equal(own->mock->launch_count, LONG);
    assert_int_equal(counter(own, "graph_launches"), 3);
    assert_int_equal(submit(own, SPARE, 0, 0), TY_OK);
    assert_int_equal(own->mock->launch_count, 2 * LONG);
    assert_int_equal(counter(own, "graph_captures"), 3);
    assert_int_equal(counter(own, "graph_instantiations"), 3);
    assert_int_equal(counter(own, "graph_updates"), 1);
    assert_int_equal(counter(own, "graph_node_updates"), 1);
}

static void a_scalar_in_a_program_changes_no_graph(void **state) {
    fixture *own = *state;
    assert_int_equal(open_device(own), TY_OK);
    assert_int_equal(prepare_chain(own, (chain){.op = TY_OP_ELEMENTWISE}), TY_OK);
    for (int64_t value = 0; value < 3; value++) {
        assert_int_equal(submit(own, INPUT, 0, value), TY_OK);
        const mock_launch *writer = launch_back(own, NODES + 1);
        assert_string_equal(writer->kernel, "set_scalars");
        assert_int_equal(writer->parameters[2], value);
        assert_true(has_word(first_launch(own), writer->parameters[0]));
    }
    assert_int_equal(submit(own, INPUT, 0, 2), TY_OK);
    assert_int_equal(counter(own, "launches"), 3);
    assert_int_equal(counter(own, "graph_instantiations"), 1);
    assert_int_equal(counter(own, "graph_updates"), 0);
}

static void a_retired_graph_is_updated_to_a_new_shape_and_new_memory(void **state) {
    fixture *own = *state;
    assert_int_equal(open_device(own), TY_OK);
    assert_int_equal(prepare_chain(own, (chain){0}), TY_OK);
    assert_int_equal(submit(own, INPUT, 0, 0), TY_OK);
    assert_int_equal(prepare_chain(own, (chain){.rows = 1001, .fixed = SPARE}), TY_OK);
    assert_int_equal(submit(own, INPUT, 0, 0), TY_OK);
    assert_int_equal(first_launch(own)->parameters[0], 1001);
    for (int back = 1; back <= NODES; back++) {
        assert_true(launch_back(own, back)->in_graph);
        assert_true(was_given(launch_back(own, back), own->buffers[SPARE]) ||
                    has_word(launch_back(own, back), address_of(own->buffers[SPARE]) + BYTES));
        assert_false(was_given(launch_back(own, back), own->buffers[FIXED]));
        assert_false(has_word(launch_back(own, back), address_of(own->buffers[FIXED]) + BYTES));
    }
    assert_int_equal(counter(own, "graph_captures"), 2);
    assert_int_equal(counter(own, "graph_instantiations"), 1);
    assert_int_equal(counter(own, "graph_updates"), 1);

    assert_int_equal(prepare_chain(own, (chain){.nodes = NODES + 1}), TY_OK);
    long before = own->mock->launch_count;
    assert_int_equal(submit(own, INPUT, 0, 0), TY_OK);
    assert_int_equal(own->mock->launch_count - before, NODES + 1);
    assert_int_equal(counter(own, "graph_instantiations"), 2);
}

static void a_refused_update_makes_a_new_instance(void **state) {
    fixture *own = *state;
    own->mock->refuses_updates = true;
    assert_int_equal(run_twice(own), TY_OK);
    assert_true(first_launch(own)->in_graph);
    assert_true(was_given(first_launch(own), own->buffers[SPARE]));
    assert_int_equal(counter(own, "graph_update_failures"), 1);
    assert_int_equal(counter(own, "graph_instantiations"), 2);
}

/* Without graphs, each launch carries its own cluster; a graph must give the same. */
static void other_clusters_make_a_new_instance(void **state) {
    const int64_t rows[] = {64, 60, 256, 64};
    const uint64_t instances[] = {1, 1, 2, 3};
    unsigned clusters[TY_COUNT(rows)] = {0};
    fixture *own = *state;
    for (own->graphs = 0; own->graphs <= 1; own->graphs++) {
        assert_int_equal(open_device(own), TY_OK);
        for (size_t turn = 0; turn < TY_COUNT(rows); turn++) {
            assert_int_equal(prepare_chain(own, (chain){TY_OP_MATMUL, .rows = rows[turn]}), TY_OK);
            assert_int_equal(submit(own, INPUT, 0, 0), TY_OK);
            if (own->graphs == 0) {
                clusters[turn] = first_launch(own)->cluster;
                continue;
            }
            assert_int_equal(first_launch(own)->cluster, clusters[turn]);
            assert_int_equal(counter(own, "graph_instantiations"), instances[turn]);
            assert_int_equal(counter(own, "graph_cluster_changes"), instances[turn] - 1);
        }
        tear_down(state);
    }
    assert_int_not_equal(clusters[0], clusters[2]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_graph_follows_new_addresses_without_a_new_instance),
        TEST(a_graph_follows_new_extents_without_a_new_instance),
        TEST(without_graphs_each_kernel_is_launched),
        TEST(each_driver_failure_is_an_error_and_leaks_nothing),
        TEST(a_long_partition_is_several_graphs_of_which_a_new_input_updates_one),
        TEST(a_scalar_in_a_program_changes_no_graph),
        TEST(a_retired_graph_is_updated_to_a_new_shape_and_new_memory),
        TEST(a_refused_update_makes_a_new_instance),
        TEST(other_clusters_make_a_new_instance),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
