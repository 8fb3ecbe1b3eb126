#include "ops.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { VENDOR_NVIDIA = 0x10de };

static uint64_t scratch_start(const vk_lowering *lowering) {
    return (uint64_t)vk_divide_up((int64_t)lowering->scratch_used, TENSOR_ALIGNMENT) *
           TENSOR_ALIGNMENT;
}

uint64_t vk_scratch_room(const vk_lowering *lowering) {
    uint64_t start = scratch_start(lowering);
    return start < lowering->scratch.bytes ? lowering->scratch.bytes - start : 0;
}

ty_operand vk_scratch_operand(vk_lowering *lowering, ty_dtype dtype, uint32_t rank,
                              const int64_t *shape) {
    ty_operand operand = ty_operand_dense(dtype, rank, shape);
    operand.tensor = lowering->scratch.tensor;
    operand.offset = (int64_t)scratch_start(lowering) / ty_dtype_bytes(dtype, 1);
    uint64_t bytes = scratch_start(lowering) + ty_operand_span(&operand);
    lowering->scratch_used = bytes;
    if (bytes > lowering->support->scratch_bytes) {
        lowering->support->scratch_bytes = bytes;
    }
    if (lowering->dispatches && bytes > lowering->scratch.bytes) {
        vk_decline(lowering, "it needs %s of scratch", ty_bytes_text(bytes).text);
    }
    return operand;
}

ty_operand vk_as_bits(const ty_operand *operand) {
    static const ty_dtype by_size[] = {[1] = TY_U8, [2] = TY_U16, [4] = TY_U32, [8] = TY_U64};
    if (ty_dtype_is_quantised(operand->dtype)) {
        return vk_blocks_as(operand, TY_U16);
    }
    ty_operand bits = *operand;
    bits.dtype = by_size[ty_dtype_bytes(operand->dtype, 1)];
    return bits;
}

void vk_kernel_init(vk_kernel *kernel, vk_shader shader, const ty_operand *space) {
    memset(kernel, 0, sizeof *kernel);
    kernel->variant.shader = shader;
    kernel->variant.constants[ID_THREADS] = DEFAULT_THREADS;
    kernel->variant.constants[ID_LANES] = 1;
    kernel->rank = space->rank;
    kernel->columns = 1;
    memcpy(kernel->extents, space->shape, sizeof kernel->extents);
}

void vk_kernel_bind(vk_kernel *kernel, uint32_t slot, const ty_operand *operand) {
    vk_view *view = &kernel->views[slot];
    *view =
        (vk_view){.dtype = operand->dtype, .tensor = operand->tensor, .offset = operand->offset};
    ty_operand_range(operand, &view->begin, &view->end);
    for (uint32_t axis = 0; axis < operand->rank; axis++) {
        view->strides[axis] = operand->shape[axis] > 1 ? operand->strides[axis] : 0;
    }
}

static vk_link link_to(const vk_parameters *parameters, const void *word, uint32_t scalar) {
    return (vk_link){.byte = (uint32_t)((const char *)word - (const char *)parameters),
                     .scalar = scalar - 1,
                     .factor = 1};
}

void vk_kernel_link(vk_kernel *kernel, const void *word, uint32_t scalar, int64_t base) {
    vk_link *link = &kernel->links[kernel->link_count++];
    *link = link_to(&kernel->parameters, word, scalar);
    link->base = (uint32_t)base;
}

void vk_kernel_take_columns(vk_kernel *kernel, uint32_t axis, int64_t columns) {
    kernel->columns = columns;
    kernel->extents[axis] = columns ? kernel->extents[axis] / columns : 1;
    for (vk_view *view = kernel->views; view < kernel->views + SLOT_COUNT; view++) {
        view->step = view->strides[axis];
        view->strides[axis] = kernel->extents[axis] > 1 ? view->step * columns : 0;
    }
}

static void swap(int64_t *values, uint32_t first, uint32_t second) {
    int64_t held = values[first];
    values[first] = values[second];
    values[second] = held;
}

void vk_kernel_swap_axes(vk_kernel *kernel, uint32_t first, uint32_t second) {
    swap(kernel->extents, first, second);
    for (uint32_t slot = 0; slot < SLOT_COUNT; slot++) {
        swap(kernel->views[slot].strides, first, second);
    }
}

void vk_kernel_sort(vk_kernel *kernel, uint32_t slot) {
    const int64_t *strides = kernel->views[slot].strides;
    for (uint32_t next = 1; next < kernel->rank; next++) {
        for (uint32_t axis = next; axis > 0 && llabs(strides[axis - 1]) < llabs(strides[axis]);
             axis--) {
            vk_kernel_swap_axes(kernel, axis - 1, axis);
        }
    }
}

static bool continues(const vk_kernel *kernel, uint32_t outer, uint32_t inner) {
    for (const vk_view *view = kernel->views; view < kernel->views + SLOT_COUNT; view++) {
        if (view->strides[outer] != view->strides[inner] * kernel->extents[inner]) {
            return false;
        }
    }
    return true;
}

void vk_kernel_merge(vk_kernel *kernel) {
    uint32_t rank = 0;
    for (uint32_t axis = 0; axis < kernel->rank; axis++) {
        int64_t extent = kernel->extents[axis];
        if (extent == 1) {
            continue;
        }
        if (rank && continues(kernel, rank - 1, axis)) {
            extent *= kernel->extents[--rank];
        }
        vk_kernel_swap_axes(kernel, rank, axis);
        kernel->extents[rank++] = extent;
    }
    kernel->rank = rank;
}

void vk_kernel_flatten(vk_kernel *kernel) {
    vk_kernel_sort(kernel, SLOT_OUTPUT);
    vk_kernel_merge(kernel);
    if (kernel->rank) {
        vk_kernel_take_columns(kernel, kernel->rank - 1, kernel->extents[kernel->rank - 1]);
        kernel->rank--;
    }
}

bool vk_kernel_rows_aligned(const vk_kernel *kernel, uint32_t slot, int64_t elements) {
    const vk_view *view = &kernel->views[slot];
    bool aligned = view->offset % elements == 0 && view->scalar_stride % elements == 0;
    for (uint32_t axis = 0; axis < kernel->rank; axis++) {
        aligned &= view->strides[axis] % elements == 0;
    }
    return aligned;
}

static uint32_t access_of(const vk_kernel *kernel, uint32_t slot, uint32_t lanes) {
    const vk_view *view = &kernel->views[slot];
    if (view->step == 1 && view->dtype != TYPE_POSITION &&
        vk_kernel_rows_aligned(kernel, slot, lanes)) {
        return ACCESS_VECTOR;
    }
    return view->step == 0 ? ACCESS_BROADCAST : ACCESS_STRIDED;
}

void vk_kernel_choose_lanes(vk_kernel *kernel) {
    int64_t output_size = ty_dtype_bytes(kernel->views[SLOT_OUTPUT].dtype, 1);
    uint32_t lanes = output_size <= 2 ? 8 : 4;
    for (const vk_view *view = kernel->views; view < kernel->views + INPUT_SLOTS; view++) {
        if (view->dtype && view->dtype != TYPE_POSITION && ty_dtype_bytes(view->dtype, 1) == 8) {
            lanes = 4;
        }
    }
    while (lanes > 1 &&
           (kernel->columns % lanes || access_of(kernel, SLOT_OUTPUT, lanes) != ACCESS_VECTOR)) {
        lanes = lanes == 8 ? 4 : 1;
    }
    kernel->variant.constants[ID_LANES] = lanes;
}

int64_t vk_kernel_rows(const vk_kernel *kernel) {
    int64_t rows = 1;
    for (uint32_t axis = 0; axis < kernel->rank; axis++) {
        rows *= kernel->extents[axis];
    }
    return rows;
}

/* A descriptor starts at an aligned byte, up to a few elements before the view. */
static vk_binding binding_of(const vk_adapter *adapter, const vk_view *view) {
    if (!view->dtype || view->dtype == TYPE_POSITION || view->begin == view->end) {
        return (vk_binding){0};
    }
    uint64_t offset = (uint64_t)ty_dtype_bytes(view->dtype, view->begin) /
                      adapter->binding_alignment * adapter->binding_alignment;
    return (vk_binding){.tensor = view->tensor,
                        .offset = offset,
                        .bytes = (uint64_t)ty_dtype_bytes(view->dtype, view->end) - offset};
}

/* The host keeps spans within the limit, but does not know of the bytes that alignment adds. So a
   query accepts a span far over the limit, which the host will cut. */
static void check_bindings(vk_lowering *lowering, const vk_kernel *kernel) {
    uint64_t limit = lowering->adapter->properties.limits.maxStorageBufferRange;
    for (const vk_view *view = kernel->views; view < kernel->views + SLOT_COUNT; view++) {
        uint64_t bytes = binding_of(lowering->adapter, view).bytes;
        if (bytes > limit &&
            (lowering->dispatches ||
             (uint64_t)ty_dtype_bytes(view->dtype, view->end - view->begin) <= limit)) {
            vk_decline(lowering, "an operand needs a binding of %llu bytes, and the limit is %llu",
                       (unsigned long long)bytes, (unsigned long long)limit);
        }
    }
}

static void fill_slot(const vk_adapter *adapter, const vk_kernel *kernel, uint32_t slot,
                      vk_dispatch *dispatch) {
    const vk_view *view = &kernel->views[slot];
    struct vk_slot *target = &dispatch->parameters.slots[slot];
    uint32_t *constants = dispatch->variant.constants;
    vk_binding binding = binding_of(adapter, view);
    int64_t skipped = binding.bytes ? (int64_t)binding.offset / ty_dtype_bytes(view->dtype, 1) : 0;
    binding.is_written = slot >= SLOT_OUTPUT || view->is_written;
    dispatch->bindings[slot] = binding;
    target->offset = (uint32_t)(view->offset - skipped);
    target->step = (uint32_t)view->step;
    target->bias_low = (uint32_t)view->bias;
    target->bias_high = (uint32_t)((uint64_t)view->bias >> 32);
    for (uint32_t axis = 0; axis < kernel->rank; axis++) {
        target->strides[axis / 4][axis % 4] = (uint32_t)view->strides[kernel->rank - 1 - axis];
    }
    if (view->scalar) {
        bool is_position = view->dtype == TYPE_POSITION;
        vk_link *link = &dispatch->links[dispatch->link_count++];
        *link = link_to(&dispatch->parameters, is_position ? &target->bias_low : &target->offset,
                        view->scalar);
        link->is_wide = is_position;
        link->base = target->offset;
        link->factor = (uint32_t)view->scalar_stride;
    }
    constants[ID_TYPES + slot / 8] |= view->dtype << (slot % 8 * 4);
    constants[ID_ACCESS] |= access_of(kernel, slot, constants[ID_LANES]) << (slot * 2);
}

static vk_dispatch *append(vk_dispatches *list) {
    if (list->count == list->capacity) {
        uint32_t capacity = list->capacity ? 2 * list->capacity : 4;
        vk_dispatch *grown = realloc(list->items, capacity * sizeof *grown);
        if (!grown) {
            return NULL;
        }
        list->items = grown;
        list->capacity = capacity;
    }
    return &list->items[list->count++];
}

void vk_emit(vk_lowering *lowering, const vk_kernel *kernel, int64_t groups) {
    if (lowering->status == TY_OK) {
        check_bindings(lowering, kernel);
    }
    if (lowering->status != TY_OK || !lowering->dispatches || groups == 0) {
        return;
    }
    vk_dispatch *dispatch = append(lowering->dispatches);
    if (!dispatch) {
        lowering->status = TY_OUT_OF_MEMORY;
        return;
    }
    *dispatch = (vk_dispatch){.variant = kernel->variant, .parameters = kernel->parameters};
    dispatch->link_count = kernel->link_count;
    memcpy(dispatch->links, kernel->links, sizeof kernel->links);
    const char *name = lowering->node->name;
    size_t length = strlen(name);
    snprintf(dispatch->label, sizeof dispatch->label, "%s",
             length < sizeof dispatch->label ? name : name + length + 1 - sizeof dispatch->label);
    dispatch->variant.constants[ID_RANK] = kernel->rank;
    dispatch->variant.constants[ID_PACKS_TO_EVEN] =
        lowering->adapter->properties.vendorID == VENDOR_NVIDIA;
    struct vk_space *space = &dispatch->parameters.space;
    space->groups = (uint32_t)groups;
    space->rows = (uint32_t)vk_kernel_rows(kernel);
    space->columns = (uint32_t)kernel->columns;
    for (uint32_t axis = 0; axis < kernel->rank; axis++) {
        space->extents[axis / 4][axis % 4] = (uint32_t)kernel->extents[kernel->rank - 1 - axis];
    }
    for (uint32_t slot = 0; slot < SLOT_COUNT; slot++) {
        fill_slot(lowering->adapter, kernel, slot, dispatch);
    }
}

void vk_emit_items(vk_lowering *lowering, const vk_kernel *kernel, int64_t items) {
    vk_emit(lowering, kernel, vk_divide_up(items, kernel->variant.constants[ID_THREADS]));
}

void vk_emit_lanes(vk_lowering *lowering, const vk_kernel *kernel) {
    vk_emit_items(lowering, kernel,
                  vk_kernel_rows(kernel) * kernel->columns / kernel->variant.constants[ID_LANES]);
}
