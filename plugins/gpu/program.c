/* Expression programs: splits each into the part that a kernel is compiled for and the words that
   it is launched with. */
#include "lower.h"

#include <string.h>
#include <tensoryard/op_rules.h>

typedef struct program_builder {
    gpu_program *program;
    gpu_view views[GPU_PROGRAM_OPERANDS];
    gpu_axes axes;
} program_builder;

/* A position, as a view of bytes whose addresses are its values. */
static gpu_view counter_view(const ty_instruction *instruction) {
    gpu_view view = {.dtype = TY_U8, .address = (uint64_t)instruction->immediate.integer};
    view.strides[instruction->arguments[0]] = 1;
    return view;
}

static ty_status add_operand(gpu_lowering *lowering, program_builder *builder,
                             const gpu_expression *expression, ty_instruction *instruction) {
    gpu_program *program = builder->program;
    uint8_t slot = program->operand_count++;
    if (slot == GPU_PROGRAM_OPERANDS) {
        return gpu_decline(lowering, "its program reads more than %d values",
                           GPU_PROGRAM_OPERANDS - 1);
    }
    if (instruction->opcode == TY_EXPR_INPUT) {
        builder->views[slot] = expression->inputs[instruction->immediate.integer];
        program->operands[slot].dtype = (uint8_t)builder->views[slot].dtype;
    } else if (instruction->opcode == TY_EXPR_SCALAR) {
        builder->views[slot] = (gpu_view){.dtype = TY_I64,
                                          .address = gpu_scalar_value_address(
                                              lowering, (uint32_t)instruction->immediate.integer)};
        program->operands[slot].dtype = TY_I64;
    } else {
        builder->views[slot] = counter_view(instruction);
        program->operands[slot] =
            (gpu_program_operand){.dtype = TY_I64, .access = GPU_ACCESS_COUNTER};
    }
    *instruction = (ty_instruction){
        .opcode = TY_EXPR_INPUT, .type = instruction->type, .immediate.integer = slot};
    return TY_OK;
}

static ty_status read_code(gpu_lowering *lowering, program_builder *builder,
                           const gpu_expression *expression) {
    gpu_program *program = builder->program;
    builder->views[0] = *expression->output;
    program->operands[0].dtype = (uint8_t)expression->output->dtype;
    program->operand_count = 1;
    program->length = (uint8_t)expression->length;
    for (uint32_t index = 0; index < expression->length; index++) {
        ty_instruction *instruction = &program->code[index];
        *instruction = expression->code[index];
        ty_opcode opcode = instruction->opcode;
        if (ty_opcode_name(opcode) == NULL) {
            return gpu_decline(lowering, "opcode %u is unknown", opcode);
        }
        if (opcode == TY_EXPR_CAST && instruction->immediate.integer == TY_BF16 &&
            !lowering->target->has_bf16) {
            return gpu_decline(lowering, "bf16 is not supported");
        }
        if (opcode == TY_EXPR_INPUT || opcode == TY_EXPR_INDEX || opcode == TY_EXPR_SCALAR) {
            TY_TRY(add_operand(lowering, builder, expression, instruction));
        }
    }
    return TY_OK;
}

static uint8_t access_of(const program_builder *builder, uint32_t slot) {
    const gpu_axes *axes = &builder->axes;
    if (gpu_axes_has_vectors(axes, slot, &builder->views[slot], builder->program->width)) {
        return GPU_ACCESS_VECTOR;
    }
    return axes->strides[0][slot] == 0 && slot != 0 ? GPU_ACCESS_BROADCAST : GPU_ACCESS_STRIDED;
}

static ty_status write_words(gpu_lowering *lowering, program_builder *builder, gpu_launch *launch) {
    gpu_program *program = builder->program;
    const gpu_axes *axes = &builder->axes;
    uint64_t *words = launch->words.words;
    if (axes->count > TY_MAX_RANK ||
        2 * axes->count + program->operand_count * (axes->count + 1) > GPU_PROGRAM_WORDS) {
        return gpu_decline(lowering, "%u operands over %u axes are too many for one kernel",
                           program->operand_count, axes->count);
    }
    program->rank = (uint8_t)axes->count;
    program->ragged = axes->extents[0] % program->width != 0;
    program->wide = gpu_axes_elements(axes) / gpu_most(axes->extents[0], 1) > INT32_MAX;
    *words++ = (uint64_t)axes->extents[0];
    for (uint32_t axis = 1; axis + 1 < axes->count; axis++) {
        gpu_divider divider = gpu_divider_for(axes->extents[axis]);
        memcpy(words, &divider, sizeof divider);
        words += sizeof divider / sizeof *words;
    }
    for (uint32_t slot = 0; slot < program->operand_count; slot++) {
        gpu_program_operand *operand = &program->operands[slot];
        if (operand->access != GPU_ACCESS_COUNTER) {
            operand->access = access_of(builder, slot);
        }
        *words++ = builder->views[slot].address;
        for (uint32_t axis = 0; axis < axes->count; axis++) {
            if (axes->strides[axis][slot] != 0) {
                operand->axes |= (uint8_t)(1U << axis);
                *words++ = (uint64_t)(axes->strides[axis][slot] *
                                      gpu_element_bytes(builder->views[slot].dtype));
            }
        }
    }
    return TY_OK;
}

ty_status gpu_attach_epilogue(gpu_lowering *lowering, gpu_launch *launch, const uint32_t *order,
                              uint32_t width, ty_dtype result) {
    const ty_node *node = lowering->node;
    ty_instruction bare = {.opcode = TY_EXPR_RESULT,
                           .type = (uint16_t)ty_dtype_register(lowering->inputs[0].dtype)};
    gpu_expression expression = {node->program, node->program_length, lowering->inputs,
                                 lowering->outputs};
    if (expression.length == 0) {
        expression.code = &bare;
        expression.length = 1;
    }
    program_builder builder = {.program = &launch->kernel.program};
    TY_TRY(read_code(lowering, &builder, &expression));
    builder.program->width = (uint8_t)width;
    builder.program->groups = GPU_ELEMENTWISE_GROUPS;
    builder.program->result = (uint8_t)result;
    gpu_axes_in_order(&builder.axes, builder.views, builder.program->operand_count, order,
                      expression.output->rank, true);
    return write_words(lowering, &builder, launch);
}

/* The widest vector that every contiguous operand allows, up to 16 bytes of the narrowest. */
static uint8_t widest_vector(const program_builder *builder) {
    const gpu_program *program = builder->program;
    int64_t widest = 2;
    int64_t allowed = program->operand_count <= 2 ? 16 : GPU_VECTOR;
    for (uint32_t slot = 0; slot < program->operand_count; slot++) {
        const gpu_view *view = &builder->views[slot];
        if (program->operands[slot].access == GPU_ACCESS_COUNTER ||
            (slot != 0 && builder->axes.strides[0][slot] != 1)) {
            continue;
        }
        widest = gpu_most(widest, 16 / gpu_element_bytes(view->dtype));
        while (allowed > 1 && !gpu_axes_has_vectors(&builder->axes, slot, view, allowed)) {
            allowed /= 2;
        }
    }
    return (uint8_t)gpu_least(widest, allowed);
}

ty_status gpu_emit_elementwise(gpu_lowering *lowering, const gpu_expression *expression) {
    enum { RESIDENT_THREADS = 2048, MOST_UNROLLED = 1024 };
    if (gpu_view_elements(expression->output) == 0) {
        return TY_OK;
    }
    gpu_launch launch;
    gpu_launch_init(&launch, "elementwise");
    gpu_program *program = &launch.kernel.program;
    program_builder builder = {.program = program};
    TY_TRY(read_code(lowering, &builder, expression));
    gpu_axes_of(&builder.axes, builder.views, program->operand_count, 0);
    program->width = widest_vector(&builder);
    TY_TRY(write_words(lowering, &builder, &launch));

    int64_t count = gpu_axes_elements(&builder.axes) / program->width;
    bool fills_device = count >= (int64_t)lowering->target->processors * RESIDENT_THREADS * 2;
    program->groups = program->width < GPU_VECTOR ? GPU_ELEMENTWISE_GROUPS : 2;
    if (!fills_device || program->length * program->width * program->groups > MOST_UNROLLED) {
        program->groups = 1;
    }
    launch.kernel.constants[GPU_WIDTH] = program->width;
    launch.kernel.constants[GPU_KIND] = program->groups;
    launch.kernel.constants[GPU_VARIANT] = program->rank > 1;
    launch.arguments.elementwise.count = count;
    launch.arguments.elementwise.vectors =
        gpu_divider_for(builder.axes.extents[0] / program->width);
    launch.blocks = gpu_ceiling(count, GPU_BLOCK * program->groups);
    return gpu_emit(lowering, &launch);
}

ty_status gpu_lower_elementwise(gpu_lowering *lowering) {
    const ty_node *node = lowering->node;
    gpu_expression expression = {node->program, node->program_length, lowering->inputs,
                                 lowering->outputs};
    return gpu_emit_elementwise(lowering, &expression);
}
