/* Capturing, updating and instantiating graphs, and their error paths, against the mock driver. */
#include "fixture.h"

#include <stdlib.h>
#include <string.h>

enum { ELEMENTS = 1024, BYTES = ELEMENTS * 4, NODES = 4, COLUMNS = 512, DEPTH = 3072 };

/* Nodes that lead from the input to the output. Zeros are NODES copies of ELEMENTS. */
typedef struct chain {
    ty_op op;
    uint32_t nodes;
    int64_t rows;
    bool is_dynamic; /* the rows are scalar 0 */
    int fixed;       /* the buffer of the tensors in between */
} chain;

/* No kernel runs, so a tensor need not fit its buffer. */
static void draft_node(ty_draft *draft, chain shape, uint32_t source, uint32_t target) {
    static const ty_instruction scalar[] = {
        {.opcode = TY_EXPR_INPUT, .type = TY_I64},
        {.opcode = TY_EXPR_SCALAR, .type = TY_I64},
        {.opcode = TY_EXPR_ADD, .type = TY_I64, .arguments = {0, 1}},
    };
    int64_t rows = shape.rows != 0 ? shape.rows : ELEMENTS;
    ty_operand input = ty_operand_dense(shape.op == TY_OP_ELEMENTWISE ? TY_I64 : TY_F32, 1, &rows);
    input.extent_scalar[0] = shape.is_dynamic;
    ty_operand output = input;
    if (shape.op == TY_OP_MATMUL) {
        input = ty_operand_dense(TY_F16, 2, (int64_t[]){rows, DEPTH});
        output = ty_operand_dense(TY_F16, 2, (int64_t[]){rows, COLUMNS});
    }
    input.tensor = source;
    output.tensor = target;
    ty_draft_init(draft, shape.op != 0 ? shape.op : TY_OP_COPY, "link");
    ty_draft_add_input(draft, &input);
    if (shape.op == TY_OP_MATMUL) {
        ty_operand weights = ty_operand_dense(TY_F16, 2, (int64_t[]){DEPTH, COLUMNS});
        weights.strides[0] = 1;
        weights.strides[1] = DEPTH;
        ty_draft_add_input(draft, &weights);
    }
    ty_draft_add_output(draft, &output);
    if (shape.op == TY_OP_ELEMENTWISE) {
        draft->node.program = scalar;
        draft->node.program_length = TY_COUNT(scalar);
    }
}

/* Replaces the fixture's executable, which is offered as retired. */
static ty_status prepare_chain(fixture *own, chain shape) {
    enum { FIRST, LAST, EVEN, ODD };
    const ty_partition_tensor tensors[] = {
        [FIRST] = {sizeof tensors[0], .slot = INPUT, .bytes = BYTES},
        [LAST] = {sizeof tensors[0], .slot = OUTPUT, .bytes = BYTES},
        [EVEN] = {sizeof tensors[0], .slot = FIXED, .bytes = BYTES},
        [ODD] = {sizeof tensors[0], .slot = FIXED, .offset = BYTES, .bytes = BYTES},
    };
    uint32_t count = shape.nodes != 0 ? shape.nodes : NODES;
    ty_draft *drafts = calloc(count, sizeof *drafts);
    ty_partition_node *nodes = calloc(count, sizeof *nodes);
    for (uint32_t index = 0; index < count; index++) {
        draft_node(&drafts[index], shape, index == 0 ? FIRST : EVEN + index % 2,
                   index + 1 == count ? LAST : EVEN + (index + 1) % 2);
        nodes[index] =
            (ty_partition_node){.struct_size = sizeof nodes[0], .node = &drafts[index].node};
    }
    ty_partition partition = {
        .struct_size = sizeof partition,
        .node_count = count,
        .node_stride = sizeof nodes[0],
        .tensor_count = TY_COUNT(tensors),
        .tensor_stride = sizeof tensors[0],
        .slot_count = 3,
        .fixed_slot_count = 1,
        .scalar_count = 1,
        .nodes = nodes,
        .tensors = tensors,
        .fixed_slots = &(ty_address){own->buffers[shape.fixed], 0},
        .name = "chain",
        .retired = own->executable,
    };
    own->executable = NULL;
    ty_status status = own->calls->prepare(own->device, &partition, &own->executable, &own->error);
    if (partition.retired != NULL) {
        own->calls->executable_release(own->device, partition.retired);
    }
    free(nodes);
    free(drafts);
    return status;
}

static ty_status submit(fixture *own, int input, uint64_t offset, int64_t extent) {
    ty_address slots[] = {
        {own->buffers[FIXED], 0}, {own->buffers[input], offset}, {own->buffers[OUTPUT], 0}};
    ty_submission submission = {sizeof submission, 1, slots, &extent};
    uint64_t ticket = 0;
    TY_TRY(own->calls->submit(own->stream, own->executable, &submission, &ticket, &own->error));
    return own->calls->stream_sync(own->stream, ticket, TY_FOREVER, &own->error);
}

static const mock_launch *launch_back(const fixture *own, long count) {
    return &own->mock->launches[(own->mock->launch_count - count) % MOCK_LAUNCHES];
}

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
