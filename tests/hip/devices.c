/* Finding the runtime and its GPUs, memory between them, and the self-check of matrix units. */
#include "rig.h"

#include <stdlib.h>
#include <string.h>
#include <tensoryard/interop.h>

static const char *const targets[] = {"gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1201"};

static ty_device_description describe(uint32_t device) {
    ty_device_description description = {.struct_size = sizeof description};
    assert_int_equal(rig.api->describe(rig.plugin, device, &description, &rig.error), TY_OK);
    return description;
}

static void assert_not_found(const char *reason) {
    assert_int_equal(rig_start(), TY_NOT_FOUND);
    rig_assert_mentions(rig.error.message, reason);
}

static void every_target_is_read_from_the_properties_of_every_rocm(void **state) {
    const char *runtimes[] = {MOCK_FOLDER "/libamdhip64.so.5", MOCK_FOLDER "/libamdhip64.so.6",
                              MOCK_FOLDER "/libamdhip64.so.7"};
    (void)state;
    for (size_t index = 0; index < TY_COUNT(runtimes) * TY_COUNT(targets); index++) {
        rig.runtime = runtimes[index / TY_COUNT(targets)];
        setenv("PRETEND_TARGET", targets[index % TY_COUNT(targets)], 1);
        assert_int_equal(rig_open(), TY_OK);
        ty_device_description description = describe(0);
        rig_assert_mentions(description.product, pretend_target());
        assert_int_equal(description.memory, 1 << 30);
        rig_stop();
    }
}

static void a_runtime_that_the_program_has_loaded_is_used(void **state) {
    (void)state;
    assert_int_equal(rig_start(), TY_OK);
    rig_stop();
    rig.runtime = "";
    assert_int_equal(rig_start(), TY_OK);
    rig_assert_mentions(describe(0).product, "Mock Radeon");
}

static void an_unusable_runtime_or_gpu_is_a_reason(void **state) {
    (void)state;
    mock.init_result = hipErrorNoDevice;
    assert_not_found("finds no GPU");
    mock.init_result = hipSuccess;
    setenv("PRETEND_TARGET", "gfx803", 1);
    assert_not_found("Build it with gfx803 in TENSORYARD_HIP_TARGETS");
    rig.runtime = MOCK_FOLDER "/libamdhip64.so.8";
    assert_not_found("is of ROCm 8.1");
    rig.runtime = MOCK_FOLDER "/libmock-hip.so";
    assert_not_found("libmock-hip.so has no symbol hipRuntimeGetVersion");
    rig.runtime = MOCK_FOLDER "/absent.so";
    assert_not_found("absent.so");
}

static void identical_cards_and_partitions_of_one_are_distinct(void **state) {
    const uint32_t first_address[] = {0, 0xc1, 0, 0};
    (void)state;
    mock.extra_gpus = 3;
    for (int shares = 0; shares < 2; shares++) {
        mock.shares_pci_address = shares;
        assert_int_equal(rig_start(), TY_OK);
        assert_int_equal(rig.device_count, 4);
        assert_memory_equal(describe(0).uuid, first_address, sizeof first_address);
        for (uint32_t device = 1; device < 4; device++) {
            assert_int_equal(describe(device).available, (1 << 30) - (device << 20));
            for (uint32_t other = 0; other < device; other++) {
                assert_memory_not_equal(describe(device).uuid, describe(other).uuid, 16);
            }
        }
        assert_int_equal(mock.alive, 0);
        rig_stop();
    }
}

static void memory_is_copied_from_a_peer_and_borrowed_only_by_its_own_gpu(void **state) {
    (void)state;
    mock.extra_gpus = 1;
    assert_int_equal(rig_open(), TY_OK);
    const ty_peer_extension *peer = rig.api->extension(rig.plugin, TY_EXTENSION_PEER, 1);
    const ty_interop_extension *interop = rig.api->extension(rig.plugin, TY_EXTENSION_INTEROP, 1);
    ty_device *first = NULL;
    ty_address source = {0};
    char *memory = NULL;
    assert_int_equal(rig.api->open(rig.plugin, 0, &first, &rig.error), TY_OK);
    assert_int_equal(hipMalloc((void **)&memory, 1024), hipSuccess);
    memcpy(memory + 256, "across", 7);
    uint64_t address = (uintptr_t)memory + 256;
    assert_int_equal(interop->borrow(rig.device, address, 7, &source.buffer, &rig.error),
                     TY_INVALID_ARGUMENT);
    rig_assert_mentions(rig.error.message, "not in the memory of GPU 1");
    assert_int_equal(interop->borrow(first, address, 769, &source.buffer, &rig.error),
                     TY_INVALID_ARGUMENT);
    assert_int_equal(interop->borrow(first, address, 768, &source.buffer, &rig.error), TY_OK);

    assert_true(peer->bandwidth(rig.plugin, 0, 1) > 0);
    for (int turn = 0; turn < 2; turn++) {
        ty_address target = {rig.buffers[turn], 0};
        assert_int_equal(
            peer->copy(rig.stream, &target, first, &source, 7, &rig.ticket, &rig.error), TY_OK);
        assert_int_equal(rig_wait(), TY_OK);
        assert_string_equal(rig_memory(turn), "across");
    }
    assert_int_equal(mock.peer_grants, 1);
    interop->let_go(first, source.buffer);
    rig.calls->close(first);
    assert_int_equal(hipFree(memory), hipSuccess);
}

/* Checks an f16 product against plain loops, and returns how many matrix kernels it took. */
static uint64_t multiply(void) {
    enum { ROWS = 20, DEPTH = 24, COLUMNS = 40 };
    ty_operand operands[] = {rig_operand(0, TY_F16, ROWS, DEPTH),
                             rig_operand(1, TY_F16, DEPTH, COLUMNS),
                             rig_operand(2, TY_F32, ROWS, COLUMNS)};
    operands[1].strides[0] = 1;
    operands[1].strides[1] = DEPTH;
    uint16_t *left = rig_memory(0);
    uint16_t *right = rig_memory(1);
    for (int index = 0; index < DEPTH * COLUMNS; index++) {
        left[index] = ty_f32_to_f16((float)(index % 7));
        right[index] = ty_f32_to_f16((float)(index % 11));
    }
    ty_draft draft;
    ty_draft_init(&draft, TY_OP_MATMUL, "product");
    ty_draft_add_input(&draft, &operands[0]);
    ty_draft_add_input(&draft, &operands[1]);
    ty_draft_add_output(&draft, &operands[2]);
    mock.matrix_kernels = 0;
    assert_int_equal(rig_prepare(&draft, 1), TY_OK);
    assert_int_equal(rig_submit(0), TY_OK);
    assert_int_equal(rig_wait(), TY_OK);
    for (int index = 0; index < ROWS * COLUMNS; index++) {
        int sum = 0;
        for (int step = 0; step < DEPTH; step++) {
            sum += (index / COLUMNS * DEPTH + step) % 7 * ((index % COLUMNS * DEPTH + step) % 11);
        }
        assert_true(((const float *)rig_memory(2))[index] == (float)sum);
    }
    return mock.matrix_kernels;
}

static void matrix_units_that_pass_their_check_are_used(void **state) {
    (void)state;
    rig.matrix_units = true;
    for (size_t index = 0; index < TY_COUNT(targets); index++) {
        bool has_units = strcmp(targets[index], "gfx1030") != 0;
        setenv("PRETEND_TARGET", targets[index], 1);
        assert_int_equal(rig_open(), TY_OK);
        assert_string_equal(rig.warning, "");
        assert_int_equal(rig_counter("matrix_units"), has_units);
        assert_int_equal(multiply(), has_units);
        rig_stop();
    }
}

static void assert_matrix_units_step_aside(const char *culprit) {
    rig.matrix_units = true;
    assert_int_equal(rig_open(), TY_OK);
    rig_assert_mentions(rig.warning, "matrix_units = false");
    rig_assert_mentions(rig.warning, culprit);
    assert_int_equal(rig_counter("matrix_units"), 0);
    assert_int_equal(rig_counter("failed_self_checks"), 1);
    assert_int_equal(multiply(), 0);
    rig_stop();
}

static void matrix_units_with_another_layout_step_aside(void **state) {
    (void)state;
    mock.misplaces_sums = true;
    assert_matrix_units_step_aside("wave_product_64 in f16");
    setenv("PRETEND_TARGET", "gfx1201", 1);
    assert_matrix_units_step_aside("wave_product_64 in f16");
}

static void a_matrix_kernel_that_writes_nothing_steps_aside(void **state) {
    (void)state;
    mock.idle_kernel = "wave_product_128_mfma";
    assert_matrix_units_step_aside("wave_product_128 in f16");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIG_TEST(every_target_is_read_from_the_properties_of_every_rocm),
        RIG_TEST(a_runtime_that_the_program_has_loaded_is_used),
        RIG_TEST(an_unusable_runtime_or_gpu_is_a_reason),
        RIG_TEST(identical_cards_and_partitions_of_one_are_distinct),
        RIG_TEST(memory_is_copied_from_a_peer_and_borrowed_only_by_its_own_gpu),
        RIG_TEST(matrix_units_that_pass_their_check_are_used),
        RIG_TEST(matrix_units_with_another_layout_step_aside),
        RIG_TEST(a_matrix_kernel_that_writes_nothing_steps_aside),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
