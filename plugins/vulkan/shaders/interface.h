/* What the host and the shaders agree on. This file is both C and GLSL, so its structs hold only
   what std140 lays out as C does: 32-bit scalars, and vectors at multiples of 16 bytes.

   A dispatch sees its operands in numbered slots, over one index space of rows and columns. A row
   number unfolds into up to eight axes. Offsets are in elements and wrap at 32 bits, which is exact
   for negative strides too, since no binding exceeds 4 GiB. */
#ifndef VULKAN_INTERFACE_H
#define VULKAN_INTERFACE_H

#ifndef VULKAN
#include <stdint.h>
typedef unsigned int uint;
typedef uint32_t uvec4[4];
#endif

#define INPUT_SLOTS 12u
#define SLOT_OUTPUT 12u
#define SLOT_COUNT 14u
#define BINDING_COUNT 15u /* the parameters, then each slot */
#define MAX_LANES 8u
#define BLOCK_GROUP 32 /* block-quantised weights that are packed together */
#define STRIP 8u       /* columns whose packed blocks are interleaved */

/* A slot with no memory, whose value is its offset plus its bias: an index or a run-time scalar. */
#define TYPE_POSITION 15u

/* How a slot's lanes, which are adjacent columns, are reached. */
#define ACCESS_STRIDED 0u
#define ACCESS_VECTOR 1u
#define ACCESS_BROADCAST 2u

struct vk_slot {
    uint offset;
    uint step; /* between columns */
    uint bias_low;
    uint bias_high;
    uvec4 strides[2]; /* of the row axes, innermost first */
};

struct vk_space {
    uvec4 extents[2]; /* innermost first */
    uint groups;
    uint rows;
    uint columns;
    uint packed_groups; /* in each plane of packed block-quantised weights */
};

/* Specialisation constants. */
#define ID_THREADS 0
#define ID_RANK 1
#define ID_LANES 2
#define ID_TYPES 3  /* two words, four bits a slot */
#define ID_ACCESS 5 /* two bits a slot */
#define ID_PACKS_TO_EVEN 6
#define ID_BLOCK_TYPE 7 /* of the slot that holds block-quantised weights; 0 if none does */
#define ID_BLOCKS_PACKED 8
#define ID_FIRST_INPUT 9 /* the slots that the program reads */
#define ID_INPUT_END 10
#define ID_PROGRAM_LENGTH 11
#define ID_PROGRAM_TYPE 12   /* the register type of its last value */
#define ID_REGISTER_TYPES 13 /* a bit for each that occurs */
#define ID_OPCODES 14        /* four words, a bit for each that occurs */
#define ID_OWN 18            /* sixteen that each shader defines, below */
#define ID_PROGRAM 34        /* three words an instruction: code, and the immediate's halves */

/* An instruction's code: the opcode, its arguments' register type, and three arguments. */
#define CODE_TYPE_SHIFT 8u
#define CODE_ARGUMENT_SHIFT 12u
#define CODE_ARGUMENT_BITS 6u

/* elementwise.comp */
struct vk_elementwise {
    uint parts; /* of a split product, in slot 0, whose sum is the program's result */
    uint part_stride;
};
#define ID_SUMS_PARTS (ID_OWN + 0)

/* transpose.comp: the second tiled axis, along which the input is contiguous. */
struct vk_transpose {
    uint extent;
    uint input_stride;
    uint output_stride;
};
#define TRANSPOSE_TILE 32u

/* The products, and window.comp. Spatial vectors are innermost first. */
struct vk_product {
    uvec4 input_extents;
    uvec4 output_extents;
    uvec4 strides;
    uvec4 dilations;
    uvec4 pads;
    uvec4 padded_extents;
    uvec4 a_strides; /* w: between samples, or between the rows of a matrix */
    uvec4 b_strides; /* w: between columns */
    uint a_depth_stride;
    uint b_depth_stride;
    uint rows; /* of one product of the batch */
    uint depth;
    uint part_depth;
    uint parts;
    uint part_stride;
    uint group_columns; /* window.comp: output channels in a group */
    float epsilon;      /* of a fused norm */
};
#define ID_TILE_ROWS (ID_OWN + 0)
#define ID_TILE_COLUMNS (ID_OWN + 1)
#define ID_TILE_DEPTH (ID_OWN + 2)
#define ID_GRID_ROWS (ID_OWN + 3) /* of threads or subgroups, down a tile */
#define ID_STAGES (ID_OWN + 4)
#define ID_A_LAYOUT (ID_OWN + 5)
#define ID_B_LAYOUT (ID_OWN + 6)
#define ID_SPATIAL (ID_OWN + 7) /* 0 for a matmul */
#define ID_CHANNELS (ID_OWN + 8)
#define ID_KERNEL (ID_OWN + 9)      /* three words */
#define ID_FRAGMENT (ID_OWN + 12)   /* a cooperative matrix's side */
#define ID_SUBGROUPS (ID_OWN + 13)  /* in a workgroup */
#define ID_SLICE_ROWS (ID_OWN + 14) /* that pass through shared memory to the epilogue at once */
/* product_nv2.comp has no window, and uses these instead. */
#define ID_A_PITCH (ID_OWN + 8)
#define ID_B_PITCH (ID_OWN + 9)
#define ID_MATRIX_SLOT (ID_OWN + 10)
#define ID_ROW_INVARIANT (ID_OWN + 11)
#define ID_CLAMPS (ID_OWN + 15)
/* So do matvec.comp and matvec_packed.comp. */
#define ID_DEPTH (ID_OWN + 2)
#define ID_NORMALISES (ID_OWN + 8)
#define ID_TWIN_ARGUMENT (ID_OWN + 9) /* the program's slot for the twin's sums; 0 for none */
#define ID_COLUMNS (ID_OWN + 10)
#define ID_DIGITS (ID_OWN + 11)
#define SLOT_TWIN 10u
#define SLOT_NORM_SCALE 11u
/* window.comp has no tile. */
#define ID_WINDOW_OP (ID_OWN + 0)
#define ID_POOL_KIND (ID_OWN + 1)

#define LAYOUT_DEPTH_VECTORS 0u /* aligned, and contiguous along the depth */
#define LAYOUT_DEPTH_FIRST 1u   /* any strides, the depth's being the smaller */
#define LAYOUT_DEPTH_LAST 2u

/* The attention shaders. Rows are heads, and columns those of the output. */
struct vk_attention {
    uint queries;
    uint keys;
    uint query_stride;
    uint key_stride;
    uint value_stride;
    uint mask_stride; /* between queries; its step is between keys */
    uint output_stride;
    int causal_offset; /* query i sees the keys up to i + this */
    float scale;
    uint parts; /* that the keys are split into */
    /* attention_store.glsl */
    uint position;
    uint sharing; /* heads in a group */
    uint pairs;
    uint interleaved;
};
#define ID_KEY_WIDTH (ID_OWN + 2)
#define ID_VALUE_WIDTH (ID_OWN + 3)
#define ID_MASK (ID_OWN + 4)
#define ID_CAUSAL (ID_OWN + 5)
#define ID_ALIGNED (ID_OWN + 6) /* a bit for each of q, k and v that can be read in vectors */
#define ID_TEAM (ID_OWN + 7)    /* threads that share a key */
#define ID_SPLITS_KEYS (ID_OWN + 8)

#define SLOT_NEW_KEY 4u
#define SLOT_NEW_VALUE 5u
#define SLOT_QUERY_ANGLES 6u /* two slots */
#define SLOT_KEY_ANGLES 8u

#define MASK_NONE 0u
#define MASK_KEYS 1u /* the same for every query */
#define MASK_FULL 2u

/* rotary.comp */
struct vk_rotary {
    uint pairs;
    uint interleaved;
};

/* normalise.comp */
struct vk_normalise {
    float epsilon;
};
#define ID_NORMALISATION (ID_OWN + 0)
#define NORMALISE_LAYER 0u
#define NORMALISE_RMS 1u
#define NORMALISE_SOFTMAX 2u
#define NORMALISE_LOG_SOFTMAX 3u

/* reduce.comp. Rows are outputs. */
struct vk_reduce {
    uvec4 extents[2]; /* of the reduced axes, innermost first */
    uvec4 strides[2];
    uint count;
    uint part_count; /* elements in a part */
    uint parts;
    uint part_stride;
    uint team; /* threads that share an output */
    uint team_is_adjacent;
    float scale;
};
#define ID_COMBINE (ID_OWN + 0)
#define ID_REDUCED_RANK (ID_OWN + 1)
#define ID_FINDS (ID_OWN + 2)
#define ID_HAS_CANDIDATES (ID_OWN + 3) /* slot 1 lists the only positions to look at */
#define FIND_VALUE 0u
#define FIND_FIRST 1u
#define FIND_LAST 2u

/* gather.comp, line.comp and expand.comp */
struct vk_indexing {
    uvec4 source_extents[2]; /* pad and upsample, innermost first */
    uvec4 amounts[2];        /* leading padding, or factors */
    uint extent;             /* of the indexed axis; for top-k, the outputs' */
    uint stride;
    uint value_low;
    uint value_high;
    uint mode; /* a padding mode, or a scan's flags */
};
#define ID_INDEXING_OP (ID_OWN + 1)

/* fft.comp: one pass along the columns. */
struct vk_fft {
    uint radix;
    uint done;      /* the product of the earlier passes' radices */
    uint inner;     /* adjacent threads take this many rows before the next butterfly */
    float rotation; /* the exponent's sign */
    float scale;
};
#define ID_RADIX (ID_OWN + 0) /* 0 for a large one, which is summed an output at a time */

#endif
