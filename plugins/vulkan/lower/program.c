/* Encodes expression programs as the specialisation constants of shaders/program.glsl. */
#include "kernel.h"

#include <string.h>
#include <tensoryard/op_rules.h>

static void append(vk_kernel *kernel, const ty_instruction *instruction, ty_dtype argument_type,
                   uint64_t immediate) {
    uint32_t *constants = kernel->variant.constants;
    uint32_t *words = &constants[ID_PROGRAM + 3 * constants[ID_PROGRAM_LENGTH]++];
    words[0] = instruction->opcode | argument_type << CODE_TYPE_SHIFT;
    for (uint32_t i = 0; i < ty_opcode_arity(instruction->opcode); i++) {
        words[0] |= (uint32_t)instruction->arguments[i]
                    << (CODE_ARGUMENT_SHIFT + i * CODE_ARGUMENT_BITS);
    }
    words[1] = (uint32_t)immediate;
    words[2] = (uint32_t)(immediate >> 32);
    constants[ID_OPCODES + instruction->opcode / 32] |= 1u << instruction->opcode % 32;
    constants[ID_REGISTER_TYPES] |= 1u << instruction->type;
    constants[ID_PROGRAM_TYPE] = instruction->type;
}

static void finish(vk_kernel *kernel) {
    kernel->variant.constants[ID_REGISTER_TYPES] |=
        1u << ty_dtype_register(kernel->views[SLOT_OUTPUT].dtype);
}

void vk_kernel_pass_through(vk_kernel *kernel, ty_opcode opcode) {
    ty_instruction instruction = {.opcode = (uint16_t)opcode, .type = TY_F32};
    if (opcode == TY_EXPR_INPUT || ty_dtype_is_integer(kernel->views[0].dtype)) {
        instruction.type = (uint16_t)ty_dtype_register(kernel->views[0].dtype);
    }
    if (opcode == TY_EXPR_INPUT) {
        kernel->variant.constants[ID_INPUT_END] = 1;
    }
    append(kernel, &instruction, 0, 0);
    finish(kernel);
}

static uint64_t constant_bits(const ty_instruction *instruction) {
    if (instruction->type == TY_F32) {
        float real = (float)instruction->immediate.real;
        uint32_t bits = 0;
        memcpy(&bits, &real, sizeof bits);
        return bits;
    }
    int64_t integer = instruction->immediate.integer;
    return (uint64_t)(instruction->type == TY_I32    ? (int32_t)integer
                      : instruction->type == TY_BOOL ? integer != 0
                                                     : integer);
}

/* An index or a scalar is read like an input, so that its value stays out of the pipeline. */
static vk_view position_view(const ty_instruction *instruction) {
    vk_view view = {.dtype = TYPE_POSITION};
    if (instruction->opcode == TY_EXPR_INDEX) {
        view.strides[instruction->arguments[0]] = 1;
        view.bias = instruction->immediate.integer;
    } else {
        view.scalar = (uint32_t)instruction->immediate.integer + 1;
    }
    return view;
}

/* The opcodes that the shader knows; later ones are declined. */
static bool is_known(ty_opcode opcode) {
    return (opcode >= TY_EXPR_INPUT && opcode <= TY_EXPR_SELECT) ||
           (opcode >= TY_EXPR_ADD && opcode <= TY_EXPR_MIN) ||
           (opcode >= TY_EXPR_EQUAL && opcode <= TY_EXPR_LESS_EQUAL) ||
           (opcode >= TY_EXPR_AND && opcode <= TY_EXPR_SHIFT_RIGHT) ||
           (opcode >= TY_EXPR_NEG && opcode <= TY_EXPR_SIGN) ||
           (opcode >= TY_EXPR_FLOOR && opcode <= TY_EXPR_SILU) ||
           (opcode >= TY_EXPR_REAL && opcode <= TY_EXPR_COMPLEX);
}

void vk_kernel_set_program(vk_kernel *kernel, vk_lowering *lowering, uint32_t first_input,
                           uint32_t first_slot) {
    const ty_node *node = lowering->node;
    if (!node->program_length) {
        vk_kernel_pass_through(kernel, TY_EXPR_RESULT);
        return;
    }
    uint32_t slot = first_slot;
    for (uint32_t i = first_input; i < node->input_count; i++) {
        vk_kernel_bind(kernel, slot++, ty_node_input(node, i));
    }
    for (uint32_t i = 0; i < node->program_length; i++) {
        ty_instruction instruction = node->program[i];
        ty_opcode opcode = instruction.opcode;
        bool is_position = opcode == TY_EXPR_INDEX || opcode == TY_EXPR_SCALAR;
        uint64_t immediate = 0;
        if (!is_known(opcode)) {
            vk_decline(lowering, "opcode %u is not supported", opcode);
        } else if (instruction.type == TY_F64) {
            vk_decline(lowering, "f64 is not supported");
        } else if (is_position && slot == INPUT_SLOTS) {
            vk_decline(lowering, "more than %u inputs, indices and scalars are not supported",
                       INPUT_SLOTS);
        } else if (is_position) {
            kernel->views[slot] = position_view(&instruction);
            instruction.opcode = TY_EXPR_INPUT;
            immediate = slot++;
        } else if (opcode == TY_EXPR_INPUT) {
            immediate = (uint64_t)instruction.immediate.integer - first_input + first_slot;
        } else if (opcode == TY_EXPR_CONSTANT) {
            immediate = constant_bits(&instruction);
        } else if (opcode == TY_EXPR_CAST) {
            immediate = (uint64_t)instruction.immediate.integer;
        }
        if (lowering->status != TY_OK) {
            return;
        }
        append(kernel, &instruction,
               ty_opcode_arity(opcode) ? node->program[instruction.arguments[0]].type : 0,
               immediate);
    }
    kernel->variant.constants[ID_FIRST_INPUT] = first_slot;
    kernel->variant.constants[ID_INPUT_END] = slot;
    finish(kernel);
}
