#include "vector.h"

#define TEXT(isa) TEXT_OF(isa)
#define TEXT_OF(isa) #isa
#define KERNEL_ENTRY(result, name, parameters) .name = KERNEL(name),

/* For each cycle of the base clock: two multiply-add units, a little faster than that clock and not
   always busy. SSE2 has none, and so does half the work. */
#if LANES > 4 || defined(NEON)
#define FLOPS_PER_LANE 4.2
#else
#define FLOPS_PER_LANE 2.0
#endif

#define COMMON_ENTRIES                                                                             \
    .lanes = LANES, .panel = LANES * PANEL_VECTORS, .flops_per_cycle = LANES * FLOPS_PER_LANE,     \
    CPU_KERNEL_TABLE(KERNEL_ENTRY)

const cpu_kernels KERNEL(kernels) = {.name = TEXT(CPU_ISA), COMMON_ENTRIES};
#if LANES > 4
const cpu_kernels KERNEL(kernels_vnni) = {
    .name = TEXT(CPU_ISA) "-vnni", .fused_dots = true, COMMON_ENTRIES};
#endif
#if defined(NEON)
const cpu_kernels KERNEL(kernels_dot) = {.name = "neon-dot", .fused_dots = true, COMMON_ENTRIES};
#endif
#if LANES == 16
const cpu_kernels KERNEL(kernels_amx) = {.name = "amx",
                                         .fused_dots = true,
                                         .round_bf16 = KERNEL(round_bf16),
                                         .multiply_amx = KERNEL(multiply_amx),
                                         COMMON_ENTRIES};
#endif
