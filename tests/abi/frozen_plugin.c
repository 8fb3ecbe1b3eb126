/* A plugin as a vendor of release 1.0 wrote it: on the frozen headers of that release, with no kit.
   It multiplies f32 matrices. With SHORTER its table ends before the optional functions, and with
   LONGER its tables and options carry the fields of a later release. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tensoryard/plugin.h>

#ifdef LONGER
#define LATER_FIELDS char later[40];
#define LATER_VALUES , "a later release's fields, not zeros"
#else
#define LATER_FIELDS
#define LATER_VALUES
#endif

struct ty_stream {
    uint64_t ticket;
};

typedef struct product {
    ty_operand operands[3];
    uint32_t slots[3];
    uint64_t offsets[3];
} product;

struct ty_executable {
    uint32_t count;
    product products[];
};

static const void *item(const void *array, uint32_t stride, uint32_t index) {
    return (const char *)array + (size_t)stride * index;
}

static ty_status made(const void *memory, ty_error *error) {
    if (memory == NULL) {
        *error = (ty_error){TY_OUT_OF_MEMORY, "out of memory"};
    }
    return memory != NULL ? TY_OK : TY_OUT_OF_MEMORY;
}

static ty_status create(const ty_host *host, ty_plugin **out_plugin, uint32_t *out_device_count,
                        ty_error *error) {
    (void)error;
    *out_plugin = (ty_plugin *)host;
    *out_device_count = 1;
    return TY_OK;
}

static void destroy(ty_plugin *plugin) {
    (void)plugin;
}

static ty_status describe(ty_plugin *plugin, uint32_t device, ty_device_description *description,
                          ty_error *error) {
    (void)device, (void)error;
    const ty_host *host = (const ty_host *)plugin;
    ty_option_value product_name = {.struct_size = sizeof product_name};
    host->option(host->context, NULL, "product", &product_name);
    (void)snprintf(description->product, sizeof description->product, "%s", product_name.text);
    description->id[0] = '0';
    description->kind = TY_KIND_ACCELERATOR;
    description->flags = TY_DEVICE_HOST_MEMORY;
    description->alignment = sizeof(float);
    return TY_OK;
}

static ty_status supports(ty_plugin *plugin, uint32_t device, const ty_node *node,
                          ty_support *support, ty_error *error) {
    (void)plugin, (void)device, (void)error;
    support->supported = node->op == TY_OP_MATMUL && node->program_length == 0;
    for (uint32_t i = 0; i < 3 && support->supported; i++) {
        const ty_operand *operand = item(node->operands, node->operand_stride, i);
        support->supported = operand->dtype == TY_F32 && operand->rank == 2 &&
                             operand->extent_scalar[0] == 0 && operand->extent_scalar[1] == 0;
    }
    (void)snprintf(support->reason, sizeof support->reason, "it only multiplies f32 matrices");
    return TY_OK;
}

static ty_status open_device(ty_plugin *plugin, uint32_t device, ty_device **out_device,
                             ty_error *error) {
    (void)device, (void)error;
    *out_device = (ty_device *)plugin;
    return TY_OK;
}

static void close_device(ty_device *device) {
    (void)device;
}

static ty_status allocate(ty_device *device, uint64_t bytes, ty_buffer **out_buffer,
                          ty_error *error) {
    (void)device;
    return made(*out_buffer = malloc(bytes + 1), error);
}

static void release(ty_device *device, ty_buffer *buffer) {
    (void)device;
    free(buffer);
}

static ty_status prepare(ty_device *device, const ty_partition *partition,
                         ty_executable **out_executable, ty_error *error) {
    (void)device;
    ty_executable *executable =
        calloc(1, sizeof *executable + partition->node_count * sizeof(product));
    for (uint32_t i = 0; executable != NULL && i < partition->node_count; i++) {
        const ty_partition_node *entry = item(partition->nodes, partition->node_stride, i);
        product *kept = &executable->products[executable->count++];
        for (uint32_t k = 0; k < 3; k++) {
            kept->operands[k] =
                *(const ty_operand *)item(entry->node->operands, entry->node->operand_stride, k);
            const ty_partition_tensor *tensor =
                item(partition->tensors, partition->tensor_stride, kept->operands[k].tensor);
            kept->slots[k] = tensor->slot;
            kept->offsets[k] = tensor->offset;
        }
    }
    return made(*out_executable = executable, error);
}

static void executable_release(ty_device *device, ty_executable *executable) {
    (void)device;
    free(executable);
}

static ty_status stream_create(ty_device *device, ty_stream **out_stream, ty_error *error) {
    (void)device;
    return made(*out_stream = calloc(1, sizeof **out_stream), error);
}

static void stream_release(ty_device *device, ty_stream *stream) {
    (void)device;
    free(stream);
}

static float *cell(const product *work, const ty_submission *submission, uint32_t operand,
                   int64_t row, int64_t column) {
    const ty_address *slot = &submission->slots[work->slots[operand]];
    const ty_operand *window = &work->operands[operand];
    float *start = (float *)((char *)slot->buffer + slot->offset + work->offsets[operand]);
    return start + window->offset + row * window->strides[0] + column * window->strides[1];
}

static ty_status submit(ty_stream *stream, ty_executable *executable,
                        const ty_submission *submission, uint64_t *out_ticket, ty_error *error) {
    (void)error;
    for (const product *work = executable->products;
         work < executable->products + executable->count; work++) {
        int64_t columns = work->operands[2].shape[1];
        for (int64_t i = 0; i < work->operands[2].shape[0] * columns; i++) {
            float sum = 0;
            for (int64_t k = 0; k < work->operands[0].shape[1]; k++) {
                sum += *cell(work, submission, 0, i / columns, k) *
                       *cell(work, submission, 1, k, i % columns);
            }
            *cell(work, submission, 2, i / columns, i % columns) = sum;
        }
    }
    *out_ticket = ++stream->ticket;
    return TY_OK;
}

static ty_status copy(ty_stream *stream, const ty_copy *request, uint64_t *out_ticket,
                      ty_error *error) {
    (void)error;
    char *memory = (char *)request->device.buffer + request->device.offset;
    int inward = request->direction == TY_COPY_TO_DEVICE;
    memmove(inward ? memory : request->host, inward ? request->host : memory, request->bytes);
    *out_ticket = ++stream->ticket;
    return TY_OK;
}

static ty_status stream_wait(ty_stream *stream, ty_stream *other, uint64_t ticket,
                             ty_error *error) {
    (void)stream, (void)other, (void)ticket, (void)error;
    return TY_OK;
}

static ty_status stream_sync(ty_stream *stream, uint64_t ticket, uint64_t timeout,
                             ty_error *error) {
    (void)stream, (void)ticket, (void)timeout, (void)error;
    return TY_OK;
}

static const struct {
    ty_device_api api;
    LATER_FIELDS
} device_table = {{.struct_size = sizeof device_table,
                   .close = close_device,
                   .allocate = allocate,
                   .release = release,
                   .prepare = prepare,
                   .executable_release = executable_release,
                   .stream_create = stream_create,
                   .stream_release = stream_release,
                   .submit = submit,
                   .copy = copy,
                   .stream_wait = stream_wait,
                   .stream_sync = stream_sync} LATER_VALUES};

static const struct {
    ty_option option;
    LATER_FIELDS
} options[] = {{{sizeof options[0], TY_OPTION_BOOL, .key = "unused",
                 .help = "only takes a place"} LATER_VALUES},
               {{sizeof options[0], TY_OPTION_TEXT, .key = "product", .default_value = "Frozen",
                 .help = "its name"} LATER_VALUES}};

#ifdef SHORTER
/* It lies beyond the table's stated size. */
static const void *never_called(ty_plugin *plugin, const char *name, uint32_t version) {
    (void)plugin, (void)name, (void)version;
    abort();
}
#endif

const ty_plugin_api *ty_plugin_entry(uint32_t lowest_version, uint32_t highest_version) {
    (void)lowest_version, (void)highest_version;
    static const struct {
        ty_plugin_api api;
        LATER_FIELDS
    } table = {{
#ifdef SHORTER
        .struct_size = offsetof(ty_plugin_api, extension),
        .extension = never_called,
#else
        .struct_size = sizeof table,
#endif
        .abi_version = TY_ABI_VERSION,
        .name = "frozen",
        .version = "1.0",
        .options = &options[0].option,
        .option_count = 2,
        .option_stride = sizeof options[0],
        .create = create,
        .destroy = destroy,
        .describe = describe,
        .supports = supports,
        .open = open_device,
        .device_api = &device_table.api} LATER_VALUES};
    return &table.api;
}
