/* Rank 0 of a job, which drives the plugin through its ABI.

       test-mpi-driver PLUGIN [large|abrupt]

   Each of three servers offers cpu:0 and the simulated devices a and b. `large` runs only a test
   that needs 12 GiB of memory. `abrupt` exits in the middle of much work. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tensoryard/exchange.h>
#include <tensoryard/host_kit.h>

#include <cmocka.h>

enum { MEMBERS = 3, MIB = 1 << 20 };

static const char *library;
static ty_hosted *hosted;
static ty_peer_extension peer;
static ty_exchange_extension exchanges;
static ty_counters_extension counters;
static ty_error error;

#define CALLS hosted->device_api
#define OK(call) assert_string_equal((call) == TY_OK ? "" : error.message, "")

static void load(const char *setting) {
    ty_hosted_unload(hosted);
    OK(ty_hosted_load(&(ty_hosting){.path = library, .settings = &setting, .setting_count = 1},
                      &hosted, &error));
    assert_true(ty_hosted_extension(hosted, TY_EXTENSION_PEER, &peer, sizeof peer));
    assert_true(ty_hosted_extension(hosted, TY_EXTENSION_EXCHANGE, &exchanges, sizeof exchanges));
    assert_true(ty_hosted_extension(hosted, TY_EXTENSION_COUNTERS, &counters, sizeof counters));
}

/* A device with one stream and one buffer. */
typedef struct end {
    uint32_t index;
    ty_device *device;
    ty_stream *stream;
    ty_buffer *buffer;
    uint64_t ticket;
} end;

static end open_end(const char *id, uint64_t bytes) {
    end self = {0};
    for (;; self.index++) {
        ty_device_description description = {.struct_size = sizeof description};
        OK(hosted->api.describe(hosted->plugin, self.index, &description, &error));
        if (strcmp(description.id, id) == 0) {
            break;
        }
    }
    OK(hosted->api.open(hosted->plugin, self.index, &self.device, &error));
    OK(CALLS.stream_create(self.device, &self.stream, &error));
    OK(CALLS.allocate(self.device, bytes, &self.buffer, &error));
    return self;
}

static ty_status drain(const end *self) {
    return CALLS.stream_sync(self->stream, self->ticket, TY_FOREVER, &error);
}

static void close_end(const end *self) {
    CALLS.release(self->device, self->buffer);
    CALLS.stream_release(self->device, self->stream);
    CALLS.close(self->device);
}

static void copy(end *self, uint32_t direction, void *host, uint64_t offset, uint64_t bytes) {
    ty_copy request = {sizeof request, direction, host, {self->buffer, offset}, bytes};
    OK(CALLS.copy(self->stream, &request, &self->ticket, &error));
}

static void fetch(end *target, const end *source, uint64_t bytes) {
    OK(CALLS.stream_wait(target->stream, source->stream, source->ticket, &error));
    OK(peer.copy(target->stream, &(ty_address){target->buffer, 0}, source->device,
                 &(ty_address){source->buffer, 0}, bytes, &target->ticket, &error));
}

static uint64_t counter(const end *self, const char *name) {
    ty_counter all[64];
    for (uint32_t i = counters.read(self->device, all, TY_COUNT(all)); i-- > 0;) {
        if (strcmp(all[i].name, name) == 0) {
            return all[i].value;
        }
    }
    fail_msg("there is no counter %s", name);
    return 0;
}

static uint8_t *pattern(uint64_t bytes, uint64_t seed) {
    uint64_t *words = malloc(bytes + sizeof *words);
    assert_non_null(words);
    for (uint64_t i = 0; i <= bytes / sizeof *words; i++) {
        words[i] = (i + 1) * 0x9e3779b97f4a7c15U + seed * 0x0101010101010101U;
    }
    return (uint8_t *)words;
}

/* ---- Copies ---- */

/* Nothing is waited for until the last download. */
static void relay(const char *const *ids, uint32_t count, uint64_t bytes) {
    end ends[8];
    uint8_t *sent = pattern(bytes, 1);
    uint8_t *received = calloc(bytes + 1, 1);
    for (uint32_t i = 0; i < count; i++) {
        ends[i] = open_end(ids[i], bytes + 1);
    }
    copy(&ends[0], TY_COPY_TO_DEVICE, sent, 0, bytes);
    for (uint32_t i = 1; i < count; i++) {
        fetch(&ends[i], &ends[i - 1], bytes);
    }
    copy(&ends[count - 1], TY_COPY_TO_HOST, received, 0, bytes);
    OK(drain(&ends[count - 1]));
    assert_int_equal(memcmp(received, sent, bytes), 0);
    for (uint32_t i = 0; i < count; i++) {
        assert_int_equal(counter(&ends[i], "bytes_from_rank_0"), i == 0 ? bytes : 0);
        assert_int_equal(counter(&ends[i], "bytes_to_rank_0"), i == count - 1 ? bytes : 0);
        /* Two simulated devices of one server are peers by themselves. */
        bool is_direct = i > 0 && strncmp(ids[i], ids[i - 1], strlen("1/sim")) == 0;
        assert_int_equal(counter(&ends[i], "bytes_from_servers"), i == 0 || is_direct ? 0 : bytes);
        OK(drain(&ends[i]));
        close_end(&ends[i]);
    }
    free(sent);
    free(received);
}

static void data_goes_from_server_to_server_and_not_through_rank_0(void **state) {
    (void)state;
    static const char *const ids[] = {"1/sim:a", "1/sim:b", "2/sim:a",
                                      "2/cpu:0", "3/cpu:0", "3/sim:b"};
    static const uint64_t sizes[] = {0, 1, 32768, 32769, 9 * MIB + 5};
    for (size_t i = 0; i < TY_COUNT(sizes); i++) {
        relay(ids, TY_COUNT(ids), sizes[i]);
    }
}

static void a_copy_above_2_gib_is_right_to_its_last_byte(void **state) {
    (void)state;
    relay((const char *[]){"1/cpu:0", "2/sim:a"}, 2, (UINT64_C(9) << 28) + 7);
}

static void an_upload_sees_the_download_that_its_stream_waits_for(void **state) {
    (void)state;
    enum { BYTES = 100 };
    end first = open_end("1/sim:a", BYTES);
    end second = open_end("2/cpu:0", BYTES);
    uint8_t *sent = pattern(BYTES, 2);
    uint8_t between[BYTES] = {0};
    uint8_t received[BYTES] = {0};
    copy(&first, TY_COPY_TO_DEVICE, sent, 0, BYTES);
    copy(&first, TY_COPY_TO_HOST, between, 0, BYTES);
    OK(CALLS.stream_wait(second.stream, first.stream, first.ticket, &error));
    copy(&second, TY_COPY_TO_DEVICE, between, 0, BYTES);
    copy(&second, TY_COPY_TO_HOST, received, 0, BYTES);
    OK(drain(&second));
    assert_memory_equal(received, sent, BYTES);
    close_end(&first);
    close_end(&second);
    free(sent);
}

/* ---- Failures ---- */

/* Submits a copy of 16 numbers to a place where its buffer has no room for them. */
static void spoil(end *self) {
    ty_draft draft;
    ty_draft_init(&draft, TY_OP_COPY, "copy");
    ty_operand operand = ty_operand_dense(TY_F32, 1, (int64_t[]){16});
    ty_draft_add_input(&draft, &operand);
    operand.tensor = 1;
    ty_draft_add_output(&draft, &operand);
    ty_partition_node entry = {sizeof entry, .node = &draft.node};
    ty_partition_tensor tensors[] = {{sizeof *tensors, .slot = 0, .bytes = 64},
                                     {sizeof *tensors, .slot = 1, .bytes = 64}};
    ty_partition partition = {sizeof partition, 1, sizeof entry,    2,
                              sizeof *tensors,  2, .nodes = &entry, .tensors = tensors,
                              .name = "spoiled"};
    ty_executable *executable = NULL;
    OK(CALLS.prepare(self->device, &partition, &executable, &error));
    ty_address slots[] = {{self->buffer, 0}, {self->buffer, UINT64_C(1) << 40}};
    ty_submission submission = {sizeof submission, .slots = slots};
    OK(CALLS.submit(self->stream, executable, &submission, &self->ticket, &error));
    assert_int_equal(drain(self), TY_INVALID_ARGUMENT);
    CALLS.executable_release(self->device, executable);
}

static void assert_spoiled_by(const end *self, const char *culprit) {
    assert_int_equal(drain(self), TY_INVALID_ARGUMENT);
    assert_memory_equal(error.message, culprit, strlen(culprit));
    assert_non_null(strstr(error.message, "64 bytes at offset 1099511627776"));
}

static void a_failure_names_its_rank_and_reaches_those_that_wait(void **state) {
    (void)state;
    end ends[] = {open_end("2/cpu:0", MIB), open_end("2/sim:a", MIB), open_end("3/sim:a", MIB)};
    uint8_t *data = pattern(MIB, 3);
    copy(&ends[0], TY_COPY_TO_DEVICE, data, 0, MIB);
    spoil(&ends[0]);
    OK(CALLS.stream_sync(ends[0].stream, 1, TY_FOREVER, &error));
    fetch(&ends[1], &ends[0], MIB);
    fetch(&ends[2], &ends[1], MIB);
    for (int i = 0; i < 3; i++) {
        copy(&ends[i], TY_COPY_TO_DEVICE, data, 0, MIB);
        copy(&ends[i], TY_COPY_TO_HOST, data, 0, MIB);
        assert_spoiled_by(&ends[i], "cpu:0 of rank 2 on ");
    }
    for (int i = 0; i < 3; i++) {
        close_end(&ends[i]);
    }
    free(data);
    relay((const char *[]){"2/cpu:0", "3/sim:a"}, 2, MIB);
}

/* ---- Exchanges ---- */

static void start_exchange(end *ends, const ty_exchange_copy *copies, uint32_t count) {
    ty_stream *streams[MEMBERS];
    uint32_t devices[MEMBERS];
    uint64_t tickets[MEMBERS];
    uint32_t failed = 0;
    for (int i = 0; i < MEMBERS; i++) {
        streams[i] = ends[i].stream;
        devices[i] = ends[i].index;
    }
    assert_true(exchanges.supports(hosted->plugin, devices, MEMBERS));
    ty_exchange exchange = {sizeof exchange, MEMBERS, count, .streams = streams, .copies = copies};
    OK(exchanges.exchange(&exchange, tickets, &failed, &error));
    for (int i = 0; i < MEMBERS; i++) {
        ends[i].ticket = tickets[i];
    }
}

/* A buffer holds what its member sends, then a block for each member. A block arrives with its two
   pieces swapped, and the last member sends the first nothing. Returns the collectives used. */
static uint64_t exchange_blocks(const char *const *ids, uint64_t block) {
    end ends[MEMBERS];
    uint8_t *sent[MEMBERS];
    uint64_t bytes = (1 + MEMBERS) * block;
    uint64_t head = block / 3;
    for (int i = 0; i < MEMBERS; i++) {
        ends[i] = open_end(ids[i], bytes);
        sent[i] = pattern(bytes, i);
        copy(&ends[i], TY_COPY_TO_DEVICE, sent[i], 0, bytes);
    }
    ty_exchange_copy copies[2 * MEMBERS * MEMBERS];
    uint32_t count = 0;
    for (uint32_t pair = 0; pair < MEMBERS * MEMBERS; pair++) {
        uint32_t from = pair / MEMBERS;
        uint32_t to = pair % MEMBERS;
        uint64_t start = (1 + from) * block;
        if (from != to && from != to + MEMBERS - 1) {
            copies[count++] = (ty_exchange_copy){
                from, to, {ends[from].buffer, head}, {ends[to].buffer, start}, block - head};
            copies[count++] = (ty_exchange_copy){
                from, to, {ends[from].buffer, 0}, {ends[to].buffer, start + block - head}, head};
        }
    }
    start_exchange(ends, copies, count);
    uint8_t *received = malloc(bytes);
    for (uint32_t to = 0; to < MEMBERS; to++) {
        copy(&ends[to], TY_COPY_TO_HOST, received, 0, bytes);
        OK(drain(&ends[to]));
        for (uint32_t i = 0; i < count; i++) {
            if (copies[i].target_member == to) {
                memcpy(sent[to] + copies[i].target.offset,
                       sent[copies[i].source_member] + copies[i].source.offset, copies[i].bytes);
            }
        }
        assert_int_equal(memcmp(received, sent[to], bytes), 0);
    }
    uint64_t collectives = counter(&ends[0], "mpi_collectives");

    spoil(&ends[1]);
    start_exchange(ends, copies, count);
    for (int i = 0; i < MEMBERS; i++) {
        char culprit[64];
        (void)snprintf(culprit, sizeof culprit, "%s of rank %c", ids[1] + 2, ids[1][0]);
        assert_spoiled_by(&ends[i], culprit);
    }
    for (int i = 0; i < MEMBERS; i++) {
        close_end(&ends[i]);
        free(sent[i]);
    }
    free(received);
    return collectives;
}

static void exchanges_deliver_every_piece_and_any_failure_both_ways(void **state) {
    (void)state;
    static const char *const one_on_each[] = {"1/sim:a", "2/sim:a", "3/cpu:0"};
    static const char *const two_on_one[] = {"1/sim:a", "1/cpu:0", "2/cpu:0"};
    load("collectives=never");
    assert_int_equal(exchange_blocks(one_on_each, 100), 0);
    assert_int_equal(exchange_blocks(one_on_each, 4 * MIB + 7), 0);
    load("collectives=always");
    assert_int_equal(exchange_blocks(one_on_each, 100), 1);
    assert_int_equal(exchange_blocks(one_on_each, 4 * MIB + 7), 1);
    assert_int_equal(exchange_blocks(two_on_one, 100000), 0);
    load("collectives=auto");
    (void)exchange_blocks(one_on_each, 100000);
}

/* ---- Ending ---- */

/* Rank 1's device is slow, so the others are inside a collective that it has not reached. Behind
   that wait copies in every direction, and more of its work than a test has time for. */
static void leave_work_in_flight(void **state) {
    (void)state;
    enum { BYTES = 9 * MIB, BACKLOG = 5000 };
    static uint8_t host[MEMBERS][BYTES];
    static end ends[MEMBERS];
    static const char *const ids[] = {"1/sim:a", "2/cpu:0", "3/sim:a"};
    load("collectives=always");
    for (int i = 0; i < MEMBERS; i++) {
        ends[i] = open_end(ids[i], BYTES);
    }
    copy(&ends[0], TY_COPY_TO_DEVICE, host[0], 0, BYTES);
    ty_exchange_copy piece = {0, 1, {ends[0].buffer, 0}, {ends[1].buffer, 0}, BYTES};
    start_exchange(ends, &piece, 1);
    for (int i = 0; i < MEMBERS; i++) {
        copy(&ends[i], TY_COPY_TO_DEVICE, host[i], 0, BYTES);
        fetch(&ends[i], &ends[(i + 1) % MEMBERS], BYTES);
        copy(&ends[i], TY_COPY_TO_HOST, host[i], 0, BYTES);
    }
    for (int i = 0; i < BACKLOG; i++) {
        copy(&ends[0], TY_COPY_TO_DEVICE, &error, 0, 1);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(data_goes_from_server_to_server_and_not_through_rank_0),
        cmocka_unit_test(an_upload_sees_the_download_that_its_stream_waits_for),
        cmocka_unit_test(a_failure_names_its_rank_and_reaches_those_that_wait),
        cmocka_unit_test(exchanges_deliver_every_piece_and_any_failure_both_ways),
    };
    const struct CMUnitTest large[] = {
        cmocka_unit_test(a_copy_above_2_gib_is_right_to_its_last_byte)};
    const struct CMUnitTest abrupt[] = {cmocka_unit_test(leave_work_in_flight)};
    library = argv[1];
    if (argc > 2 && strcmp(argv[2], "abrupt") == 0) {
        return cmocka_run_group_tests(abrupt, NULL, NULL);
    }
    load("collectives=auto");
    int failures = argc > 2 ? cmocka_run_group_tests(large, NULL, NULL)
                            : cmocka_run_group_tests(tests, NULL, NULL);
    /* The servers must release what rank 0 leaves behind. */
    static end left;
    left = open_end("1/sim:a", MIB);
    return failures + (left.buffer == NULL);
}
