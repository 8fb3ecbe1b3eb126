/* Translates a program for the interpreters in plugins/gpu/kernels/amd. */
#include "calls.h"

#include <string.h>
#include <tensoryard/op_rules.h>

_Static_assert((int)AMD_OPERANDS >= GPU_PROGRAM_OPERANDS &&
                   (int)AMD_INSTRUCTIONS >= GPU_PROGRAM_LENGTH,
               "a kernel's parameters hold every program");

enum { FLOAT_VECTOR = 4 };

static bool widens_to_f32(ty_dtype dtype) {
    return ty_dtype_register(dtype) == TY_F32;
}

/* The cases of float_interpreter.cu. */
static bool is_float_instruction(const gpu_program *program, const ty_instruction *instruction) {
    ty_dtype argument = program->code[instruction->arguments[0]].type;
    switch (instruction->opcode) {
    case TY_EXPR_EQUAL:
    case TY_EXPR_LESS:
    case TY_EXPR_LESS_EQUAL:
        return argument == TY_F32;
    case TY_EXPR_CAST:
    case TY_EXPR_INPUT:
    case TY_EXPR_CONSTANT:
    case TY_EXPR_RESULT:
    case TY_EXPR_SELECT:
    case TY_EXPR_ADD:
    case TY_EXPR_SUB:
    case TY_EXPR_MUL:
    case TY_EXPR_DIV:
    case TY_EXPR_MAX:
    case TY_EXPR_MIN:
    case TY_EXPR_NEG:
    case TY_EXPR_ABS:
    case TY_EXPR_SQRT:
    case TY_EXPR_RSQRT:
    case TY_EXPR_EXP:
    case TY_EXPR_TANH:
    case TY_EXPR_ERF:
    case TY_EXPR_SIGMOID:
    case TY_EXPR_GELU:
    case TY_EXPR_GELU_TANH:
    case TY_EXPR_SILU:
        return instruction->type == TY_F32;
    default:
        return false;
    }
}

static uint64_t immediate_of(const ty_instruction *instruction) {
    int64_t integer = instruction->immediate.integer;
    if (instruction->opcode != TY_EXPR_CONSTANT) {
        return (uint64_t)integer;
    }
    if (instruction->type == TY_F32) {
        float value = (float)instruction->immediate.real;
        uint32_t bits = 0;
        memcpy(&bits, &value, sizeof bits);
        return bits;
    }
    integer = instruction->type == TY_I32 ? (int32_t)integer : integer;
    return instruction->type == TY_BOOL ? integer != 0 : (uint64_t)integer;
}

static void translate_operands(const gpu_program *source, amd_program *program) {
    uint32_t word = 1 + (source->rank > 2 ? 2 * (source->rank - 2U) : 0);
    for (uint32_t slot = 0; slot < source->operand_count; slot++) {
        const gpu_program_operand *operand = &source->operands[slot];
        program->operands[slot] = (amd_operand){
            .dtype = operand->dtype,
            .bytes = (uint8_t)ty_dtype_bytes(operand->dtype, 1),
            .axes = operand->axes,
            .first_word = (uint8_t)word,
            .is_counter = operand->access == GPU_ACCESS_COUNTER,
            .is_vector = operand->access == GPU_ACCESS_VECTOR && source->width % FLOAT_VECTOR == 0,
        };
        word += 1 + (uint32_t)__builtin_popcount(operand->axes);
    }
}

/* Gives each value the lowest slot whose last reader has run, and returns how many are used. */
static uint32_t assign_slots(const gpu_program *source, uint8_t slots[GPU_PROGRAM_LENGTH]) {
    uint32_t last_read[GPU_PROGRAM_LENGTH] = {0};
    for (uint32_t index = 0; index < source->length; index++) {
        const ty_instruction *instruction = &source->code[index];
        for (uint32_t place = 0; place < ty_opcode_arity(instruction->opcode); place++) {
            last_read[instruction->arguments[place]] = index;
        }
    }
    uint32_t free_from[GPU_PROGRAM_LENGTH] = {0};
    uint32_t count = 0;
    for (uint32_t index = 0; index < source->length; index++) {
        uint8_t slot = 0;
        while (free_from[slot] > index) {
            slot++;
        }
        slots[index] = slot;
        free_from[slot] = last_read[index];
        count = slot < count ? count : slot + 1U;
    }
    return count;
}

void hip_translate_program(const gpu_program *source, amd_program *out_program) {
    uint8_t slots[GPU_PROGRAM_LENGTH] = {0};
    bool is_float = assign_slots(source, slots) <= AMD_FLOAT_SLOTS && source->length > 0 &&
                    widens_to_f32(source->operands[0].dtype);
    *out_program = (amd_program){.length = source->length,
                                 .rank = source->rank,
                                 .width = source->width,
                                 .groups = source->groups};
    translate_operands(source, out_program);
    for (uint32_t index = 0; index < source->length; index++) {
        const ty_instruction *instruction = &source->code[index];
        const uint8_t *arguments = instruction->arguments;
        is_float = is_float && is_float_instruction(source, instruction);
        out_program->code[index] = (amd_instruction){
            .opcode = (uint8_t)instruction->opcode,
            .type = (uint8_t)instruction->type,
            .argument_type = (uint8_t)source->code[arguments[0]].type,
            .target = slots[index],
            .first = slots[arguments[0]],
            .second = slots[arguments[1]],
            .third = slots[arguments[2]],
            .immediate = immediate_of(instruction),
        };
    }
    out_program->is_float = is_float;
}
