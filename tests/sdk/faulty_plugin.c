/* A plugin that runs copies, gathers, elementwise nodes and f32 matmuls with the reference, and has
   the one fault that the environment's FAULT names. A copy or a submission waits for its stream's
   next call, which is enough asynchrony to get the order wrong. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tensoryard/interop.h>
#include <tensoryard/op_rules.h>
#include <tensoryard/plugin_kit.h>
#include <unistd.h>

struct ty_stream {
    ty_copy pending;
    const ty_partition *submitted; /* or this is pending, with the two below */
    ty_address slots[64];
    int64_t scalars[4];
    uint64_t ticket;
    ty_error failure;
};

struct ty_executable {
    ty_partition *partition;
    bool submitted;
    ty_address first_slots[64];
    int64_t first_scalars[4];
};

/* With the fault "handles", a buffer's bytes start this far after its pointer. */
enum { HANDLE_BYTES = 64, MEMORY = 64 << 20 };

static bool has(const char *fault) {
    const char *chosen = getenv("FAULT");
    return chosen != NULL && strcmp(chosen, fault) == 0;
}

static ty_status create(const ty_host *host, ty_plugin **out_plugin, uint32_t *out_device_count,
                        ty_error *error) {
    if (has("no_driver")) {
        return ty_fail(error, TY_NOT_FOUND, "there is no driver");
    }
    if (has("silent_create")) {
        return TY_DEVICE_ERROR;
    }
    if (has("crash_on_load")) {
        abort();
    }
    *out_plugin = (ty_plugin *)host;
    *out_device_count = 1;
    return TY_OK;
}

static void destroy(ty_plugin *plugin) {
    (void)plugin;
}

static ty_status describe(ty_plugin *plugin, uint32_t device, ty_device_description *description,
                          ty_error *error) {
    description->kind = TY_KIND_ACCELERATOR;
    description->id[0] = '0';
    description->flags = TY_DEVICE_SCALARS | TY_DEVICE_HOST_MEMORY;
    description->memory = MEMORY;
    description->alignment = has("odd_alignment") ? 48 : 64;
    description->max_allocation = 16 << 20;
    description->max_binding = 1 << 20;
    description->max_streams = (uint32_t)ty_host_option((ty_host *)plugin, "0", "lanes").integer;
    return TY_OK;
}

static ty_status supports(ty_plugin *plugin, uint32_t device, const ty_node *node,
                          ty_support *support, ty_error *error) {
    static _Atomic uint64_t calls;
    static _Atomic int driver;
    if (has("query_opens") && driver == 0) {
        driver = open("/dev/null", O_RDONLY);
    }
    bool known = has("accepts_unknown") || ty_op_validate(node, NULL) == TY_OK;
    bool product = node->op == TY_OP_MATMUL && ty_node_input(node, 1)->dtype == TY_F32;
    bool plain =
        node->op == TY_OP_COPY || node->op == TY_OP_ELEMENTWISE || node->op == TY_OP_GATHER;
    if (!known || (!plain && !product)) {
        return has("no_reason") ? TY_OK : ty_decline(support, "not here");
    }
    support->supported = 1;
    support->scratch_bytes = has("changing_answers") ? 64 + ++calls : 64;
    return TY_OK;
}

static ty_status open_device(ty_plugin *plugin, uint32_t device, ty_device **out_device,
                             ty_error *error) {
    if (has("takes_signal")) {
        (void)signal(SIGUSR1, SIG_IGN);
    }
    *out_device = (ty_device *)plugin;
    return TY_OK;
}

static void close_device(ty_device *device) {
    if (has("crash_on_close")) {
        abort();
    }
}

static ty_status allocate(ty_device *device, uint64_t bytes, ty_buffer **out_buffer,
                          ty_error *error) {
    if (bytes > (has("overstated_limit") ? 8U : 16U) << 20) {
        return has("silent_error") ? TY_OVER_LIMIT : ty_fail(error, TY_OVER_LIMIT, "too large");
    }
    static uint64_t taken;
    taken += has("keeps_memory") ? bytes : 0;
    if (taken > MEMORY) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "full");
    }
    TY_TRY(ty_host_memory_allocate(device, bytes + HANDLE_BYTES, out_buffer, error));
    memset(*out_buffer, 0, HANDLE_BYTES);
    return TY_OK;
}

static ty_status prepare(ty_device *device, const ty_partition *partition,
                         ty_executable **out_executable, ty_error *error) {
    const ty_node *first = ty_partition_node_at(partition, 0)->node;
    if (has("cannot_prepare") || has("rejects_in_prepare")) {
        partition->out_rejected[0] = has("rejects_in_prepare");
        return ty_fail(error, TY_UNSUPPORTED, "not after all");
    }
    if (has("ignores_strides") && first->operand_stride != sizeof(ty_operand)) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "a strange stride");
    }
    if (has("overstated_binding") && ty_operand_span(ty_node_input(first, 0)) > 1 << 19) {
        return ty_fail(error, TY_OVER_LIMIT, "too wide");
    }
    if (has("prepare_writes")) {
        *(char *)ty_address_pointer(partition->fixed_slots[0]) = 0;
    }
    ty_executable *executable = calloc(1, sizeof *executable);
    if (executable == NULL ||
        ty_partition_clone(partition, &executable->partition, error) != TY_OK) {
        free(executable);
        return ty_fail(error, TY_OUT_OF_MEMORY, "no memory");
    }
    *out_executable = executable;
    return TY_OK;
}

static void executable_release(ty_device *device, ty_executable *executable) {
    free(executable->partition);
    free(executable);
}

static ty_status stream_create(ty_device *device, ty_stream **out_stream, ty_error *error) {
    *out_stream = calloc(1, sizeof **out_stream);
    return *out_stream != NULL ? TY_OK : ty_fail(error, TY_OUT_OF_MEMORY, "no memory");
}

static void stream_release(ty_device *device, ty_stream *stream) {
    free(stream);
}

static void misbehave(const ty_host_call *call) {
    const ty_operand *output = ty_node_output(&call->draft.node, 0);
    float *data = call->data[call->draft.node.input_count];
    int64_t begin;
    int64_t end;
    ty_operand_range(output, &begin, &end);
    if (has("slightly_wrong")) {
        data[end - 1] += 1e-2F;
    } else if (has("overruns")) {
        data[end] = 0;
    } else if (has("overruns_scratch")) {
        ((char *)call->scratch)[64] = 0;
    } else if (has("writes_input")) {
        *(char *)call->data[0] ^= 1;
    } else if (has("prints")) {
        puts("hello");
    } else if (has("crashes") && output->shape[0] == 33) {
        abort();
    } else if (has("exits") && output->shape[0] == 33) {
        _exit(0);
    } else if (has("hangs") && output->shape[0] == 33) {
        pause();
    }
}

static ty_status run(ty_stream *stream) {
    ty_submission used = {sizeof used, stream->submitted->scalar_count, stream->slots,
                          stream->scalars};
    for (uint32_t node = 0; node < stream->submitted->node_count; node++) {
        ty_host_call call;
        ty_host_call_init(&call, stream->submitted, node, &used);
        if (has("ignores_offsets") && call.draft.operands[0].offset == 1) {
            call.draft.operands[0].offset = 0;
        }
        float *first = has("scales_old_output") ? call.data[call.draft.node.input_count] : NULL;
        float old = first != NULL ? *first : 0;
        TY_TRY(ty_op_reference(&call.draft.node, call.data, used.scalars, &stream->failure));
        if (first != NULL) {
            *first += 0 * old;
        }
        if (call.draft.node.op == TY_OP_MATMUL) {
            misbehave(&call);
        }
    }
    return TY_OK;
}

static void move(ty_copy request) {
    request.device.offset %= has("narrow_offsets") ? 1 << 23 : UINT64_MAX;
    request.device.offset += has("handles") ? HANDLE_BYTES : 0;
    if (request.direction == TY_COPY_TO_HOST) {
        memcpy(request.host, ty_address_pointer(request.device), request.bytes);
    } else {
        request.bytes -= has("copies_words") ? request.bytes % 4 : 0;
        memcpy(ty_address_pointer(request.device), request.host, request.bytes);
    }
}

static void flush(ty_stream *stream) {
    bool dropped = stream->failure.status != TY_OK && !has("runs_after_failure");
    if (!dropped && stream->submitted != NULL) {
        (void)run(stream);
    } else if (!dropped && stream->pending.bytes > 0) {
        move(stream->pending);
    }
    stream->submitted = NULL;
    stream->pending.bytes = 0;
}

static ty_status copy(ty_stream *stream, const ty_copy *request, uint64_t *out_ticket,
                      ty_error *error) {
    if (request->direction == TY_COPY_TO_HOST && has("reorders")) {
        move(*request);
    } else {
        flush(stream);
        stream->pending = *request;
    }
    *out_ticket = ++stream->ticket - has("counts_from_zero");
    return TY_OK;
}

static ty_status submit(ty_stream *stream, ty_executable *executable,
                        const ty_submission *submission, uint64_t *out_ticket, ty_error *error) {
    size_t slot_bytes = executable->partition->slot_count * sizeof(ty_address);
    size_t scalar_bytes = submission->scalar_count * sizeof(int64_t);
    if (has("shares_scalars")) {
        memcpy(stream->scalars, submission->scalars, scalar_bytes);
    }
    flush(stream);
    if (!executable->submitted) {
        executable->submitted = true;
        memcpy(executable->first_slots, submission->slots, slot_bytes);
        memcpy(executable->first_scalars, submission->scalars, scalar_bytes);
    }
    stream->submitted = executable->partition;
    memcpy(stream->slots, has("stale_addresses") ? executable->first_slots : submission->slots,
           slot_bytes);
    memcpy(stream->scalars, has("stale_scalars") ? executable->first_scalars : submission->scalars,
           scalar_bytes);
    stream->ticket++;
    *out_ticket = has("repeats_ticket") ? 1 : stream->ticket;
    return TY_OK;
}

static ty_status stream_wait(ty_stream *stream, ty_stream *other, uint64_t ticket,
                             ty_error *error) {
    if (!has("never_waits")) {
        flush(other);
    }
    if (other->failure.status != TY_OK && !has("waits_past_failure")) {
        flush(stream);
        stream->failure = other->failure;
    }
    return TY_OK;
}

static ty_status stream_sync(ty_stream *stream, uint64_t ticket, uint64_t timeout,
                             ty_error *error) {
    if (timeout == 0 && ticket == stream->ticket && stream->pending.bytes > 0) {
        return has("hides_timeout")    ? TY_OK
               : has("silent_timeout") ? TY_TIMED_OUT
                                       : ty_fail(error, TY_TIMED_OUT, "not yet");
    }
    flush(stream);
    if (stream->failure.status == TY_OK) {
        return TY_OK;
    }
    *error = stream->failure;
    stream->failure.status = has("forgets_failure") ? TY_OK : error->status;
    return error->status;
}

static uint32_t read_counters(ty_device *device, ty_counter *counters, uint32_t capacity) {
    counters[0] = (ty_counter){"bytes", 0};
    return 1;
}

static uint32_t identify(ty_plugin *plugin, uint32_t device, int32_t *out_ordinal) {
    return 1;
}

static ty_status borrow_elsewhere(ty_device *device, uint64_t address, uint64_t bytes,
                                  ty_buffer **out_buffer, ty_error *error) {
    return ty_host_memory_allocate(device, bytes, out_buffer, error);
}

static uint64_t address_of(ty_device *device, ty_buffer *buffer) {
    return (uintptr_t)buffer;
}

static const void *extension(ty_plugin *plugin, const char *name, uint32_t version) {
    static const ty_counters_extension counters = {sizeof counters, 0, read_counters};
    static const ty_interop_extension interop = {
        sizeof interop, .identify = identify, .borrow = borrow_elsewhere,
        .let_go = ty_host_memory_release, .address = address_of};
    static const ty_vendor_op op = {sizeof op, .name = "faulty.Shapeless", .output_count = 1};
    static const ty_vendor_ops_extension ops = {sizeof ops, 1, sizeof op, 0, &op};
    static const ty_counters_extension unsized = {.read = read_counters};
    const ty_offered_extension offered[] = {
        {TY_EXTENSION_COUNTERS, has("idle_counters")       ? &counters
                                : has("unsized_extension") ? &unsized
                                                           : NULL},
        {TY_EXTENSION_INTEROP, has("borrows_a_copy") ? &interop : NULL},
        {TY_EXTENSION_VENDOR_OPS, has("op_without_rules") ? &ops : NULL}};
    return ty_find_extension(offered, TY_COUNT(offered), name, version);
}

const ty_plugin_api *ty_plugin_entry(uint32_t lowest_version, uint32_t highest_version) {
    static ty_device_api device_api = {
        .struct_size = sizeof device_api,
        .close = close_device,
        .allocate = allocate,
        .release = ty_host_memory_release,
        .prepare = prepare,
        .executable_release = executable_release,
        .stream_create = stream_create,
        .stream_release = stream_release,
        .submit = submit,
        .copy = copy,
        .stream_sync = stream_sync,
    };
    static ty_option option = {sizeof option,         TY_OPTION_INTEGER, "lanes",
                               .help = "its streams", .per_device = 1,   .minimum = 1,
                               .maximum = 4};
    static ty_plugin_api api = {
        .struct_size = sizeof api,
        .version = "1",
        .options = &option,
        .option_count = 1,
        .option_stride = sizeof option,
        .create = create,
        .destroy = destroy,
        .describe = describe,
        .supports = supports,
        .open = open_device,
        .device_api = &device_api,
        .extension = extension,
    };
    device_api.struct_size = has("unsized_table") ? 0 : sizeof device_api;
    api.name = has("spaced_name") ? "Faulty NPU" : has("reserved_name") ? "auto" : "faulty";
    api.option_stride = has("no_option_stride") ? 0 : sizeof option;
    option.struct_size = has("unsized_option") ? 0 : sizeof option;
    option.key = getenv("FAULTY_KEY") != NULL ? getenv("FAULTY_KEY") : "lanes";
    api.abi_version = has("newer_abi") ? 2 : 1;
    option.default_value = has("bad_default") ? "many" : "2";
    device_api.stream_wait = has("missing_function") ? NULL : stream_wait;
    return &api;
}
