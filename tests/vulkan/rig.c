#include "rig.h"

#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tensoryard/values.h>

static void print_log(void *context, ty_log_level level, const char *message) {
    (void)context;
    if (level <= TY_LOG_WARNING) {
        fprintf(stderr, "vulkan: %s\n", message);
    }
}

static void read_option(void *context, const char *device_id, const char *key,
                        ty_option_value *value) {
    test_rig *self = context;
    (void)device_id;
    uint32_t index = 0;
    while (strcmp(self->api->options[index].key, key) != 0) {
        index++;
    }
    const ty_option *option = &self->api->options[index];
    char pattern[64];
    snprintf(pattern, sizeof pattern, "%s=", key);
    const char *found = self->settings ? strstr(self->settings, pattern) : NULL;
    const char *given = found                   ? found + strlen(pattern)
                        : option->default_value ? option->default_value
                                                : "";
    char *text = self->texts[index];
    snprintf(text, sizeof self->texts[0], "%.*s", (int)strcspn(given, " "), given);
    value->text = text;
    value->is_set = *text != '\0';
    value->integer = strcmp(text, "true") == 0;
    const char *choice = option->choices ? strstr(option->choices, text) : NULL;
    for (const char *letter = option->choices; choice && letter < choice; letter++) {
        value->integer += *letter == '|';
    }
}

ty_status rig_create(test_rig *rig) {
    const char *folder = getenv("TENSORYARD_PLUGINS");
    char path[4096];
    snprintf(path, sizeof path, "%s/libtensoryard-vulkan.so", folder ? folder : ".");
    void *library = dlopen(path, RTLD_NOW);
    if (!library) {
        return ty_fail(&rig->error, TY_NOT_FOUND, "%s", dlerror());
    }
    ty_plugin_entry_function entry = NULL;
    void *symbol = dlsym(library, "ty_plugin_entry");
    memcpy(&entry, &symbol, sizeof symbol);
    rig->api = entry(TY_ABI_VERSION, TY_ABI_VERSION);
    rig->calls = rig->api->device_api;
    rig->host = (ty_host){.struct_size = sizeof rig->host,
                          .thread_count = 2,
                          .context = rig,
                          .log = print_log,
                          .option = read_option,
                          .cache_folder = rig->host.cache_folder};
    uint32_t count = 0;
    return rig->api->create(&rig->host, &rig->plugin, &count, &rig->error);
}

ty_status rig_open(test_rig *rig) {
    if (!rig->plugin) {
        TY_TRY(rig_create(rig));
    }
    TY_TRY(rig->api->open(rig->plugin, 0, &rig->device, &rig->error));
    return rig->calls->stream_create(rig->device, &rig->stream, &rig->error);
}

void rig_close(test_rig *rig) {
    if (rig->stream) {
        rig->calls->stream_release(rig->device, rig->stream);
    }
    if (rig->device) {
        rig->calls->close(rig->device);
    }
    if (rig->plugin) {
        rig->api->destroy(rig->plugin);
    }
    rig->stream = NULL;
    rig->device = NULL;
    rig->plugin = NULL;
}

uint64_t rig_counter(test_rig *rig, const char *name) {
    const ty_counters_extension *extension =
        rig->api->extension(rig->plugin, TY_EXTENSION_COUNTERS, 1);
    ty_counter counters[32];
    uint32_t count = extension->read(rig->device, counters, TY_COUNT(counters));
    for (uint32_t i = 0; i < count; i++) {
        if (strcmp(counters[i].name, name) == 0) {
            return counters[i].value;
        }
    }
    return UINT64_MAX;
}

ty_status rig_copy(test_rig *rig, uint32_t direction, void *host, ty_address address,
                   uint64_t bytes) {
    ty_copy copy = {.struct_size = sizeof copy,
                    .direction = direction,
                    .host = host,
                    .device = address,
                    .bytes = bytes};
    uint64_t ticket = 0;
    TY_TRY(rig->calls->copy(rig->stream, &copy, &ticket, &rig->error));
    return rig->calls->stream_sync(rig->stream, ticket, TY_FOREVER, &rig->error);
}

static int64_t element_count(const ty_operand *operand) {
    int64_t begin = 0;
    int64_t end = 0;
    ty_operand_range(operand, &begin, &end);
    return end;
}

static void repeat(char *data, uint64_t period, uint64_t bytes) {
    for (uint64_t done = period; done < bytes; done += period) {
        memcpy(data + done, data, bytes - done < period ? bytes - done : period);
    }
}

/* Random bytes, but for the halves, which keep the weights below 1 or so. */
static void fill_blocks(char *data, ty_dtype dtype, uint64_t bytes, uint32_t seed) {
    uint64_t size = ty_dtype_lookup(dtype)->block_bytes;
    uint64_t period = 1021 * size;
    uint64_t state = seed + 1;
    for (uint64_t i = 0; i < period && i < bytes; i += 2) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        uint16_t bits = (uint16_t)(state >> 40);
        bool has_minimum = dtype == TY_Q5_1 || dtype == TY_Q4_K || dtype == TY_Q5_K;
        if (dtype == TY_Q6_K ? i % size == 208 : i % size <= (has_minimum ? 2 : 0)) {
            bits = ty_f32_to_f16(((float)bits / 32768 - 1) / (size > 64 ? 1024 : 32));
        }
        memcpy(data + i, &bits, sizeof bits);
    }
    repeat(data, period, bytes);
}

/* Floats in [-1, 1), which repeat after a prime count. A complex number is two of them. */
static void fill(char *data, ty_dtype dtype, uint64_t bytes, uint32_t seed) {
    enum { PERIOD = 32749 };
    ty_dtype real_type = dtype == TY_C64 ? TY_F32 : dtype;
    uint64_t size = ty_dtype_bytes(real_type, 1);
    uint64_t state = seed + 1;
    for (uint64_t i = 0; i < PERIOD && i * size < bytes; i++) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        ty_value value = {.real = (double)(state >> 40) / (1 << 23) - 1};
        ty_values_store(real_type, data + i * size, 1, TY_F64, &value, 1);
    }
    repeat(data, PERIOD * size, bytes);
}

static uint64_t copy_pitch(uint64_t bytes) {
    return (bytes + 255) / 256 * 256;
}

static ty_status add_tensor(test_rig *rig, node_trial *trial, uint64_t bytes, void *contents) {
    uint32_t index = trial->tensor_count++;
    trial->tensors[index] = (ty_partition_tensor){
        .struct_size = sizeof(ty_partition_tensor), .slot = index, .bytes = bytes};
    uint64_t copies = index == 1 && trial->copies ? trial->copies : 1;
    uint64_t pitch = copy_pitch(bytes);
    ty_address *slot = &trial->slots[index];
    TY_TRY(rig->calls->allocate(rig->device, (copies - 1) * pitch + bytes, &slot->buffer,
                                &rig->error));
    for (uint64_t i = 0; i < copies && contents; i++) {
        TY_TRY(rig_copy(rig, TY_COPY_TO_DEVICE, contents, (ty_address){slot->buffer, i * pitch},
                        bytes));
    }
    return TY_OK;
}

static ty_status add_operand(test_rig *rig, node_trial *trial, ty_operand *operand,
                             const ty_packing *packing) {
    uint32_t index = trial->tensor_count;
    uint64_t bytes = ty_dtype_bytes(operand->dtype, element_count(operand));
    operand->tensor = index;
    trial->data[index] = malloc(bytes + 1);
    void *packed = aligned_alloc(64, (packing->bytes + 64) / 64 * 64);
    ty_status status = trial->data[index] && packed
                           ? TY_OK
                           : ty_fail(&rig->error, TY_OUT_OF_MEMORY, "out of memory");
    if (status == TY_OK) {
        (ty_dtype_is_quantised(operand->dtype) ? fill_blocks : fill)(trial->data[index],
                                                                     operand->dtype, bytes, index);
    }
    if (status == TY_OK && packing->layout) {
        const ty_packing_extension *extension =
            rig->api->extension(rig->plugin, TY_EXTENSION_PACKING, 1);
        status =
            extension->pack(rig->device, packing, operand, trial->data[index], packed, &rig->error);
        operand->packing = packing->layout;
    }
    if (status == TY_OK) {
        status = packing->layout ? add_tensor(rig, trial, packing->bytes, packed)
                                 : add_tensor(rig, trial, bytes, trial->data[index]);
    }
    free(packed);
    return status;
}

ty_partition trial_partition(const node_trial *trial, const ty_partition_node *nodes,
                             uint32_t count) {
    return (ty_partition){.struct_size = sizeof(ty_partition),
                          .node_count = count,
                          .node_stride = sizeof *nodes,
                          .nodes = nodes,
                          .tensor_count = trial->tensor_count,
                          .tensor_stride = sizeof trial->tensors[0],
                          .tensors = trial->tensors,
                          .slot_count = trial->tensor_count,
                          .scalar_count = 1,
                          .name = "trial"};
}

ty_status trial_prepare(test_rig *rig, node_trial *trial, uint32_t repeats) {
    ty_draft_copy(&trial->placed, &trial->draft.node);
    ty_node *node = &trial->placed.node;
    TY_TRY(ty_op_validate(node, &rig->error));
    ty_support support = {.struct_size = sizeof support};
    TY_TRY(rig->api->supports(rig->plugin, 0, node, &support, &rig->error));
    if (!support.supported) {
        return ty_fail(&rig->error, TY_UNSUPPORTED, "declined: %s", support.reason);
    }
    for (uint32_t i = 0; i < node->input_count + node->output_count; i++) {
        TY_TRY(add_operand(rig, trial, &trial->placed.operands[i],
                           i < node->input_count ? &support.packing[i] : &(ty_packing){0}));
    }
    if (support.scratch_bytes) {
        TY_TRY(add_tensor(rig, trial, support.scratch_bytes, NULL));
    }
    return trial_prepare_again(rig, trial, repeats);
}

ty_status trial_prepare_again(test_rig *rig, node_trial *trial, uint32_t repeats) {
    enum { MAX_REPEATS = 64 };
    const ty_node *node = &trial->placed.node;
    bool has_scratch = trial->tensor_count > node->input_count + node->output_count;
    if (trial->executable) {
        rig->calls->executable_release(rig->device, trial->executable);
        trial->executable = NULL;
    }
    ty_partition_node nodes[MAX_REPEATS];
    static ty_draft drafts[MAX_REPEATS];
    ty_partition_tensor tensors[TRIAL_TENSORS + MAX_REPEATS];
    memcpy(tensors, trial->tensors, sizeof trial->tensors);
    for (uint32_t i = 0; i < MAX_REPEATS; i++) {
        ty_draft_copy(&drafts[i], node);
        ty_partition_tensor *copy = &tensors[trial->tensor_count + i];
        *copy = tensors[1];
        copy->offset = trial->copies ? i % trial->copies * copy_pitch(copy->bytes) : 0;
        drafts[i].operands[1].tensor = trial->tensor_count + i;
        nodes[i] = (ty_partition_node){.struct_size = sizeof nodes[0],
                                       .node = &drafts[i].node,
                                       .scratch_tensor = has_scratch ? trial->tensor_count : 0};
    }
    ty_partition partition =
        trial_partition(trial, nodes, repeats < MAX_REPEATS ? repeats : MAX_REPEATS);
    partition.tensors = tensors;
    partition.tensor_count += MAX_REPEATS;
    return rig->calls->prepare(rig->device, &partition, &trial->executable, &rig->error);
}

ty_status trial_submit(test_rig *rig, node_trial *trial, uint64_t *out_ticket) {
    ty_submission submission = {.struct_size = sizeof submission,
                                .slots = trial->slots,
                                .scalar_count = 1,
                                .scalars = &trial->scalar};
    return rig->calls->submit(rig->stream, trial->executable, &submission, out_ticket, &rig->error);
}

ty_status trial_run(test_rig *rig, node_trial *trial) {
    uint64_t ticket = 0;
    TY_TRY(trial_submit(rig, trial, &ticket));
    return rig->calls->stream_sync(rig->stream, ticket, TY_FOREVER, &rig->error);
}

static void keep_corner(ty_draft *draft, int64_t corner) {
    ty_split_axis axes[TY_MAX_SPLIT_AXES];
    for (uint32_t i = 0; i < ty_op_split_axes(&draft->node, axes); i++) {
        if (!axes[i].partial && axes[i].granule == 1 && axes[i].extent > corner) {
            ty_op_narrow(draft, &axes[i], axes[i].extent - corner, axes[i].extent);
        }
    }
}

static double difference(const ty_operand *window, const char *actual, const char *expected) {
    ty_dtype dtype = window->dtype == TY_C64 ? TY_F32 : window->dtype;
    int64_t parts = window->dtype == TY_C64 ? 2 : 1;
    int64_t count = ty_operand_elements(window) * parts;
    double largest = 0;
    double squares = 0;
    for (int64_t i = 0; i < count; i++) {
        int64_t offset = window->offset;
        int64_t rest = i / parts;
        for (uint32_t axis = window->rank; axis-- > 0;) {
            offset += rest % window->shape[axis] * window->strides[axis];
            rest /= window->shape[axis];
        }
        ty_value values[2];
        ty_values_load(&values[0], dtype,
                       actual + ty_dtype_bytes(dtype, offset * parts + i % parts), 1, 1);
        ty_values_load(&values[1], dtype,
                       expected + ty_dtype_bytes(dtype, offset * parts + i % parts), 1, 1);
        for (int side = 0; side < 2 && ty_dtype_is_integer(dtype); side++) {
            values[side].real = (double)values[side].integer;
        }
        double gap = fabs(values[0].real - values[1].real);
        largest = isnan(gap) ? INFINITY : fmax(largest, gap);
        squares += values[1].real * values[1].real;
    }
    return largest / fmax(sqrt(squares / (double)count), 1e-30);
}

ty_status trial_measure_error(test_rig *rig, node_trial *trial, int64_t corner, double *out_error) {
    uint32_t index = trial->draft.node.input_count;
    int64_t elements = element_count(&trial->draft.operands[index]);
    ty_draft part;
    ty_draft_copy(&part, &trial->draft.node);
    ty_operand window = ty_operand_dense(part.operands[index].dtype, 1, &elements);
    if (corner) {
        keep_corner(&part, corner);
        window = part.operands[index];
    }
    TY_TRY(ty_op_reference(&part.node, trial->data, &trial->scalar, &rig->error));
    char *actual = malloc(trial->tensors[index].bytes);
    if (!actual) {
        return ty_fail(&rig->error, TY_OUT_OF_MEMORY, "out of memory");
    }
    ty_status status =
        rig_copy(rig, TY_COPY_TO_HOST, actual, trial->slots[index], trial->tensors[index].bytes);
    if (status == TY_OK) {
        *out_error = difference(&window, actual, trial->data[index]);
    }
    free(actual);
    return status;
}

void trial_release(test_rig *rig, node_trial *trial) {
    if (trial->executable) {
        rig->calls->executable_release(rig->device, trial->executable);
    }
    for (uint32_t i = 0; i < TRIAL_TENSORS; i++) {
        if (trial->slots[i].buffer) {
            rig->calls->release(rig->device, trial->slots[i].buffer);
        }
        free(trial->data[i]);
    }
    memset(trial, 0, sizeof *trial);
}
