#include "link/codec.h"

#include <stdlib.h>
#include <string.h>
#include <tensoryard/op_rules.h>

/* A run-time extent names its scalar in 16 bits. */
enum { MOST_SCALARS = UINT16_MAX, MOST_SLOTS = 1 << 24 };

/* Unused axes go as zeros. */
static void put_operand(wire_writer *writer, const ty_operand *operand, bool is_query) {
    ty_operand sent;
    ty_struct_copy(&sent, sizeof sent, operand);
    sent.struct_size = sizeof sent;
    sent.tensor = is_query ? 0 : sent.tensor;
    for (uint32_t axis = sent.rank; axis < TY_MAX_RANK; axis++) {
        sent.shape[axis] = 0;
        sent.strides[axis] = 0;
        sent.extent_scalar[axis] = 0;
    }
    wire_put(writer, &sent, sizeof sent);
}

static void get_operand(wire_reader *reader, ty_operand *out_operand) {
    wire_get(reader, out_operand, sizeof *out_operand);
    reader->failed |=
        out_operand->struct_size != sizeof *out_operand || out_operand->rank > TY_MAX_RANK;
}

static void put_node(wire_writer *writer, const ty_node *given, bool is_query) {
    ty_node node;
    ty_struct_copy(&node, sizeof node, given);
    const uint32_t counts[] = {node.op,           node.flags,          node.input_count,
                               node.output_count, node.program_length, node.custom_size};
    wire_put(writer, counts, sizeof counts);
    wire_put(writer, &node.attributes, sizeof node.attributes);
    for (uint32_t i = 0; i < node.input_count + node.output_count; i++) {
        put_operand(writer, ty_node_operand(&node, i), is_query);
    }
    wire_put(writer, node.program, node.program_length * sizeof *node.program);
    wire_put_text(writer, is_query ? "" : node.name);
    wire_put_text(writer, node.custom_name);
    wire_put(writer, node.custom_data, node.custom_size);
}

static void get_node(wire_reader *reader, ty_draft *draft) {
    ty_draft_init(draft, wire_get_u32(reader), "");
    ty_node *node = &draft->node;
    node->flags = wire_get_u32(reader);
    uint32_t inputs = wire_get_u32(reader);
    uint32_t outputs = wire_get_u32(reader);
    uint32_t instructions = wire_get_u32(reader);
    uint32_t custom_size = wire_get_u32(reader);
    if (inputs > TY_MAX_INPUTS || outputs > TY_MAX_OUTPUTS || instructions > TY_MAX_INSTRUCTIONS) {
        reader->failed = true;
        return;
    }
    node->input_count = inputs;
    node->output_count = outputs;
    node->program_length = instructions;
    wire_get(reader, &node->attributes, sizeof node->attributes);
    for (uint32_t i = 0; i < inputs + outputs; i++) {
        get_operand(reader, &draft->operands[i]);
    }
    wire_get(reader, draft->program, instructions * sizeof *draft->program);
    node->name = wire_get_text(reader);
    const char *custom_name = wire_get_text(reader);
    node->custom_name = node->op == TY_OP_CUSTOM ? custom_name : NULL;
    /* A copy, since plugins are promised that it is aligned. */
    const void *custom_data = wire_view(reader, custom_size);
    if (custom_size != 0 && custom_data != NULL) {
        void *copy = malloc(custom_size);
        reader->failed |= copy == NULL;
        node->custom_data = copy != NULL ? memcpy(copy, custom_data, custom_size) : NULL;
        node->custom_size = custom_size;
    }
}

void codec_put_query(wire_writer *writer, const ty_node *node) {
    put_node(writer, node, true);
}

void codec_get_query(wire_reader *reader, ty_draft *out_draft) {
    get_node(reader, out_draft);
}

void codec_query_release(ty_draft *draft) {
    free((void *)draft->node.custom_data);
}

/* ---- Weights ---- */

/* Checks a window as the source of a copy, which leaves no overflow in its range. */
static ty_status check_window(const ty_operand *operand, ty_error *error) {
    ty_operand fixed = *operand;
    memset(fixed.extent_scalar, 0, sizeof fixed.extent_scalar);
    ty_draft copy;
    ty_draft_init(&copy, TY_OP_COPY, "");
    ty_draft_add_input(&copy, &fixed);
    return ty_op_infer(&copy, error);
}

void codec_put_weight(wire_writer *writer, const codec_weight *weight) {
    wire_put(writer, &weight->packing, sizeof weight->packing);
    put_operand(writer, &weight->source, true);
}

uint64_t codec_get_weight(wire_reader *reader, codec_weight *out_weight) {
    ty_operand *source = &out_weight->source;
    wire_get(reader, &out_weight->packing, sizeof out_weight->packing);
    get_operand(reader, source);
    if (reader->failed || source->packing != 0 || out_weight->packing.bytes > PTRDIFF_MAX ||
        check_window(source, NULL) != TY_OK) {
        reader->failed = true;
        return 0;
    }
    int64_t begin = 0;
    int64_t end = 0;
    ty_operand_range(source, &begin, &end);
    reader->failed = begin != 0;
    return ty_operand_span(source);
}

/* ---- Partitions ---- */

void codec_put_partition(wire_writer *writer, const ty_partition *partition) {
    wire_put_text(writer, partition->name);
    wire_put_u64(writer, partition->private_bytes);
    wire_put_u32(writer, partition->slot_count);
    wire_put_u32(writer, partition->fixed_slot_count);
    wire_put_u32(writer, partition->scalar_count);
    wire_put_u32(writer, partition->tensor_count);
    for (uint32_t i = 0; i < partition->tensor_count; i++) {
        ty_partition_tensor tensor;
        ty_struct_copy(&tensor, sizeof tensor, ty_partition_tensor_at(partition, i));
        tensor.data = NULL;
        wire_put(writer, &tensor, sizeof tensor);
    }
    wire_put_u32(writer, partition->node_count);
    for (uint32_t i = 0; i < partition->node_count; i++) {
        const ty_partition_node *entry = ty_partition_node_at(partition, i);
        wire_put_u32(writer, entry->scratch_tensor);
        put_node(writer, entry->node, false);
    }
}

static ty_status check_operand(const ty_partition *partition, const ty_node *node,
                               const ty_operand *operand, ty_error *error) {
    if (operand->tensor >= partition->tensor_count) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "there is no tensor %u", operand->tensor);
    }
    for (uint32_t axis = 0; axis < operand->rank; axis++) {
        if (operand->extent_scalar[axis] > partition->scalar_count) {
            return ty_fail(error, TY_INVALID_ARGUMENT,
                           "an extent names a scalar that is not there");
        }
    }
    if (operand->packing != 0) {
        return TY_OK;
    }
    if (node->op == TY_OP_CUSTOM) {
        TY_TRY(check_window(operand, error));
    }
    int64_t begin = 0;
    int64_t end = 0;
    ty_operand_range(operand, &begin, &end);
    uint64_t bytes = partition->tensors[operand->tensor].bytes;
    if (end != begin && (uint64_t)ty_dtype_bytes(operand->dtype, end) > bytes) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "an operand reaches past its tensor of %s",
                       ty_bytes_text(bytes).text);
    }
    return TY_OK;
}

static ty_status check_node(const ty_partition *partition, const ty_partition_node *entry,
                            ty_error *error) {
    const ty_node *node = entry->node;
    if (node->op != TY_OP_CUSTOM) {
        TY_TRY(ty_op_validate(node, error));
    }
    bool sound =
        entry->scratch_tensor <= partition->tensor_count &&
        (node->op != TY_OP_UPDATE || node->attributes.update.scalar <= partition->scalar_count);
    for (uint32_t i = 0; i < node->program_length; i++) {
        const ty_instruction *instruction = &node->program[i];
        sound &= instruction->opcode != TY_EXPR_SCALAR ||
                 (uint64_t)instruction->immediate.integer < partition->scalar_count;
    }
    if (!sound) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "it names scratch or a scalar that is not there");
    }
    for (uint32_t i = 0; i < node->input_count + node->output_count; i++) {
        TY_TRY(check_operand(partition, node, ty_node_operand(node, i), error));
    }
    return TY_OK;
}

static ty_status out_of_memory(ty_error *error) {
    return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory while reading a partition");
}

static ty_status get_tensors(wire_reader *reader, codec_partition *read, ty_error *error) {
    ty_partition *partition = &read->partition;
    partition->tensor_count = wire_get_count(reader, sizeof *read->tensors);
    partition->tensors = read->tensors = calloc(partition->tensor_count + 1, sizeof *read->tensors);
    if (read->tensors == NULL) {
        return out_of_memory(error);
    }
    for (uint32_t i = 0; i < partition->tensor_count; i++) {
        ty_partition_tensor *tensor = &read->tensors[i];
        wire_get(reader, tensor, sizeof *tensor);
        tensor->struct_size = sizeof *tensor;
        tensor->data = NULL;
        bool is_private = (tensor->flags & TY_TENSOR_PRIVATE) != 0;
        uint64_t room = is_private ? partition->private_bytes : UINT64_MAX;
        reader->failed |= (is_private ? tensor->slot != partition->slot_count
                                      : tensor->slot >= partition->slot_count) ||
                          tensor->offset > room || tensor->bytes > room - tensor->offset;
    }
    return TY_OK;
}

static ty_status get_nodes(wire_reader *reader, codec_partition *read, ty_error *error) {
    ty_partition *partition = &read->partition;
    partition->node_count = wire_get_count(reader, sizeof(ty_attributes));
    partition->nodes = read->nodes = calloc(partition->node_count + 1, sizeof *read->nodes);
    read->drafts = calloc(partition->node_count + 1, sizeof *read->drafts);
    if (read->nodes == NULL || read->drafts == NULL) {
        return out_of_memory(error);
    }
    for (uint32_t i = 0; i < partition->node_count; i++) {
        read->nodes[i] = (ty_partition_node){
            .struct_size = sizeof *read->nodes,
            .scratch_tensor = wire_get_u32(reader),
            .node = &read->drafts[i].node,
        };
        get_node(reader, &read->drafts[i]);
        ty_status status = reader->failed ? TY_OK : check_node(partition, &read->nodes[i], error);
        if (status != TY_OK) {
            ty_error_prefix(error, "node %s", read->drafts[i].node.name);
            return status;
        }
    }
    return TY_OK;
}

ty_status codec_get_partition(wire_reader *reader, codec_partition *out_read, ty_error *error) {
    *out_read = (codec_partition){.partition = {.struct_size = sizeof(ty_partition),
                                                .node_stride = sizeof(ty_partition_node),
                                                .tensor_stride = sizeof(ty_partition_tensor)}};
    ty_partition *partition = &out_read->partition;
    partition->name = wire_get_text(reader);
    partition->private_bytes = wire_get_u64(reader);
    partition->slot_count = wire_get_u32(reader);
    partition->fixed_slot_count = wire_get_u32(reader);
    partition->scalar_count = wire_get_u32(reader);
    reader->failed |= partition->fixed_slot_count > partition->slot_count ||
                      partition->slot_count > MOST_SLOTS || partition->scalar_count > MOST_SCALARS;
    TY_TRY(get_tensors(reader, out_read, error));
    TY_TRY(get_nodes(reader, out_read, error));
    return reader->failed ? ty_fail(error, TY_INVALID_ARGUMENT, "the partition is malformed")
                          : TY_OK;
}

void codec_partition_release(codec_partition *read) {
    for (uint32_t i = 0; read->drafts != NULL && i < read->partition.node_count; i++) {
        codec_query_release(&read->drafts[i]);
    }
    free(read->drafts);
    free(read->nodes);
    free(read->tensors);
}
