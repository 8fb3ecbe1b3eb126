/* What the operating system and the processor say about this machine. */
#ifndef CPU_MACHINE_H
#define CPU_MACHINE_H

#include "kernels/kernels.h"

/* In the order of the `isa` option's choices. */
typedef enum cpu_isa {
    CPU_ISA_AUTO,
    CPU_ISA_PORTABLE,
    CPU_ISA_AVX2,
    CPU_ISA_AVX2_VNNI,
    CPU_ISA_AVX512,
    CPU_ISA_AVX512_VNNI,
    CPU_ISA_AMX,
    CPU_ISA_NEON,
    CPU_ISA_NEON_DOT,
    CPU_ISA_COUNT
} cpu_isa;

/* NULL if this processor cannot run them. */
const cpu_kernels *cpu_machine_kernels(cpu_isa isa);

typedef struct cpu_processor {
    char name[96];
    double hertz;
} cpu_processor;

cpu_processor cpu_machine_processor(void);

/* The machine's memory, held to the limits of this process's cgroups. 0 is unknown. */
void cpu_machine_memory(uint64_t *out_total, uint64_t *out_available);

#endif
