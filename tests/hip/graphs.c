/* Graphs are captured, updated and made again, with the right results; and every call may fail. */
#include "rig.h"

enum { NODES = RIG_MOST_NODES, LONGEST = 64, SPARE = NODES + 1 };

/* Each node doubles its input. The extent is the scalar. */
static ty_status prepare_chain(void) {
    ty_draft nodes[NODES];
    for (uint32_t index = 0; index < NODES; index++) {
        ty_operand operand = rig_operand(index, TY_F32, 1, LONGEST);
        operand.extent_scalar[1] = 1;
        ty_draft_init(&nodes[index], TY_OP_ELEMENTWISE, "double");
        ty_draft_add_input(&nodes[index], &operand);
        operand.tensor++;
        ty_draft_add_output(&nodes[index], &operand);
        uint8_t value = ty_draft_load(&nodes[index], 0);
        ty_draft_binary(&nodes[index], TY_EXPR_ADD, value, value);
    }
    return rig_prepare(nodes, NODES);
}

static void open_chain(void) {
    assert_int_equal(rig_open(), TY_OK);
    assert_int_equal(prepare_chain(), TY_OK);
    mock.instantiations = mock.updates = mock.graph_launches = 0;
}

/* The mock has run the kernels by the time that they are submitted. */
static ty_status run_chain(int64_t extent) {
    static int seed;
    float *input = rig_memory(0);
    float *output = rig_memory(NODES);
    for (int index = 0; index < LONGEST; index++) {
        input[index] = (float)(++seed % 1000);
        output[index] = -1;
    }
    TY_TRY(rig_submit(extent));
    for (int index = 0; index < LONGEST; index++) {
        assert_true(output[index] == (index < extent ? input[index] * (1 << NODES) : -1));
    }
    return TY_OK;
}

static void swap_with_spare(int slot) {
    ty_buffer *spare = rig.buffers[SPARE];
    rig.buffers[SPARE] = rig.buffers[slot];
    rig.buffers[slot] = spare;
}

static void a_partition_is_captured_once_and_replayed(void **state) {
    (void)state;
    open_chain();
    for (int run = 0; run < 3; run++) {
        assert_int_equal(run_chain(LONGEST), TY_OK);
    }
    assert_int_equal(mock.instantiations, 1);
    assert_int_equal(mock.updates, 0);
    assert_int_equal(mock.graph_launches, 3);
    assert_int_equal(rig_counter("graph_captures"), 1);
}

static void new_addresses_and_extents_update_the_graph_in_place(void **state) {
    (void)state;
    open_chain();
    assert_int_equal(run_chain(LONGEST), TY_OK);
    swap_with_spare(0);
    assert_int_equal(run_chain(LONGEST), TY_OK);
    assert_int_equal(mock.updates, 1);
    assert_int_equal(run_chain(7), TY_OK);
    assert_int_equal(run_chain(16), TY_OK);
    assert_int_equal(rig_counter("graph_updates"), 3);
    assert_int_equal(mock.instantiations, 1);
}

static void a_refused_update_instantiates_again(void **state) {
    (void)state;
    open_chain();
    assert_int_equal(run_chain(LONGEST), TY_OK);
    mock.refuses_updates = true;
    assert_int_equal(run_chain(8), TY_OK);
    assert_int_equal(mock.instantiations, 2);
    assert_int_equal(rig_counter("graph_update_failures"), 1);
}

/* The mock counts an update, or an end, of a graph with a pending launch as misuse. */
static void a_graph_with_a_pending_launch_is_left_alone(void **state) {
    (void)state;
    open_chain();
    mock.is_held = true;
    assert_int_equal(run_chain(LONGEST), TY_OK);
    assert_int_equal(run_chain(8), TY_OK);
    assert_int_equal(mock.graph_launches, 1);
    assert_int_equal(rig.calls->stream_sync(rig.stream, rig.ticket, 1000, &rig.error),
                     TY_TIMED_OUT);
    assert_int_equal(rig_wait(), TY_OK);
    assert_int_equal(run_chain(8), TY_OK);
    assert_int_equal(mock.graph_launches, 2);
    assert_int_equal(mock.instantiations, 1);
}

static void endless_updates_do_not_pile_up_in_one_instance(void **state) {
    (void)state;
    open_chain();
    for (int run = 0; run < 1100; run++) {
        assert_int_equal(run_chain(1 + run % 2), TY_OK);
    }
    assert_int_equal(mock.instantiations, 2);
}

static void graphs_that_fail_their_check_step_aside(void **state) {
    bool *const faults[] = {&mock.refuses_graphs, &mock.refuses_updates, &mock.ignores_updates};
    const char *reasons[] = {"hipGraphAddKernelNode", "hipGraphExecKernelNodeSetParams",
                             "ignored an update"};
    (void)state;
    for (size_t index = 0; index < TY_COUNT(faults); index++) {
        *faults[index] = true;
        open_chain();
        rig_assert_mentions(rig.warning, reasons[index]);
        assert_int_equal(rig_counter("failed_self_checks"), 1);
        assert_int_equal(run_chain(LONGEST), TY_OK);
        assert_int_equal(run_chain(5), TY_OK);
        assert_int_equal(mock.graph_launches, 0);
        *faults[index] = false;
        rig_stop();
    }
}

static ty_status whole_life(void) {
    TY_TRY(rig_open());
    TY_TRY(prepare_chain());
    for (int64_t extent = 8; extent <= 9; extent++) {
        TY_TRY(run_chain(extent));
        TY_TRY(rig_wait());
    }
    return TY_OK;
}

/* A call whose failure has a way round it gives TY_OK, with the right results. */
static void each_call_failing_in_turn_is_an_error_and_no_leak(void **state) {
    const hipError_t failures[] = {hipErrorOutOfMemory, hipErrorIllegalAddress, hipErrorUnknown};
    const ty_status statuses[] = {TY_OUT_OF_MEMORY, TY_DEVICE_LOST, TY_DEVICE_ERROR};
    (void)state;
    for (size_t kind = 0; kind < TY_COUNT(failures); kind++) {
        int errors = 0;
        for (int call = 1, is_past_end = 0; !is_past_end; call++) {
            mock = (mock_state){.fail_in = call, .failure = failures[kind]};
            rig.matrix_units = kind == 0 && call < 30;
            ty_status status = whole_life();
            is_past_end = mock.fail_in > 0;
            if (status != TY_OK) {
                assert_int_equal(status, statuses[kind]);
                rig_assert_mentions(rig.error.message, " failed with hipError");
                errors++;
            }
            rig_stop();
        }
        assert_true(errors > 30);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_partition_is_captured_once_and_replayed),
        RIG_TEST(new_addresses_and_extents_update_the_graph_in_place),
        RIG_TEST(a_refused_update_instantiates_again),
        RIG_TEST(a_graph_with_a_pending_launch_is_left_alone),
        RIG_TEST(endless_updates_do_not_pile_up_in_one_instance),
        RIG_TEST(graphs_that_fail_their_check_step_aside),
        RIG_TEST(each_call_failing_in_turn_is_an_error_and_no_leak),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
