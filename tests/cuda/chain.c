#include "chain.h"

#include <stdlib.h>

/* No kernel runs, so a tensor need not fit its buffer. */
static void draft_node(ty_draft *draft, chain shape, uint32_t source, uint32_t target) {
    static const ty_instruction scalar[] = {
        {.opcode = TY_EXPR_INPUT, .type = TY_I64},
        {.opcode = TY_EXPR_SCALAR, .type = TY_I64},
        {.opcode = TY_EXPR_ADD, .type = TY_I64, .arguments = {0, 1}},
    };
    int64_t rows = shape.rows != 0 ? shape.rows : ELEMENTS;
    ty_operand input = ty_operand_dense(shape.op == TY_OP_ELEMENTWISE ? TY_I64 : TY_F32, 1, &rows);
    input.extent_scalar[0] = shape.is_dynamic;
    ty_operand output = input;
    if (shape.op == TY_OP_MATMUL) {
        input = ty_operand_dense(TY_F16, 2, (int64_t[]){rows, DEPTH});
        output = ty_operand_dense(TY_F16, 2, (int64_t[]){rows, COLUMNS});
    }
    input.tensor = source;
    output.tensor = target;
    ty_draft_init(draft, shape.op != 0 ? shape.op : TY_OP_COPY, "link");
    ty_draft_add_input(draft, &input);
    if (shape.op == TY_OP_MATMUL) {
        ty_operand weights = ty_operand_dense(TY_F16, 2, (int64_t[]){DEPTH, COLUMNS});
        weights.strides[0] = 1;
        weights.strides[1] = DEPTH;
        ty_draft_add_input(draft, &weights);
    }
    ty_draft_add_output(draft, &output);
    if (shape.op == TY_OP_ELEMENTWISE) {
        draft->node.program = scalar;
        draft->node.program_length = TY_COUNT(scalar);
    }
}

ty_status prepare_chain(fixture *own, chain shape) {
    enum { FIRST, LAST, EVEN, ODD };
    const ty_partition_tensor tensors[] = {
        [FIRST] = {sizeof tensors[0], .slot = INPUT, .bytes = BYTES},
        [LAST] = {sizeof tensors[0], .slot = OUTPUT, .bytes = BYTES},
        [EVEN] = {sizeof tensors[0], .slot = FIXED, .bytes = BYTES},
        [ODD] = {sizeof tensors[0], .slot = FIXED, .offset = BYTES, .bytes = BYTES},
    };
    uint32_t count = shape.nodes != 0 ? shape.nodes : NODES;
    ty_draft *drafts = calloc(count, sizeof *drafts);
    ty_partition_node *nodes = calloc(count, sizeof *nodes);
    for (uint32_t index = 0; index < count; index++) {
        draft_node(&drafts[index], shape, index == 0 ? FIRST : EVEN + index % 2,
                   index + 1 == count ? LAST : EVEN + (index + 1) % 2);
        nodes[index] =
            (ty_partition_node){.struct_size = sizeof nodes[0], .node = &drafts[index].node};
    }
    ty_partition partition = {
        .struct_size = sizeof partition,
        .node_count = count,
        .node_stride = sizeof nodes[0],
        .tensor_count = TY_COUNT(tensors),
        .tensor_stride = sizeof tensors[0],
        .slot_count = 3,
        .fixed_slot_count = 1,
        .scalar_count = 1,
        .nodes = nodes,
        .tensors = tensors,
        .fixed_slots = &(ty_address){own->buffers[shape.fixed], 0},
        .name = "chain",
        .retired = own->executable,
    };
    own->executable = NULL;
    ty_status status = own->calls->prepare(own->device, &partition, &own->executable, &own->error);
    if (partition.retired != NULL) {
        own->calls->executable_release(own->device, partition.retired);
    }
    free(nodes);
    free(drafts);
    return status;
}

ty_status submit(fixture *own, int input, uint64_t offset, int64_t extent) {
    ty_address slots[] = {
        {own->buffers[FIXED], 0}, {own->buffers[input], offset}, {own->buffers[OUTPUT], 0}};
    ty_submission submission = {sizeof submission, 1, slots, &extent};
    uint64_t ticket = 0;
    TY_TRY(own->calls->submit(own->stream, own->executable, &submission, &ticket, &own->error));
    return own->calls->stream_sync(own->stream, ticket, TY_FOREVER, &own->error);
}

const mock_launch *launch_back(const fixture *own, long count) {
    return &own->mock->launches[(own->mock->launch_count - count) % MOCK_LAUNCHES];
}
