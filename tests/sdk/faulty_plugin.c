/* A plugin that runs copies, elementwise nodes and f32 matmuls with the reference, and has the one
   fault that the environment's FAULT names. An upload waits for its stream's next call, which is
   enough asynchrony to get the order wrong. */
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
    uint64_t ticket;
};

struct ty_executable {
    ty_partition *partition;
    bool submitted;
    ty_address first_slots[64];
    int64_t first_scalars[4];
};

static bool has(const char *fault) {
    const char *chosen = getenv("FAULT");
    return chosen != NULL && strcmp(chosen, fault) == 0;
}

static ty_status create(const ty_host *host, ty_plugin **out_plugin, uint32_t *out_device_count,
                        ty_error *error) {
    if (has("no_driver")) {
        return ty_fail(error, TY_NOT_FOUND, "there is no driver");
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
    description->flags = TY_DEVICE_SCALARS;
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
    if (!known || (node->op != TY_OP_COPY && node->op != TY_OP_ELEMENTWISE && !product)) {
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
    return ty_host_memory_allocate(device, bytes, out_buffer, error);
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

static void flush(ty_stream *stream) {
    if (stream->pending.bytes > 0) {
        memcpy(ty_address_pointer(stream->pending.device), stream->pending.host,
               stream->pending.bytes);
    }
    stream->pending.bytes = 0;
}

static ty_status copy(ty_stream *stream, const ty_copy *request, uint64_t *out_ticket,
                      ty_error *error) {
    if (request->direction == TY_COPY_TO_DEVICE || !has("reorders")) {
        flush(stream);
    }
    if (request->direction == TY_COPY_TO_DEVICE) {
        stream->pending = *request;
        stream->pending.bytes -= has("copies_words") ? request->bytes % 4 : 0;
    } else {
        memcpy(request->host, ty_address_pointer(request->device), request->bytes);
    }
    *out_ticket = ++stream->ticket - has("counts_from_zero");
    return TY_OK;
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

static ty_status submit(ty_stream *stream, ty_executable *executable,
                        const ty_submission *submission, uint64_t *out_ticket, ty_error *error) {
    const ty_partition *partition = executable->partition;
    flush(stream);
    if (!executable->submitted) {
        executable->submitted = true;
        memcpy(executable->first_slots, submission->slots,
               partition->slot_count * sizeof(ty_address));
        memcpy(executable->first_scalars, submission->scalars,
               submission->scalar_count * sizeof(int64_t));
    }
    ty_submission used = *submission;
    used.slots = has("stale_addresses") ? executable->first_slots : used.slots;
    used.scalars = has("stale_scalars") ? executable->first_scalars : used.scalars;
    for (uint32_t node = 0; node < partition->node_count; node++) {
        ty_host_call call;
        ty_host_call_init(&call, partition, node, &used);
        if (has("ignores_offsets") && call.draft.operands[0].offset == 1) {
            call.draft.operands[0].offset = 0;
        }
        TY_TRY(ty_op_reference(&call.draft.node, call.data, used.scalars, error));
        if (call.draft.node.op == TY_OP_MATMUL) {
            misbehave(&call);
        }
    }
    *out_ticket = ++stream->ticket;
    return TY_OK;
}

static ty_status stream_wait(ty_stream *stream, ty_stream *other, uint64_t ticket,
                             ty_error *error) {
    if (!has("never_waits")) {
        flush(other);
    }
    return TY_OK;
}

static ty_status stream_sync(ty_stream *stream, uint64_t ticket, uint64_t timeout,
                             ty_error *error) {
    flush(stream);
    return TY_OK;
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
    const ty_offered_extension offered[] = {
        {TY_EXTENSION_COUNTERS, has("idle_counters") ? &counters : NULL},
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
        .name = "faulty",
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
    api.abi_version = has("newer_abi") ? 2 : 1;
    option.default_value = has("bad_default") ? "many" : "2";
    device_api.stream_wait = has("missing_function") ? NULL : stream_wait;
    return &api;
}
