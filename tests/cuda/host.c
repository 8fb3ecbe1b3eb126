/* The CUDA plugin's devices, memory and streams, against the mock driver. */
#include "fixture.h"

#include <stdlib.h>
#include <string.h>
#include <tensoryard/interop.h>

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
    const ty_interop_extension *interop = own->api->extension(own->plugin, TY_EXTENSION_INTEROP, 1);
    assert_int_equal(interop->identify(own->plugin, 0, &(int32_t){0}), 0);
    assert_int_equal(own->mock->contexts, 0);

    assert_int_equal(own->api->open(own->plugin, 3, &own->device, &own->error), TY_OK);
    assert_int_equal(
        own->calls->allocate(own->device, UINT64_C(3) << 30, &own->buffers[0], &own->error),
        TY_OUT_OF_MEMORY);
}

static void opening_a_device_again_makes_no_new_context(void **state) {
    fixture *own = *state;
    assert_int_equal(create(own), TY_OK);
    assert_int_equal(own->api->open(own->plugin, 0, &own->device, &own->error), TY_OK);
    own->calls->close(own->device);
    assert_int_equal(own->api->open(own->plugin, 0, &own->device, &own->error), TY_OK);
    assert_int_equal(own->mock->contexts, 1);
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

static void pageable_memory_is_staged_while_the_stream_is_busy(void **state) {
    enum { LARGE = (20 << 20) + 5, SMALL = 1 << 20 };
    fixture *own = *state;
    unsigned char *sent = aligned_alloc(4096, LARGE / 4096 * 4096 + 4096);
    unsigned char *received = malloc(LARGE);
    for (size_t index = 0; index < LARGE; index++) {
        sent[index] = (unsigned char)(index % 251);
    }
    assert_int_equal(open_device(own), TY_OK);
    uint64_t ticket = 0;
    ty_copy copy = {sizeof copy, TY_COPY_TO_DEVICE, sent, {NULL, 0}, SMALL};
    assert_int_equal(own->calls->allocate(own->device, LARGE, &copy.device.buffer, &own->error),
                     TY_OK);
    assert_int_equal(own->calls->copy(own->stream, &copy, &ticket, &own->error), TY_OK);
    assert_int_equal(counter(own, "staged_bytes"), 0);
    own->mock->is_stalled = true;
    assert_int_equal(own->calls->copy(own->stream, &copy, &ticket, &own->error), TY_OK);
    assert_int_equal(counter(own, "staged_bytes"), SMALL);
    assert_int_equal(own->mock->blocking_calls, 0);

    const ty_pinning_extension *pinning = own->api->extension(own->plugin, TY_EXTENSION_PINNING, 1);
    assert_int_equal(pinning->pin(own->device, sent, SMALL, &own->error), TY_OK);
    copy.bytes = LARGE;
    assert_int_equal(own->calls->copy(own->stream, &copy, &ticket, &own->error), TY_OK);
    assert_int_equal(counter(own, "staged_bytes"), SMALL + (LARGE - SMALL));
    pinning->unpin(own->device, sent);
    copy.direction = TY_COPY_TO_HOST;
    copy.host = received;
    assert_int_equal(own->calls->copy(own->stream, &copy, &ticket, &own->error), TY_OK);
    assert_true(memcmp(sent, received, LARGE) == 0);
    own->calls->release(own->device, copy.device.buffer);
    free(received);
    free(sent);
}

static void only_aligned_device_memory_is_borrowed_and_it_is_not_freed(void **state) {
    static _Alignas(256) char on_host[256];
    fixture *own = *state;
    assert_int_equal(open_device(own), TY_OK);
    const ty_interop_extension *interop = own->api->extension(own->plugin, TY_EXTENSION_INTEROP, 1);
    int32_t ordinal = -1;
    assert_int_equal(interop->identify(own->plugin, 0, &ordinal), 2);
    assert_int_equal(ordinal, 0);
    uint64_t address = interop->address(own->device, own->buffers[SPARE]);
    uint64_t bytes = counter(own, "bytes");
    long alive = own->mock->alive;
    ty_buffer *buffer = NULL;
    assert_int_equal(interop->borrow(own->device, address + 256, 64, &buffer, &own->error), TY_OK);
    assert_int_equal(interop->address(own->device, buffer), address + 256);
    assert_int_equal(counter(own, "bytes"), bytes);
    interop->let_go(own->device, buffer);
    assert_int_equal(own->mock->alive, alive);

    const struct {
        uint64_t address, bytes;
        const char *reason;
    } refused[] = {
        {address + 4, 64, "aligned to 256"},
        {address, UINT64_MAX, "not a range"},
        {address, BUFFER_BYTES + 1, "the last of"},
        {(uintptr_t)on_host, sizeof on_host, "is not CUDA device memory"},
    };
    for (size_t index = 0; index < TY_COUNT(refused); index++) {
        assert_int_equal(interop->borrow(own->device, refused[index].address, refused[index].bytes,
                                         &buffer, &own->error),
                         TY_INVALID_ARGUMENT);
        assert_non_null(strstr(own->error.message, refused[index].reason));
    }
}

static void the_programs_stream_is_awaited_and_signalled_without_blocking(void **state) {
    fixture *own = *state;
    assert_int_equal(open_device(own), TY_OK);
    const ty_interop_extension *interop = own->api->extension(own->plugin, TY_EXTENSION_INTEROP, 1);
    void *const natives[] = {own, NULL};
    for (size_t index = 0; index < TY_COUNT(natives); index++) {
        uint64_t ticket = 0;
        assert_int_equal(interop->wait(own->stream, natives[index], &ticket, &own->error), TY_OK);
        assert_int_equal(ticket, index + 1);
        assert_ptr_equal(own->mock->awaited_stream, natives[index]);
        void *ours = own->mock->waiting_stream;
        assert_ptr_not_equal(ours, natives[index]);
        assert_int_equal(interop->signal(own->stream, natives[index], &own->error), TY_OK);
        assert_ptr_equal(own->mock->awaited_stream, ours);
        assert_ptr_equal(own->mock->waiting_stream, natives[index]);
    }
    assert_int_equal(own->mock->blocking_calls, 0);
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

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_missing_gpu_or_an_old_driver_is_a_reason),
        TEST(virtual_devices_are_distinct_peers_described_without_a_context),
        TEST(opening_a_device_again_makes_no_new_context),
        TEST(a_copy_may_cross_a_pinned_range_and_a_wait_may_time_out),
        TEST(pageable_memory_is_staged_while_the_stream_is_busy),
        TEST(only_aligned_device_memory_is_borrowed_and_it_is_not_freed),
        TEST(the_programs_stream_is_awaited_and_signalled_without_blocking),
        TEST(constant_weights_are_packed_along_their_depth),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
