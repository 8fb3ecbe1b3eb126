/* The parameters of a kernel that is compiled ahead of time, shared by the host's C and the
   kernels' C++. What NVIDIA's kernels are specialised for arrives here at run time. */
#ifndef TENSORYARD_GPU_AMD_CALL_H
#define TENSORYARD_GPU_AMD_CALL_H

#include "../arguments.h"

enum {
    AMD_ARGUMENT_BYTES = 1216,
    AMD_OPERANDS = 24,
    AMD_INSTRUCTIONS = TY_MAX_INSTRUCTIONS + 8,
    /* Each value must be read, three at a time at best, so no program keeps more alive. */
    AMD_SLOTS = 2 * AMD_INSTRUCTIONS / 3 + 1,
    AMD_FLOAT_SLOTS = 4
};

typedef struct amd_settings {
    uint32_t constants[GPU_CONSTANT_COUNT];
    uint32_t first_block, blocks, threads;
    uint32_t unused[5];
} amd_settings;

/* The first parameter of every kernel. */
typedef struct amd_call {
    unsigned char arguments[AMD_ARGUMENT_BYTES];
    amd_settings settings;
} amd_call;

/* Fields are packed into words, since a scalar unit loads nothing smaller. */
typedef struct amd_operand {
    uint32_t dtype : 8, bytes : 8;
    uint32_t axes : 8;       /* bit i is set if it moves along axis i */
    uint32_t first_word : 8; /* its address; its strides follow */
    uint32_t is_counter : 1;
    uint32_t is_vector : 1; /* four neighbours are one aligned access */
} amd_operand;

/* Values live in slots, which are used again. */
typedef struct amd_instruction {
    uint32_t opcode : 8, type : 8, argument_type : 8, target : 8;
    uint32_t first : 8, second : 8, third : 8;
    uint64_t immediate; /* a constant's bits, an input's operand, or a cast's type */
} amd_instruction;

/* The second parameter of a kernel with a program. See gpu_program for the words. */
typedef struct amd_program {
    uint32_t length, rank, width, groups;
    uint64_t is_float; /* the fast interpreter can run it */
    amd_operand operands[AMD_OPERANDS];
    uint64_t words[GPU_PROGRAM_WORDS];
    amd_instruction code[AMD_INSTRUCTIONS];
} amd_program;

typedef struct amd_parameters {
    amd_call call;
    amd_program program;
} amd_parameters;

#endif
