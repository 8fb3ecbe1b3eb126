/* Builds a dispatch: binds operands to slots over a shared index space, and simplifies that space.
   See shaders/interface.h. */
#ifndef VULKAN_LOWER_KERNEL_H
#define VULKAN_LOWER_KERNEL_H

#include "lower.h"

/* One node on its way to dispatches. The first failure sticks, and later calls do nothing. */
typedef struct vk_lowering {
    const vk_adapter *adapter;
    const ty_node *node;      /* with this run's extents */
    const ty_node *declared;  /* with their bounds */
    vk_scalars *scalars;      /* or NULL */
    uint32_t followed_extent; /* 1 + a scalar, as an extent of which the dispatches have links */
    ty_support *support;
    vk_dispatches *dispatches; /* NULL in a query */
    vk_scratch scratch;        /* the most that may be used */
    uint64_t scratch_used;
    ty_status status;
} vk_lowering;

typedef struct vk_view {
    ty_dtype dtype; /* 0 for an unused slot */
    uint32_t tensor;
    int64_t begin; /* the elements that are bound */
    int64_t end;
    int64_t offset;
    int64_t strides[TY_MAX_RANK];
    int64_t step; /* between columns */
    int64_t bias; /* of a position */
    /* 1 + a run-time scalar, which is a position's bias, or else moves the offset by this stride.
     */
    uint32_t scalar;
    int64_t scalar_stride;
    bool is_written; /* though it is an input's slot */
} vk_view;

/* Axes are outermost first. Together they make the rows. */
typedef struct vk_kernel {
    vk_variant variant;
    vk_parameters parameters; /* only `own` is filled by the caller */
    uint32_t rank;
    int64_t extents[TY_MAX_RANK];
    int64_t columns;
    vk_view views[SLOT_COUNT];
    uint32_t link_count;
    vk_link links[MAX_OWN_LINKS];
} vk_kernel;

enum { DEFAULT_THREADS = 128 };

#define vk_decline(lowering, ...)                                                                  \
    ((lowering)->status = TY_UNSUPPORTED, (void)ty_decline((lowering)->support, __VA_ARGS__))

static inline int64_t vk_divide_up(int64_t count, int64_t size) {
    return (count + size - 1) / size;
}

/* Says that the dispatches hold only for these values of the scalar numbered `scalar` - 1. */
void vk_narrow_scalar(vk_lowering *lowering, uint32_t scalar, int64_t lowest, int64_t highest);
/* The bytes of scratch that are still to be had. */
uint64_t vk_scratch_room(const vk_lowering *lowering);
/* A dense operand in the node's scratch, which grows to hold it. */
ty_operand vk_scratch_operand(vk_lowering *lowering, ty_dtype dtype, uint32_t rank,
                              const int64_t *shape);
/* The operand, as unsigned integers of the same size: for moving elements unchanged. Blocks
   become pairs of bytes. */
ty_operand vk_as_bits(const ty_operand *operand);

/* Starts with the shape of `space` as the rows, and one column. */
void vk_kernel_init(vk_kernel *kernel, vk_shader shader, const ty_operand *space);
/* Axis i of the operand follows axis i of the space, so this comes before any reshaping. */
void vk_kernel_bind(vk_kernel *kernel, uint32_t slot, const ty_operand *operand);
/* Makes a word of the kernel's parameters `base` plus the scalar numbered `scalar` - 1. */
void vk_kernel_link(vk_kernel *kernel, const void *word, uint32_t scalar, int64_t base);
/* Sets the program to the node's, with its inputs from `first_input` on bound from `first_slot` on.
   A node with no program passes its result through. */
void vk_kernel_set_program(vk_kernel *kernel, vk_lowering *lowering, uint32_t first_input,
                           uint32_t first_slot);
/* Sets the program to one instruction: TY_EXPR_RESULT, or TY_EXPR_INPUT of slot 0. */
void vk_kernel_pass_through(vk_kernel *kernel, ty_opcode opcode);

/* Makes the innermost `columns` positions of an axis the columns. */
void vk_kernel_take_columns(vk_kernel *kernel, uint32_t axis, int64_t columns);
void vk_kernel_swap_axes(vk_kernel *kernel, uint32_t first, uint32_t second);
/* Puts the axes in a slot's memory order. */
void vk_kernel_sort(vk_kernel *kernel, uint32_t slot);
/* Drops axes of extent 1, and joins neighbours that are one run in every slot. */
void vk_kernel_merge(vk_kernel *kernel);
/* Sorts by the output and merges, and makes the innermost axis the columns. */
void vk_kernel_flatten(vk_kernel *kernel);
/* Whether a view's rows all start at multiples of `elements`. */
bool vk_kernel_rows_aligned(const vk_kernel *kernel, uint32_t slot, int64_t elements);
/* Gives each thread as many adjacent columns as the output can take in a vector. */
void vk_kernel_choose_lanes(vk_kernel *kernel);
int64_t vk_kernel_rows(const vk_kernel *kernel);

void vk_emit(vk_lowering *lowering, const vk_kernel *kernel, int64_t groups);
/* With a thread for each of `items`. */
void vk_emit_items(vk_lowering *lowering, const vk_kernel *kernel, int64_t items);
/* With a thread for each row's every vector of lanes. */
void vk_emit_lanes(vk_lowering *lowering, const vk_kernel *kernel);

#endif
