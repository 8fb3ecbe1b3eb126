#include "stage.h"

#include <stdlib.h>
#include <string.h>

enum { GUARD_BYTES = 256, EXTRA_BYTES = 24 };

/* The structs of a partition, each followed by room for the fields of a later release. */
typedef struct request {
    uint64_t operands[TY_CASE_NODES]
                     [(TY_MAX_INPUTS + TY_MAX_OUTPUTS) * (sizeof(ty_operand) + EXTRA_BYTES) / 8];
    uint64_t nodes[TY_CASE_NODES][(sizeof(ty_node) + EXTRA_BYTES) / 8];
    uint64_t entries[TY_CASE_NODES * (sizeof(ty_partition_node) + EXTRA_BYTES) / 8];
    uint64_t tensors[STAGE_TENSORS * (sizeof(ty_partition_tensor) + EXTRA_BYTES) / 8];
    ty_instruction programs[TY_CASE_NODES][TY_MAX_INSTRUCTIONS];
    uint8_t rejected[TY_CASE_NODES];
    ty_address fixed_slot;
    size_t extra;
} request;

/* Stores a struct as item `index` of an array, and returns the array's stride. */
static uint32_t put(const request *built, void *array, uint32_t index, const void *item,
                    size_t size) {
    uint32_t stride = (uint32_t)(size + built->extra);
    char *place = (char *)array + (size_t)index * stride;
    memcpy(place, item, size);
    memcpy(place, &stride, sizeof stride);
    return stride;
}

static const ty_node *put_node(request *built, const stage *staged, uint32_t index) {
    ty_node node = staged->tried->nodes[index].node;
    for (uint32_t i = 0; i < node.input_count + node.output_count; i++) {
        ty_operand operand = node.operands[i];
        if (i < node.input_count && staged->packed[index][i] != 0) {
            operand.packing = staged->supports[index].packing[i].layout;
            operand.tensor = staged->packed[index][i];
        }
        node.operand_stride = put(built, built->operands[index], i, &operand, sizeof operand);
    }
    node.operands = (const void *)built->operands[index];
    node.program =
        memcpy(built->programs[index], node.program, node.program_length * sizeof *node.program);
    put(built, built->nodes[index], 0, &node, sizeof node);
    return (const void *)built->nodes[index];
}

static request *new_request(stage *staged, bool longer_structs) {
    request *built = calloc(1, sizeof *built);
    if (built == NULL) {
        finding_unsupported(staged->found, "the host has no memory for this case");
    } else {
        built->extra = longer_structs ? EXTRA_BYTES : 0;
    }
    return built;
}

/* A plugin that kept a pointer to its arguments then reads nonsense. */
static void spoil_request(request *built) {
    explicit_bzero(built, sizeof *built);
    free(built);
}

static bool within_abilities(stage *staged) {
    const ty_device_description *description = &staged->tested->description;
    const ty_case *tried = staged->tried;
    if (tried->scalar_count > 0 && (description->flags & TY_DEVICE_SCALARS) == 0) {
        return finding_unsupported(staged->found, "the device takes no run-time scalars");
    }
    for (uint32_t i = 0; i < tried->tensor_count; i++) {
        if (tried->tensors[i].role == TY_ROLE_STATE &&
            (description->flags & TY_DEVICE_STATE) == 0) {
            return finding_unsupported(staged->found, "the device takes no state");
        }
        if (description->max_binding != 0 &&
            ty_case_tensor_bytes(&tried->tensors[i]) > description->max_binding) {
            return finding_unsupported(staged->found, "an operand is over max_binding");
        }
    }
    return true;
}

static bool ask_about(stage *staged, const ty_node *node, ty_support *support) {
    const subject *tested = staged->tested;
    *support = (ty_support){.struct_size = sizeof *support};
    ty_status status = tested->hosted->api.supports(tested->hosted->plugin, tested->index, node,
                                                    support, &staged->error);
    if (!finding_call(staged->found, REQUIRE_DECLINING, "supports", status, &staged->error)) {
        return false;
    }
    if (support->supported == 0 && support->reason[0] == '\0') {
        return finding_fail(staged->found, REQUIRE_DECLINING, "it is declined with no reason");
    }
    if (support->supported == 0) {
        return finding_unsupported(staged->found, "%.*s", (int)sizeof support->reason,
                                   support->reason);
    }
    for (uint32_t i = 0; i < node->input_count; i++) {
        bool constant = (ty_node_input(node, i)->flags & TY_OPERAND_CONSTANT) != 0;
        if (support->packing[i].layout != 0 && (!constant || tested->packing.pack == NULL)) {
            return finding_fail(
                staged->found, REQUIRE_EXTENSIONS, "it asks to pack input %u, %s", i,
                constant ? "but has no packing extension" : "which is not constant");
        }
    }
    return true;
}

static bool ask(stage *staged, bool longer_structs) {
    request *built = new_request(staged, longer_structs);
    if (built == NULL) {
        return false;
    }
    bool accepted = true;
    for (uint32_t i = 0; accepted && i < staged->tried->node_count; i++) {
        accepted = ask_about(staged, put_node(built, staged, i), &staged->supports[i]);
    }
    spoil_request(built);
    return accepted;
}

/* Takes room after a guard, at an odd multiple of the alignment: no better aligned than promised.
 */
static uint64_t take_room(stage_buffer *buffer, uint64_t bytes, uint64_t alignment) {
    uint64_t offset =
        (((buffer->bytes + GUARD_BYTES + alignment - 1) / alignment) | 1U) * alignment;
    buffer->bytes = offset + bytes;
    return offset;
}

static uint64_t device_alignment(const stage *staged) {
    uint64_t alignment = staged->tested->description.alignment;
    return alignment > 8 ? alignment : 8;
}

static uint32_t add_fixed(stage *staged, uint64_t bytes, uint32_t flags) {
    uint64_t offset = take_room(&staged->buffers[0], bytes, device_alignment(staged));
    staged->tensors[staged->tensor_count] = (stage_tensor){
        .entry = {.flags = flags, .offset = offset, .bytes = bytes},
        .offsets = {offset, offset},
        .unspecified = (flags & TY_TENSOR_INTERNAL) != 0,
    };
    return staged->tensor_count++;
}

static void add_movable(stage *staged, const ty_case_tensor *tensor) {
    stage_tensor *added = &staged->tensors[staged->tensor_count++];
    uint64_t bytes = ty_case_tensor_bytes(tensor);
    uint64_t alignment = device_alignment(staged);
    if ((staged->tested->description.flags & TY_DEVICE_HOST_MEMORY) != 0) {
        ty_dtype dtype = tensor->window.dtype;
        alignment = ty_dtype_is_quantised(dtype) ? 2 : (uint64_t)ty_dtype_bytes(dtype, 1);
    }
    added->entry = (ty_partition_tensor){.slot = staged->slot_count++, .bytes = bytes};
    for (uint32_t run = 0; run < staged->runs; run++) {
        staged->buffers[1 + run].bytes += run * 2 * alignment;
        added->offsets[run] = take_room(&staged->buffers[1 + run], bytes, alignment);
    }
}

static void lay_out(stage *staged) {
    static const uint32_t flags[] = {[TY_ROLE_CONSTANT] = TY_TENSOR_CONSTANT,
                                     [TY_ROLE_INTERNAL] = TY_TENSOR_INTERNAL,
                                     [TY_ROLE_STATE] = TY_TENSOR_STATE};
    const ty_case *tried = staged->tried;
    staged->slot_count = 1;
    for (const ty_case_tensor *tensor = tried->tensors;
         tensor < tried->tensors + tried->tensor_count; tensor++) {
        if (tensor->shares != 0) {
            staged->tensors[staged->tensor_count++] = staged->tensors[tensor->shares - 1];
        } else if (flags[tensor->role] != 0) {
            add_fixed(staged, ty_case_tensor_bytes(tensor), flags[tensor->role]);
        } else {
            add_movable(staged, tensor);
        }
    }
    for (uint32_t node = 0; node < tried->node_count; node++) {
        const ty_support *support = &staged->supports[node];
        for (uint32_t i = 0; i < tried->nodes[node].node.input_count; i++) {
            if (support->packing[i].layout != 0) {
                staged->packed[node][i] =
                    add_fixed(staged, support->packing[i].bytes, TY_TENSOR_CONSTANT);
            }
        }
        if (support->scratch_bytes > 0) {
            staged->scratch[node] =
                1 + add_fixed(staged, support->scratch_bytes, TY_TENSOR_INTERNAL);
        }
    }
}

static bool allocate(stage *staged) {
    const subject *tested = staged->tested;
    uint64_t total = 0;
    for (uint32_t i = 0; i <= staged->runs; i++) {
        stage_buffer *buffer = &staged->buffers[i];
        buffer->bytes += GUARD_BYTES;
        total += buffer->bytes;
        uint64_t largest = tested->description.max_allocation;
        uint64_t memory = tested->description.memory;
        if ((largest != 0 && buffer->bytes > largest) || (memory != 0 && total > memory)) {
            return finding_unsupported(staged->found,
                                       "the case is over the device's memory limits");
        }
        buffer->image = malloc(2 * buffer->bytes);
        if (buffer->image == NULL) {
            return finding_unsupported(staged->found, "the host has no memory for this case");
        }
        buffer->found = buffer->image + buffer->bytes;
        memset(buffer->image, TY_OUTPUT_POISON, buffer->bytes);
        ty_status status =
            tested->api->allocate(tested->device, buffer->bytes, &buffer->buffer, &staged->error);
        if (!finding_call(staged->found, REQUIRE_LIMITS, "allocate", status, &staged->error)) {
            buffer->buffer = NULL;
            return false;
        }
    }
    return true;
}

static bool pack(stage *staged, uint32_t node, uint32_t input) {
    const ty_packing *packing = &staged->supports[node].packing[input];
    const ty_operand *source = &staged->tried->nodes[node].operands[input];
    size_t room = (packing->bytes / 64 + 2) * 64;
    uint8_t *target = aligned_alloc(64, room);
    if (target == NULL) {
        return finding_unsupported(staged->found, "the host has no memory for this case");
    }
    memset(target, TY_INPUT_POISON, room);
    ty_status status = staged->tested->packing.pack(staged->tested->device, packing, source,
                                                    stage_locate(staged, source->tensor, 0, false),
                                                    target, &staged->error);
    bool packed = finding_call(staged->found, REQUIRE_EXTENSIONS, "pack", status, &staged->error);
    for (size_t i = packing->bytes; packed && i < room; i++) {
        packed = target[i] == TY_INPUT_POISON ||
                 finding_fail(staged->found, REQUIRE_EXTENSIONS, "pack wrote past its %s",
                              ty_bytes_text(packing->bytes).text);
    }
    memcpy(stage_locate(staged, staged->packed[node][input], 0, false), target, packing->bytes);
    free(target);
    return packed;
}

uint8_t *stage_locate(const stage *staged, uint32_t tensor, uint32_t run, bool downloaded) {
    const stage_tensor *located = &staged->tensors[tensor];
    const stage_buffer *buffer = &staged->buffers[located->entry.slot == 0 ? 0 : 1 + run];
    return (downloaded ? buffer->found : buffer->image) + located->offsets[run];
}

void stage_fill(stage *staged, uint32_t run) {
    for (uint32_t i = 0; i < staged->tried->tensor_count; i++) {
        if (run == 0 || staged->tried->tensors[i].role != TY_ROLE_CONSTANT) {
            ty_case_fill(staged->tried, i, run, stage_locate(staged, i, run, false));
        }
    }
}

bool stage_set_up(stage *staged, bool longer_structs) {
    if (!within_abilities(staged) || !ask(staged, longer_structs)) {
        return false;
    }
    lay_out(staged);
    if (!allocate(staged)) {
        return false;
    }
    stage_fill(staged, 0);
    for (uint32_t node = 0; node < staged->tried->node_count; node++) {
        for (uint32_t input = 0; input < TY_MAX_INPUTS; input++) {
            if (staged->packed[node][input] != 0 && !pack(staged, node, input)) {
                return false;
            }
        }
    }
    return true;
}

/* On a device that compiles, what is constant or internal is private. Constants come from `image`,
   a copy of the fixed buffer's. */
static ty_partition_tensor entry_of(const stage *staged, uint32_t tensor, const uint8_t *image) {
    ty_partition_tensor entry = staged->tensors[tensor].entry;
    if (image != NULL && (entry.flags & (TY_TENSOR_CONSTANT | TY_TENSOR_INTERNAL)) != 0) {
        entry.flags |= TY_TENSOR_PRIVATE;
        entry.slot = staged->slot_count;
        entry.data = (entry.flags & TY_TENSOR_CONSTANT) != 0 ? image + entry.offset : NULL;
    }
    return entry;
}

bool stage_prepare(stage *staged, bool longer_structs) {
    const subject *tested = staged->tested;
    request *built = new_request(staged, longer_structs);
    if (built == NULL) {
        return false;
    }
    built->fixed_slot.buffer = staged->buffers[0].buffer;
    const stage_buffer *fixed = &staged->buffers[0];
    bool compiles = (tested->description.flags & TY_DEVICE_COMPILES) != 0;
    uint8_t *constants = compiles ? memcpy(fixed->found, fixed->image, fixed->bytes) : NULL;
    ty_partition partition = {
        .struct_size = sizeof partition,
        .node_count = staged->tried->node_count,
        .tensor_count = staged->tensor_count,
        .slot_count = staged->slot_count,
        .fixed_slot_count = 1,
        .scalar_count = staged->tried->scalar_count,
        .nodes = (const void *)built->entries,
        .tensors = (const void *)built->tensors,
        .fixed_slots = &built->fixed_slot,
        .name = staged->tried->name,
        .retired = staged->executable,
        .out_rejected = built->rejected,
        .private_bytes = compiles ? fixed->bytes : 0,
    };
    for (uint32_t i = 0; i < partition.node_count; i++) {
        ty_partition_node entry = {0, staged->scratch[i], put_node(built, staged, i)};
        partition.node_stride = put(built, built->entries, i, &entry, sizeof entry);
        partition.private_bytes += staged->supports[i].private_bytes;
    }
    for (uint32_t i = 0; i < partition.tensor_count; i++) {
        ty_partition_tensor entry = entry_of(staged, i, constants);
        partition.tensor_stride = put(built, built->tensors, i, &entry, sizeof entry);
    }
    ty_executable *executable = NULL;
    ty_status status =
        tested->api->prepare(tested->device, &partition, &executable, &staged->error);
    bool rejected = false;
    for (uint32_t i = 0; i < partition.node_count; i++) {
        rejected |= status == TY_UNSUPPORTED && built->rejected[i] != 0;
    }
    spoil_request(built);
    if (compiles) {
        memset(constants, TY_INPUT_POISON, fixed->bytes);
    }
    if (staged->executable != NULL) {
        tested->api->executable_release(tested->device, staged->executable);
    }
    staged->executable = status == TY_OK ? executable : NULL;
    if (rejected) {
        return finding_unsupported(staged->found, "rejected by prepare: %s", staged->error.message);
    }
    return finding_call(staged->found, REQUIRE_ACCEPTING, "prepare", status, &staged->error);
}

void stage_tear_down(stage *staged) {
    const subject *tested = staged->tested;
    if (staged->executable != NULL) {
        tested->api->executable_release(tested->device, staged->executable);
    }
    for (uint32_t i = 0; i < STAGE_BUFFERS; i++) {
        if (staged->buffers[i].buffer != NULL) {
            tested->api->release(tested->device, staged->buffers[i].buffer);
        }
        free(staged->buffers[i].image);
    }
}
