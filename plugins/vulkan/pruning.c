#include "pruning.h"

#include <stdlib.h>
#include <string.h>

/* SPIR-V's numbers. */
enum {
    HEADER_WORDS = 5,
    BOUND_WORD = 3,
    MERGE_WORDS = 3,
    BRANCH_WORDS = 4,
    DECORATION_SPEC_ID = 1,
    OP_TYPE_BOOL = 20,
    OP_TYPE_INT = 21,
    OP_CONSTANT_TRUE = 41,
    OP_CONSTANT = 43,
    OP_SPEC_CONSTANT_TRUE = 48,
    OP_SPEC_CONSTANT_FALSE = 49,
    OP_SPEC_CONSTANT = 50,
    OP_SPEC_CONSTANT_OP = 52,
    OP_DECORATE = 71,
    OP_LOGICAL_OR = 166,
    OP_LOGICAL_AND = 167,
    OP_LOGICAL_NOT = 168,
    OP_SELECT = 169,
    OP_EQUAL = 170,
    OP_NOT_EQUAL = 171,
    OP_UNSIGNED_GREATER = 172,
    OP_UNSIGNED_LESS = 176,
    OP_SHIFT_RIGHT = 194,
    OP_BITWISE_OR = 197,
    OP_BITWISE_AND = 199,
    OP_SELECTION_MERGE = 247,
    OP_BRANCH = 249,
    OP_BRANCH_CONDITIONAL = 250
};

typedef struct result {
    uint32_t value;
    bool is_known;
    bool is_word_type; /* a bool or a 32-bit integer */
    bool is_specialised;
} result;

/* Only the operations that the shaders' conditions use are known. */
static result fold(uint32_t operation, result left, result right) {
    uint32_t x = left.value;
    uint32_t y = right.value;
    result folded = {.is_known = left.is_known && right.is_known};
    switch (operation) {
    case OP_LOGICAL_OR:
    case OP_BITWISE_OR:
        folded.value = x | y;
        break;
    case OP_LOGICAL_AND:
    case OP_BITWISE_AND:
        folded.value = x & y;
        break;
    case OP_LOGICAL_NOT:
        folded.value = !x;
        break;
    case OP_EQUAL:
    case OP_NOT_EQUAL:
        folded.value = (x == y) == (operation == OP_EQUAL);
        break;
    case OP_UNSIGNED_GREATER:
        folded.value = x > y;
        break;
    case OP_UNSIGNED_LESS:
        folded.value = x < y;
        break;
    case OP_SHIFT_RIGHT:
        folded.value = x >> (y & 31);
        break;
    default:
        folded.is_known = false;
    }
    return folded;
}

/* Notes what a declaration says of its result. */
static void declare(result *results, const uint32_t *words, const uint32_t *constants,
                    uint32_t count) {
    uint32_t opcode = words[0] & 0xffff;
    if (opcode == OP_DECORATE && words[2] == DECORATION_SPEC_ID && words[3] < count) {
        results[words[1]] = (result){.value = constants[words[3]], .is_specialised = true};
    } else if (opcode == OP_TYPE_BOOL || (opcode == OP_TYPE_INT && words[2] == 32)) {
        results[words[1]].is_word_type = true;
    } else if (opcode < OP_CONSTANT_TRUE || opcode > OP_SPEC_CONSTANT_OP ||
               !results[words[1]].is_word_type) {
        return;
    } else if (opcode <= OP_CONSTANT) {
        uint32_t value = opcode == OP_CONSTANT ? words[3] : opcode == OP_CONSTANT_TRUE;
        results[words[2]] = (result){.value = value, .is_known = true};
    } else if (opcode == OP_SPEC_CONSTANT_OP && words[3] == OP_SELECT) {
        result condition = results[words[4]];
        results[words[2]] =
            condition.is_known ? results[words[condition.value ? 5 : 6]] : condition;
    } else if (opcode == OP_SPEC_CONSTANT_OP && words[3] >= OP_LOGICAL_OR) {
        uint32_t last = words[(words[0] >> 16) - 1];
        results[words[2]] = fold(words[3], results[words[4]], results[last]);
    } else if (opcode >= OP_SPEC_CONSTANT_TRUE && opcode <= OP_SPEC_CONSTANT) {
        result *constant = &results[words[2]];
        constant->is_known = constant->is_specialised;
        constant->value = opcode == OP_SPEC_CONSTANT ? constant->value : constant->value != 0;
    }
}

/* The label that a selection always goes to, or 0. One that could skip to its merge block is kept
   when its condition holds, since a phi there may name it. */
static uint32_t certain_target(const result *results, const uint32_t *merge) {
    const uint32_t *branch = merge + MERGE_WORDS;
    if ((merge[0] & 0xffff) != OP_SELECTION_MERGE ||
        branch[0] != (BRANCH_WORDS << 16 | OP_BRANCH_CONDITIONAL) || !results[branch[1]].is_known) {
        return 0;
    }
    return !results[branch[1]].value ? branch[3] : branch[3] != merge[1] ? branch[2] : 0;
}

uint32_t *vk_prune(const vk_shader_code *code, const uint32_t *constants, uint32_t count,
                   size_t *out_bytes) {
    result *results = calloc(code->words[BOUND_WORD], sizeof *results);
    uint32_t *pruned = results ? malloc(code->bytes) : NULL;
    if (!pruned) {
        free(results);
        return NULL;
    }
    memcpy(pruned, code->words, HEADER_WORDS * sizeof *pruned);
    uint32_t *next = pruned + HEADER_WORDS;
    const uint32_t *end = code->words + code->bytes / sizeof *pruned;
    for (const uint32_t *words = code->words + HEADER_WORDS; words < end;) {
        uint32_t length = words[0] >> 16;
        uint32_t target = certain_target(results, words);
        declare(results, words, constants, count);
        if (target) {
            *next++ = 2 << 16 | OP_BRANCH;
            *next++ = target;
            words += MERGE_WORDS + BRANCH_WORDS;
        } else {
            memcpy(next, words, length * sizeof *words);
            next += length;
            words += length;
        }
    }
    free(results);
    *out_bytes = (size_t)(next - pruned) * sizeof *pruned;
    return pruned;
}
