/* Preparing partitions and submitting them. A plugin trusts its host, so every address and scalar
   is checked against what the partition will touch. */
#include "server/server.h"

#include <inttypes.h>
#include <stdlib.h>

/* A write into state, at a position that a scalar gives. */
typedef struct update {
    uint32_t position_scalar; /* each is 1 + the scalar's number, or 0 */
    uint32_t extent_scalar;
    int64_t extent;
    int64_t room;
} update;

struct served_executable {
    served_object object;
    ty_executable *handle;
    uint32_t slot_count;
    uint32_t fixed_slot_count;
    uint32_t scalar_count;
    uint32_t update_count;
    uint64_t private_bytes;
    uint64_t *reaches; /* by slot: the bytes that its tensors cover */
    int64_t *bounds;   /* by scalar: the most that it may be as an extent; -1 if it is none */
    update *updates;
    /* Of the submission in hand. */
    ty_address *slots;
    int64_t *scalars;
};

static void free_executable(served_executable *executable) {
    if (executable != NULL) {
        free(executable->reaches);
        free(executable->bounds);
        free(executable->updates);
        free(executable->slots);
        free(executable->scalars);
        free(executable);
    }
}

static void study_node(served_executable *executable, const ty_node *node) {
    for (uint32_t i = 0; i < node->input_count + node->output_count; i++) {
        const ty_operand *operand = ty_node_operand(node, i);
        for (uint32_t axis = 0; axis < operand->rank; axis++) {
            if (operand->extent_scalar[axis] == 0) {
                continue;
            }
            int64_t *bound = &executable->bounds[operand->extent_scalar[axis] - 1];
            *bound = *bound < 0 || operand->shape[axis] < *bound ? operand->shape[axis] : *bound;
        }
    }
    if (node->op == TY_OP_UPDATE) {
        uint32_t axis = node->attributes.update.axis;
        const ty_operand *input = ty_node_input(node, 0);
        executable->updates[executable->update_count++] =
            (update){node->attributes.update.scalar, input->extent_scalar[axis], input->shape[axis],
                     ty_node_output(node, 0)->shape[axis]};
    }
}

/* NULL when out of memory. */
static served_executable *study(const ty_partition *partition) {
    served_executable *executable = malloc(sizeof *executable);
    if (executable == NULL) {
        return NULL;
    }
    *executable = (served_executable){
        .slot_count = partition->slot_count,
        .fixed_slot_count = partition->fixed_slot_count,
        .scalar_count = partition->scalar_count,
        .private_bytes = partition->private_bytes,
        .reaches = calloc(partition->slot_count + 1, sizeof(uint64_t)),
        .bounds = calloc(partition->scalar_count + 1, sizeof(int64_t)),
        .updates = calloc(partition->node_count + 1, sizeof(update)),
        .slots = calloc(partition->slot_count + 1, sizeof(ty_address)),
        .scalars = calloc(partition->scalar_count + 1, sizeof(int64_t)),
    };
    if (executable->reaches == NULL || executable->bounds == NULL || executable->updates == NULL ||
        executable->slots == NULL || executable->scalars == NULL) {
        free_executable(executable);
        return NULL;
    }
    for (uint32_t i = 0; i < partition->tensor_count; i++) {
        const ty_partition_tensor *tensor = &partition->tensors[i];
        if (tensor->offset + tensor->bytes > executable->reaches[tensor->slot]) {
            executable->reaches[tensor->slot] = tensor->offset + tensor->bytes;
        }
    }
    for (uint32_t i = 0; i < partition->scalar_count; i++) {
        executable->bounds[i] = -1;
    }
    for (uint32_t i = 0; i < partition->node_count; i++) {
        study_node(executable, partition->nodes[i].node);
    }
    return executable;
}

static void read_slots(const served_device *device, served_executable *executable, uint32_t first,
                       uint32_t end, wire_reader *reader, ty_error *outcome) {
    for (uint32_t i = first; i < end && !reader->failed; i++) {
        wire_address address;
        wire_get(reader, &address, sizeof address);
        executable->slots[i] = object_locate(device, address, executable->reaches[i], outcome);
    }
}

static void prepare(served_device *device, net_message *message, uint64_t number,
                    ty_partition *partition, ty_error *outcome) {
    served_executable *executable = study(partition);
    partition->out_rejected = calloc(partition->node_count + 1, 1);
    if (executable == NULL || partition->out_rejected == NULL) {
        net_check_memory(device_net(device), NULL);
        free_executable(executable);
        return;
    }
    read_slots(device, executable, 0, partition->fixed_slot_count, &message->reader, outcome);
    partition->fixed_slots = executable->slots;
    if (net_check_message(device_net(device), message) && is_well(outcome) &&
        device_has_room(device, partition->private_bytes, outcome) &&
        ON_DEVICE(device, outcome,
                  device->calls.prepare(device->handle, partition, &executable->handle, outcome))) {
        device->allocated += executable->private_bytes;
        object_add(device, number, &executable->object, OBJECT_EXECUTABLE);
    } else {
        free_executable(executable);
    }
}

/* The constants that a compiling device keeps in its executable. */
typedef struct constants {
    uint32_t count;
    wire_reader sizes;
    void **data;
} constants;

static void receive_constants(served_device *device, wire_reader *reader, constants *received,
                              ty_error *outcome) {
    route way = {0, wire_get_u64(reader)};
    size_t count = wire_get_count(reader, sizeof(uint64_t));
    wire_reader sizes = {.data = wire_view(reader, count * sizeof(uint64_t)),
                         .left = count * sizeof(uint64_t)};
    *received = (constants){.sizes = sizes, .data = calloc(count + 1, sizeof(void *))};
    if (received->data == NULL) {
        net_check_memory(device_net(device), NULL);
        return;
    }
    for (; received->count < count; received->count++) {
        uint64_t bytes = wire_get_u64(&sizes);
        received->data[received->count] = work_allocate(device, bytes, outcome);
        transfer_all(device_net(device), way, false, received->data[received->count], bytes,
                     outcome);
        way.first += segment_count(bytes);
    }
}

static ty_status attach_constants(constants *received, codec_partition *read, ty_error *error) {
    uint32_t next = 0;
    for (uint32_t i = 0; i < read->partition.tensor_count; i++) {
        ty_partition_tensor *tensor = &read->tensors[i];
        if (!codec_is_private_constant(tensor)) {
            continue;
        }
        if (next == received->count || wire_get_u64(&received->sizes) != tensor->bytes) {
            return ty_fail(error, TY_INVALID_ARGUMENT, "constant %u came without its data", i);
        }
        tensor->data = received->data[next++];
    }
    return TY_OK;
}

void executable_prepare(served_device *device, net_message *message, wire_writer *results) {
    wire_reader *reader = &message->reader;
    uint64_t number = wire_get_u64(reader);
    const served_executable *retired =
        object_find(device->owner, device, OBJECT_EXECUTABLE, wire_get_u64(reader));
    ty_error outcome = {0};
    constants received;
    receive_constants(device, reader, &received, &outcome);
    codec_partition read = {0};
    if (is_well(&outcome)) {
        ty_status status = codec_get_partition(reader, &read, &outcome);
        status = status == TY_OK ? attach_constants(&received, &read, &outcome) : status;
        /* TY_UNSUPPORTED is for a plugin that names the nodes that it rejects. */
        device_note(device, status == TY_UNSUPPORTED ? TY_INVALID_ARGUMENT : status, &outcome);
    }
    if (is_well(&outcome)) {
        read.partition.retired = retired != NULL ? retired->handle : NULL;
        prepare(device, message, number, &read.partition, &outcome);
    } else {
        (void)wire_view(reader, reader->left);
    }
    wire_put_outcome(results, &outcome);
    if (outcome.status == TY_UNSUPPORTED) {
        wire_put(results, read.partition.out_rejected, read.partition.node_count);
    }
    free(read.partition.out_rejected);
    codec_partition_release(&read);
    for (uint32_t i = 0; i < received.count; i++) {
        free(received.data[i]);
    }
    free(received.data);
}

void executable_release(served_executable *executable) {
    served_device *device = executable->object.device;
    device_enter(device);
    device->calls.executable_release(device->handle, executable->handle);
    (void)device_leave(device, TY_OK, NULL);
    device->allocated -= executable->private_bytes;
    free_executable(executable);
}

static ty_status check_scalars(const served_executable *executable, ty_error *error) {
    const int64_t *scalars = executable->scalars;
    for (uint32_t i = 0; i < executable->scalar_count; i++) {
        int64_t bound = executable->bounds[i];
        if (bound >= 0 && (scalars[i] < 0 || scalars[i] > bound)) {
            return ty_fail(error, TY_INVALID_ARGUMENT,
                           "scalar %u is %" PRId64 ", and an extent of at most %" PRId64, i,
                           scalars[i], bound);
        }
    }
    for (uint32_t i = 0; i < executable->update_count; i++) {
        const update *write = &executable->updates[i];
        int64_t position = write->position_scalar != 0 ? scalars[write->position_scalar - 1] : 0;
        int64_t extent =
            write->extent_scalar != 0 ? scalars[write->extent_scalar - 1] : write->extent;
        if (extent != 0 && (position < 0 || position > write->room - extent)) {
            return ty_fail(error, TY_INVALID_ARGUMENT,
                           "%" PRId64 " positions from %" PRId64 " do not fit state of %" PRId64,
                           extent, position, write->room);
        }
    }
    return TY_OK;
}

void executable_submit(served_stream *stream, net_message *message, ty_error *outcome) {
    lane *own = &stream->lane;
    served_device *device = own->device;
    wire_reader *reader = &message->reader;
    /* Dropped work may have outlived its executable. */
    if (!is_well(outcome)) {
        return;
    }
    served_executable *executable =
        object_find(device->owner, device, OBJECT_EXECUTABLE, wire_get_u64(reader));
    uint32_t scalar_count = wire_get_u32(reader);
    reader->failed |= executable == NULL || scalar_count != executable->scalar_count;
    if (executable != NULL && !reader->failed) {
        wire_get(reader, executable->scalars, scalar_count * sizeof(int64_t));
        read_slots(device, executable, executable->fixed_slot_count, executable->slot_count, reader,
                   outcome);
    }
    if (!net_check_message(device_net(device), message) || executable == NULL ||
        !is_well(outcome) || !device_note(device, check_scalars(executable, outcome), outcome)) {
        return;
    }
    ty_submission submission = {.struct_size = sizeof submission,
                                .scalar_count = scalar_count,
                                .slots = executable->slots,
                                .scalars = executable->scalars};
    uint64_t ticket = 0;
    if (ON_DEVICE(
            device, outcome,
            device->calls.submit(own->stream, executable->handle, &submission, &ticket, outcome))) {
        own->last = ticket;
    }
}
