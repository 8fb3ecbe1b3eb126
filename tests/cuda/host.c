/* The CUDA plugin's host logic and error paths, against the mock driver. */
#include "mock_driver.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <tensoryard/op_rules.h>

enum { ELEMENTS = 1024, BYTES = ELEMENTS * 4, NODES = 4, FIXED = 0, INPUT, OUTPUT, SPARE, BUFFERS };

typedef struct fixture {
    mock_state *mock;
    const ty_plugin_api *api;
    const ty_device_api *calls;
    ty_host host;
    int64_t virtual_devices, graphs;
    ty_plugin *plugin;
    uint32_t device_count;
    ty_device *device;
    ty_stream *stream;
    ty_buffer *buffers[BUFFERS];
    ty_executable *executable;
    ty_error error;
} fixture;

static void read_option(void *context, const char *device, const char *key,
                        ty_option_value *value) {
    const fixture *own = context;
    (void)device;
    value->text = "";
    value->integer = strcmp(key, "virtual_devices") == 0 ? own->virtual_devices
                     : strcmp(key, "graphs") == 0        ? own->graphs
                                                         : 1;
}

static int set_up(void **state) {
    static fixture own;
    void *library = dlopen(PLUGIN_PATH, RTLD_NOW);
    assert_non_null(library);
    void *symbol = dlsym(library, "ty_plugin_entry");
    ty_plugin_entry_function entry = NULL;
    memcpy(&entry, &symbol, sizeof entry);
    own = (fixture){
        .mock = mock_driver_state(), .api = entry(1, 1), .virtual_devices = 1, .graphs = 1};
    own.calls = own.api->device_api;
    own.host = (ty_host){.struct_size = sizeof own.host, .context = &own, .option = read_option};
    *own.mock = (mock_state){.architecture = 90, .version = 13000};
    *state = &own;
    return 0;
}

/* Every test ends with nothing alive, the thread's context restored, and no refused call. */
static int tear_down(void **state) {
    fixture *own = *state;
    own->mock->fail_in = 0;
    if (own->executable != NULL) {
        own->calls->executable_release(own->device, own->executable);
    }
    for (int index = 0; index < BUFFERS; index++) {
        if (own->buffers[index] != NULL) {
            own->calls->release(own->device, own->buffers[index]);
        }
    }
    if (own->stream != NULL) {
        own->calls->stream_release(own->device, own->stream);
    }
    if (own->device != NULL) {
        own->calls->close(own->device);
    }
    if (own->plugin != NULL) {
        own->api->destroy(own->plugin);
    }
    memset(&own->plugin, 0, sizeof *own - offsetof(fixture, plugin));
    assert_int_equal(own->mock->alive, 0);
    assert_int_equal(own->mock->depth, 0);
    assert_int_equal(own->mock->misuses, 0);
    return 0;
}

static ty_status create(fixture *own) {
    return own->api->create(&own->host, &own->plugin, &own->device_count, &own->error);
}

static ty_status open_device(fixture *own) {
    TY_TRY(create(own));
    TY_TRY(own->api->open(own->plugin, 0, &own->device, &own->error));
    TY_TRY(own->calls->stream_create(own->device, &own->stream, &own->error));
    for (int index = 0; index < BUFFERS; index++) {
        TY_TRY(own->calls->allocate(own->device, NODES * BYTES, &own->buffers[index], &own->error));
    }
    return TY_OK;
}

/* A chain of copies from the input to the output, whose extent may be scalar 0. */
static ty_status prepare_chain(fixture *own, bool dynamic) {
    ty_draft drafts[NODES];
    ty_partition_node nodes[NODES];
    ty_partition_tensor tensors[NODES + 1];
    for (uint32_t index = 0; index <= NODES; index++) {
        uint32_t slot = index == 0 ? INPUT : index == NODES ? OUTPUT : FIXED;
        tensors[index] = (ty_partition_tensor){.struct_size = sizeof tensors[0],
                                               .slot = slot,
                                               .offset = slot == FIXED ? index * BYTES : 0,
                                               .bytes = BYTES};
    }
    for (uint32_t index = 0; index < NODES; index++) {
        ty_operand operand = ty_operand_dense(TY_F32, 1, (int64_t[]){ELEMENTS});
        operand.extent_scalar[0] = dynamic;
        operand.tensor = index;
        ty_draft_init(&drafts[index], TY_OP_COPY, "copy");
        ty_draft_add_input(&drafts[index], &operand);
        operand.tensor++;
        ty_draft_add_output(&drafts[index], &operand);
        nodes[index] =
            (ty_partition_node){.struct_size = sizeof nodes[0], .node = &drafts[index].node};
    }
    ty_partition partition = {
        .struct_size = sizeof partition,
        .node_count = NODES,
        .node_stride = sizeof nodes[0],
        .tensor_count = NODES + 1,
        .tensor_stride = sizeof tensors[0],
        .slot_count = 3,
        .fixed_slot_count = 1,
        .scalar_count = 1,
        .nodes = nodes,
        .tensors = tensors,
        .fixed_slots = &(ty_address){own->buffers[FIXED], 0},
        .name = "chain",
    };
    return own->calls->prepare(own->device, &partition, &own->executable, &own->error);
}

static ty_status submit(fixture *own, int input, uint64_t offset, int64_t extent) {
    ty_address slots[] = {
        {own->buffers[FIXED], 0}, {own->buffers[input], offset}, {own->buffers[OUTPUT], 0}};
    ty_submission submission = {sizeof submission, 1, slots, &extent};
    uint64_t ticket = 0;
    TY_TRY(own->calls->submit(own->stream, own->executable, &submission, &ticket, &own->error));
    return own->calls->stream_sync(own->stream, ticket, TY_FOREVER, &own->error);
}

static uint64_t counter(const fixture *own, const char *name) {
    const ty_counters_extension *extension =
        own->api->extension(own->plugin, TY_EXTENSION_COUNTERS, 1);
    ty_counter counters[16];
    for (uint32_t index = extension->read(own->device, counters, 16); index-- > 0;) {
        if (strcmp(counters[index].name, name) == 0) {
            return counters[index].value;
        }
    }
    return UINT64_MAX;
}

/* The first launch of the last submission. */
static const mock_launch *first_launch(const fixture *own) {
    return &own->mock->launches[(own->mock->launch_count - NODES) % MOCK_LAUNCHES];
}

/* A buffer starts with its address. */
static bool was_given(const mock_launch *launch, const ty_buffer *buffer) {
    return memmem(launch->parameters, sizeof launch->parameters, buffer, sizeof(uint64_t)) != NULL;
}

static void a_missing_gpu_or_an_old_driver_is_a_reason(void **state) {
    enum { NO_DEVICE = 100 };
    fixture *own = *state;
    own->mock->init_result = NO_DEVICE;
    assert_int_equal(create(own), TY_NOT_FOUND);
    assert_non_null(strstr(own->error.message, "libcuda.so.1 finds no GPU"));
    own->mock->init_result = 0;
    own->mock->version = 11080;
    assert_int_equal(create(own), TY_NOT_FOUND);
    assert_non_null(strstr(own->error.message, "CUDA 11.8"));
    own->mock->version = 13000;
    own->mock->architecture = 61;
    assert_int_equal(create(own), TY_NOT_FOUND);
    assert_non_null(strstr(own->error.message, "compute capability 6.1"));
}

static void virtual_devices_are_distinct_peers_described_without_a_context(void **state) {
    fixture *own = *state;
    own->virtual_devices = 4;
    assert_int_equal(create(own), TY_OK);
    assert_int_equal(own->device_count, 4);
    ty_device_description descriptions[4];
    for (uint32_t index = 0; index < 4; index++) {
        descriptions[index] = (ty_device_description){.struct_size = sizeof descriptions[0]};
        assert_int_equal(own->api->describe(own->plugin, index, &descriptions[index], &own->error),
                         TY_OK);
        assert_int_equal(descriptions[index].memory, UINT64_C(2) << 30);
        for (uint32_t other = 0; other < index; other++) {
            assert_memory_not_equal(descriptions[index].uuid, descriptions[other].uuid, 16);
        }
    }
    const ty_peer_extension *peer = own->api->extension(own->plugin, TY_EXTENSION_PEER, 1);
    assert_true(peer->bandwidth(own->plugin, 0, 3) > 0);
    assert_int_equal(own->mock->contexts, 0);

    assert_int_equal(own->api->open(own->plugin, 3, &own->device, &own->error), TY_OK);
    assert_int_equal(
        own->calls->allocate(own->device, UINT64_C(3) << 30, &own->buffers[0], &own->error),
        TY_OUT_OF_MEMORY);
}

static void a_graph_follows_new_addresses_without_a_new_instance(void **state) {
    fixture *own = *state;
    assert_int_equal(open_device(own), TY_OK);
    assert_int_equal(prepare_chain(own, false), TY_OK);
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
    assert_int_equal(prepare_chain(own, true), TY_OK);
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
    assert_int_equal(prepare_chain(own, false), TY_OK);
    assert_int_equal(submit(own, SPARE, 0, 0), TY_OK);
    assert_false(first_launch(own)->in_graph);
    assert_true(was_given(first_launch(own), own->buffers[SPARE]));
    assert_int_equal(counter(own, "launches"), NODES);
}

static ty_status run_twice(fixture *own) {
    TY_TRY(open_device(own));
    TY_TRY(prepare_chain(own, false));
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

static void a_copy_may_cross_a_pinned_range_and_a_wait_may_time_out(void **state) {
    fixture *own = *state;
    static _Alignas(4096) unsigned char sent[3 * 4096];
    static unsigned char received[sizeof sent];
    for (size_t index = 0; index < sizeof sent; index++) {
        sent[index] = (unsigned char)(index % 251);
    }
    assert_int_equal(open_device(own), TY_OK);
    const ty_pinning_extension *pinning = own->api->extension(own->plugin, TY_EXTENSION_PINNING, 1);
    assert_int_equal(pinning->pin(own->device, sent + 4096, 4096, &own->error), TY_OK);
    assert_int_equal(pinning->pin(own->device, sent, 8192, &own->error), TY_INVALID_ARGUMENT);
    uint64_t ticket = 0;
    ty_copy copy = {sizeof copy, TY_COPY_TO_DEVICE, sent, {own->buffers[INPUT], 1}, sizeof sent};
    assert_int_equal(own->calls->copy(own->stream, &copy, &ticket, &own->error), TY_OK);
    pinning->unpin(own->device, sent + 4096);

    /* More tickets than a stream has events. */
    copy.direction = TY_COPY_TO_HOST;
    copy.host = received;
    while (ticket < 3000) {
        assert_int_equal(own->calls->copy(own->stream, &copy, &ticket, &own->error), TY_OK);
    }
    assert_memory_equal(sent, received, sizeof sent);
    own->mock->is_stalled = true;
    assert_int_equal(own->calls->stream_sync(own->stream, ticket, 1000, &own->error), TY_TIMED_OUT);
    assert_int_equal(own->calls->stream_sync(own->stream, 1, 0, &own->error), TY_OK);
    assert_int_equal(own->calls->stream_sync(own->stream, ticket + 1, 0, &own->error),
                     TY_INVALID_ARGUMENT);
}

static void constant_weights_are_packed_along_their_depth(void **state) {
    enum { DEPTH = 12, PADDED = 16, COLUMNS = 5 };
    fixture *own = *state;
    assert_int_equal(open_device(own), TY_OK);
    ty_operand rows = ty_operand_dense(TY_F16, 2, (int64_t[]){1, DEPTH});
    ty_operand weights = ty_operand_dense(TY_F16, 2, (int64_t[]){DEPTH, COLUMNS});
    weights.flags = TY_OPERAND_CONSTANT;
    ty_draft draft;
    ty_draft_init(&draft, TY_OP_MATMUL, "product");
    ty_draft_add_input(&draft, &rows);
    ty_draft_add_input(&draft, &weights);
    assert_int_equal(ty_op_infer(&draft, &own->error), TY_OK);
    ty_support support = {.struct_size = sizeof support};
    assert_int_equal(own->api->supports(own->plugin, 0, &draft.node, &support, &own->error), TY_OK);
    assert_int_equal(support.scratch_bytes, 0);
    assert_int_equal(support.packing[1].bytes, COLUMNS * PADDED * 2);

    uint16_t source[DEPTH * COLUMNS];
    uint16_t packed[COLUMNS * PADDED];
    memset(packed, 0xff, sizeof packed);
    for (int index = 0; index < DEPTH * COLUMNS; index++) {
        source[index] = index + 1;
    }
    const ty_packing_extension *packing = own->api->extension(own->plugin, TY_EXTENSION_PACKING, 1);
    assert_int_equal(
        packing->pack(own->device, &support.packing[1], &weights, source, packed, &own->error),
        TY_OK);
    for (int index = 0; index < COLUMNS * PADDED; index++) {
        int depth = index % PADDED;
        assert_int_equal(packed[index],
                         depth < DEPTH ? source[depth * COLUMNS + index / PADDED] : 0);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_missing_gpu_or_an_old_driver_is_a_reason),
        TEST(virtual_devices_are_distinct_peers_described_without_a_context),
        TEST(a_graph_follows_new_addresses_without_a_new_instance),
        TEST(a_graph_follows_new_extents_without_a_new_instance),
        TEST(without_graphs_each_kernel_is_launched),
        TEST(each_driver_failure_is_an_error_and_leaks_nothing),
        TEST(a_copy_may_cross_a_pinned_range_and_a_wait_may_time_out),
        TEST(constant_weights_are_packed_along_their_depth),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
