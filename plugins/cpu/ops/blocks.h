/* Between GGUF's blocks and the packed ones that kernels/blocks.h describes. */
#ifndef CPU_OPS_BLOCKS_H
#define CPU_OPS_BLOCKS_H

#include "kernels/kernels.h"

enum { CPU_MAX_BLOCK_LENGTH = 256, CPU_MAX_BLOCK_BYTES = 210 };

/* Packs `count` blocks of each of `columns` columns, which lie `stride` bytes apart. The rest of
   the panel is zeros. */
void cpu_blocks_pack(const cpu_kernels *kernels, ty_dtype dtype, char *packed, const char *source,
                     int64_t stride, int64_t columns, int64_t count);

/* Recovers one column's block from a packed one. */
void cpu_blocks_unpack(const cpu_kernels *kernels, ty_dtype dtype, char *block, const char *packed,
                       int64_t column);

#endif
