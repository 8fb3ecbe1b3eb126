/* The contracts of an open device: copies, streams, limits, errors and ways of submitting. */
#include "cases/build.h"
#include "rig.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <tensoryard/system.h>

enum { TO_DEVICE = TY_COPY_TO_DEVICE, TO_HOST = TY_COPY_TO_HOST, MEBIBYTE = 1 << 20 };

/* Writes a range over known bytes, and reads it back, alone and with its neighbours. */
static void copy_range(rig *self, size_t offset, size_t bytes) {
    const size_t fresh = 2 * MEBIBYTE + 1;
    size_t all = offset + bytes + 64;
    memset(self->received, 0, RIG_BYTES);
    rig_copy(self, 0, TO_DEVICE, 0, 0, all);
    rig_sync(self, 0);
    rig_copy(self, 0, TO_DEVICE, fresh, offset, bytes);
    rig_sync(self, 0);
    rig_copy(self, 0, TO_HOST, 0, 0, all);
    rig_copy(self, 0, TO_HOST, fresh + 2, offset, bytes);
    rig_sync(self, 0);
    rig_expect(self, 0, 0, offset, "before an upload");
    rig_expect(self, offset, fresh, bytes, "an upload");
    rig_expect(self, offset + bytes, offset + bytes, 64, "after an upload");
    rig_expect(self, fresh + 2, fresh, bytes, "a download");
    if (rig_good(self) &&
        (self->received[fresh + 1] != 0 || self->received[fresh + 2 + bytes] != 0)) {
        finding_fail(self->found, REQUIRE_COPIES, "a download wrote outside its range");
    }
    if (!rig_good(self)) {
        ty_note_add(&self->found->note, "that is %zu bytes at offset %zu\n", bytes, offset);
    }
}

static bool check_copies(subject *tested, finding *found) {
    static const size_t ranges[][2] = {{0, 256}, {0, 1},      {1, 1},
                                       {3, 6},   {255, 4099}, {13, MEBIBYTE + 5}};
    rig self;
    rig_open(&self, tested, found, REQUIRE_COPIES, 1, 2 * MEBIBYTE);
    for (size_t i = 0; rig_good(&self) && i < TY_COUNT(ranges); i++) {
        copy_range(&self, ranges[i][0], ranges[i][1]);
    }
    return rig_close(&self);
}

/* The host reads and writes such a device's buffers itself, and passes its own memory as one. */
static bool check_host_memory(subject *tested, finding *found) {
    enum { BYTES = 4096 };
    if ((tested->description.flags & TY_DEVICE_HOST_MEMORY) == 0) {
        return finding_unsupported(found, "the device has memory of its own");
    }
    rig self;
    rig_open(&self, tested, found, REQUIRE_DESCRIPTION, 1, BYTES);
    rig_copy(&self, 0, TO_DEVICE, 0, 0, BYTES);
    rig_sync(&self, 0);
    /* Byte by byte, since a buffer that is only a handle may end at any of them. */
    for (size_t i = 0; rig_good(&self) && i < BYTES; i++) {
        if (((const uint8_t *)self.buffer)[i] != self.sent[i]) {
            finding_fail(found, REQUIRE_DESCRIPTION,
                         "it declares TY_DEVICE_HOST_MEMORY, but a ty_buffer pointer is not the "
                         "address of the buffer's bytes");
        }
    }
    if (rig_good(&self)) {
        ty_buffer *own = self.buffer;
        self.buffer = (ty_buffer *)(self.received + 1);
        rig_copy(&self, 0, TO_DEVICE, 0, 2, BYTES);
        rig_sync(&self, 0);
        rig_expect(&self, 3, 0, BYTES, "an upload to a buffer that is the host's own memory");
        self.buffer = own;
    }
    return rig_close(&self);
}

/* A sync with no time either times out, or means that `bytes` have come back. */
static void poll_downloads(rig *self, size_t bytes) {
    if (!rig_good(self)) {
        return;
    }
    ty_error error = {0};
    ty_status status =
        self->tested->api->stream_sync(self->streams[0], self->tickets[0], 0, &error);
    if (status != TY_TIMED_OUT) {
        finding_call(self->found, REQUIRE_STREAMS, "stream_sync with no time", status, &error);
        rig_expect(self, bytes - 64, bytes - 64, 64,
                   "stream_sync with no time gave TY_OK, not TY_TIMED_OUT, for a download");
    } else if (error.status != status || error.message[0] == '\0') {
        finding_fail(self->found, REQUIRE_ERRORS, "stream_sync timed out, and filled no error");
    }
}

static void *sync_first_stream(void *self) {
    rig_sync(self, 0);
    return NULL;
}

static bool check_order(subject *tested, finding *found) {
    enum { ROUNDS = 32, BYTES = RIG_BYTES / ROUNDS };
    rig self;
    rig_open(&self, tested, found, REQUIRE_STREAMS, 1, BYTES);
    for (size_t round = 0; round < ROUNDS; round++) {
        rig_copy(&self, 0, TO_DEVICE, round * BYTES, 0, BYTES);
        rig_copy(&self, 0, TO_HOST, round * BYTES, 0, BYTES);
    }
    poll_downloads(&self, RIG_BYTES);
    pthread_t other;
    if (pthread_create(&other, NULL, sync_first_stream, &self) == 0) {
        pthread_join(other, NULL);
    } else {
        rig_sync(&self, 0);
    }
    if (rig_expect(&self, 0, 0, RIG_BYTES,
                   "uploads and downloads in turn, with one sync at the end")) {
        rig_call(&self, "stream_sync of a complete ticket",
                 tested->api->stream_sync(self.streams[0], 1, 0, &self.error));
    }
    return rig_close(&self);
}

static void wait_for(rig *self, uint32_t stream, uint32_t other) {
    if (rig_good(self)) {
        rig_call(self, "stream_wait",
                 self->tested->api->stream_wait(self->streams[stream], self->streams[other],
                                                self->tickets[other], &self->error));
    }
}

/* One stream writes a buffer and the other reads it, each waiting for the other in every round. */
static bool check_waits(subject *tested, finding *found) {
    enum { ROUNDS = 4, BYTES = RIG_BYTES / ROUNDS, DELAYS = 8 };
    rig self;
    rig_open(&self, tested, found, REQUIRE_STREAMS, 2, BYTES);
    for (size_t round = 0; round < ROUNDS; round++) {
        for (size_t delay = DELAYS; delay-- > 0;) {
            rig_copy(&self, 0, TO_DEVICE, delay > 0 ? delay : round * BYTES, 0, BYTES);
        }
        wait_for(&self, 1, 0);
        rig_copy(&self, 1, TO_HOST, round * BYTES, 0, BYTES);
        wait_for(&self, 0, 1);
    }
    rig_sync(&self, 1);
    rig_sync(&self, 0);
    rig_expect(&self, 0, 0, RIG_BYTES, "downloads that wait for another stream's uploads");
    return rig_close(&self);
}

static uint64_t large_buffer_bytes(const subject *tested) {
    const ty_device_description *described = &tested->description;
    bool own_memory =
        described->kind == TY_KIND_DISCRETE && (described->flags & TY_DEVICE_SIMULATED) == 0;
    return rig_promised_bytes(tested, own_memory ? UINT64_C(5) << 30 : 256 * MEBIBYTE);
}

/* An offset that loses its high bits is written and read back in the same wrong place. So between
   the two, this overwrites each place that the last 64 bytes could have gone to. */
static void copy_to_the_end(rig *self, uint32_t stream, uint64_t bytes) {
    size_t host = (size_t)stream * 64;
    uint64_t last = bytes - 64;
    rig_copy(self, stream, TO_DEVICE, host, last, 64);
    for (uint64_t width = UINT64_C(1) << 16; width <= last; width *= 2) {
        rig_copy(self, stream, TO_DEVICE, MEBIBYTE, last % width, 64);
    }
    rig_sync(self, stream);
    rig_copy(self, stream, TO_HOST, host, last, 64);
    rig_sync(self, stream);
    rig_expect(self, host, host, 64, "the end of the buffer, after uploads to lower offsets");
}

static bool check_limits(subject *tested, finding *found) {
    const ty_device_description *described = &tested->description;
    uint64_t bytes = large_buffer_bytes(tested);
    uint32_t streams = described->max_streams == 0 ? 2 : described->max_streams;
    streams = streams < RIG_STREAMS ? streams : RIG_STREAMS;
    rig self;
    rig_open(&self, tested, found, REQUIRE_LIMITS, streams, bytes);
    for (uint32_t stream = 0; stream < streams; stream++) {
        copy_to_the_end(&self, stream, bytes);
    }
    if (found->verdict == FAILED) {
        ty_note_add(&found->note, "that is with %u streams and a buffer of %s, as it declares\n",
                    streams, ty_bytes_text(bytes).text);
    }
    return rig_close(&self);
}

/* Allocates more than all its memory, one buffer at a time. */
static bool check_releasing(subject *tested, finding *found) {
    uint64_t bytes = large_buffer_bytes(tested);
    uint64_t deadline = ty_now() + 2 * TY_SECOND;
    if (tested->description.memory == 0) {
        return finding_unsupported(found, "its memory is unknown");
    }
    for (uint64_t round = 0; round <= tested->description.memory / bytes; round++) {
        if (ty_now() > deadline) {
            return finding_unsupported(found, "going through its memory would take too long");
        }
        ty_buffer *buffer = NULL;
        ty_error error = {0};
        ty_status status = tested->api->allocate(tested->device, bytes, &buffer, &error);
        if (!finding_call(found, REQUIRE_LIMITS, "allocate", status, &error)) {
            tested->spoiled = true;
            return finding_fail(found, REQUIRE_LIMITS,
                                "that is one buffer of %s, after %u others were released",
                                ty_bytes_text(bytes).text, (uint32_t)round);
        }
        tested->api->release(tested->device, buffer);
    }
    return true;
}

typedef struct search {
    subject *tested;
    finding *found;
    trial_style style;
    requirement broken;
    uint64_t
        done[2]; /* for cases without and with scalars, a bit for each op; bit 0: a partition */
    bool any_ran;
} search;

static void try_binding(void *user, ty_case *tried) {
    search *state = user;
    if (!trial_run(state->tested, tried, state->style, state->found)) {
        state->found->broken = state->broken;
    }
}

/* A copy of two rows that lie as far apart as max_binding allows. */
static bool check_binding(subject *tested, finding *found) {
    uint64_t limit = tested->description.max_binding;
    if (limit < 256 || limit > UINT64_C(128) * MEBIBYTE) {
        return finding_unsupported(found, "max_binding is unknown, or too large to reach");
    }
    ty_case *built = calloc(1, sizeof *built);
    if (built == NULL) {
        return finding_unsupported(found, "the host has no memory for this check");
    }
    built->visit = try_binding;
    search state = {.tested = tested, .found = found, .broken = REQUIRE_LIMITS};
    built->user = &state;
    ty_case_begin(built, TY_OP_COPY, "copy across max_binding");
    ty_case_tensor *rows = ty_case_input(built, TY_F32, SHAPE(2, 16), DENSE);
    rows->elements = (int64_t)(limit / sizeof(float));
    rows->window.strides[0] = rows->elements - 16;
    built->nodes[0].operands[0] = rows->window;
    ty_case_end(built, 0, DENSE);
    free(built);
    return found->verdict == NOT_RUN;
}

static bool check_errors(subject *tested, finding *found) {
    rig self;
    rig_open(&self, tested, found, REQUIRE_ERRORS, 1, 64);
    FOR_EACH(uint64_t, bytes, UINT64_C(1) << 62, UINT64_MAX - 1) {
        ty_buffer *buffer = NULL;
        ty_error error = {0};
        ty_status status = tested->api->allocate(tested->device, *bytes, &buffer, &error);
        if ((status != TY_OUT_OF_MEMORY && status != TY_OVER_LIMIT) || error.status != status ||
            error.message[0] == '\0') {
            finding_fail(found, REQUIRE_ERRORS,
                         "allocating %s must fail as out of memory or over a limit, and fill the "
                         "error; it gave status %d, with status %d and \"%.200s\" in the error",
                         ty_bytes_text(*bytes).text, status, error.status, error.message);
        }
    }
    rig_copy(&self, 0, TO_DEVICE, 0, 0, 64);
    rig_sync(&self, 0);
    rig_copy(&self, 0, TO_HOST, 0, 0, 64);
    rig_sync(&self, 0);
    rig_expect(&self, 0, 0, 64, "a copy after a failed allocation");
    return rig_close(&self);
}

static bool suits_any_style(const ty_case *tried) {
    ty_op op = tried->nodes[0].node.op;
    for (uint32_t i = 0; i < tried->tensor_count; i++) {
        if (tried->tensors[i].role == TY_ROLE_STATE) {
            return false;
        }
    }
    bool chosen =
        op == TY_OP_COPY || op == TY_OP_MATMUL || op == TY_OP_ATTENTION || op == TY_OP_REDUCE;
    return (chosen || tried->node_count > 1) && ty_operand_elements(&tried->tensors[0].window) > 64;
}

/* A case that fails when it is run plainly is left to its own check. */
static void try_style(void *user, ty_case *tried) {
    search *state = user;
    uint64_t *done = &state->done[tried->scalar_count > 0];
    uint64_t bit = UINT64_C(1) << (tried->node_count > 1 ? 0 : tried->nodes[0].node.op);
    finding plain = {0};
    if ((*done & bit) != 0 || state->found->verdict != NOT_RUN || state->tested->spoiled ||
        !suits_any_style(tried)) {
        return;
    }
    bool passes = trial_run(state->tested, tried, (trial_style){0}, &plain);
    *done |= plain.verdict != UNSUPPORTED ? bit : 0;
    if (passes && !trial_run(state->tested, tried, state->style, state->found)) {
        state->found->verdict = FAILED;
        state->found->broken = state->broken;
    }
    state->any_ran |= passes;
}

static bool check_style(subject *tested, finding *found, trial_style style, requirement broken) {
    search state = {tested, found, style, broken, {0, 0}, false};
    ty_cases_visit(try_style, &state);
    if (!state.any_ran) {
        return finding_unsupported(found, "it runs none of the cases that this check uses");
    }
    return found->verdict == NOT_RUN;
}

static bool check_pipelining(subject *tested, finding *found) {
    return check_style(tested, found, (trial_style){.pipelined = true}, REQUIRE_RESUBMITTING);
}

static bool check_retiring(subject *tested, finding *found) {
    return check_style(tested, found, (trial_style){.retiring = true}, REQUIRE_ACCEPTING);
}

static bool check_structs(subject *tested, finding *found) {
    return check_style(tested, found, (trial_style){.longer_structs = true}, REQUIRE_STRUCTS);
}

const contract device_contracts[] = {
    {"contract copies", check_copies},
    {"contract host memory", check_host_memory},
    {"contract stream order", check_order},
    {"contract stream waits", check_waits},
    {"contract limits", check_limits},
    {"contract released memory", check_releasing},
    {"contract binding limit", check_binding},
    {"contract errors", check_errors},
    {"contract pending submits", check_pipelining},
    {"contract retired executables", check_retiring},
    {"contract longer structs", check_structs},
    {"contract counters", check_counters},
    {"contract timestamps", check_timestamps},
    {"contract pinning", check_pinning},
    {"contract peers", check_peers},
    {"contract exchanges", check_exchange},
    {"contract interop", check_interop},
    {"contract vendor ops", check_vendor_ops},
    {NULL, NULL},
};
