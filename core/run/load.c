/* Loading weights: one constant at a time, and a large one in slices whose source pages are dropped
   as they are done, so that no weight is resident twice for long. */
#include "run/weights.h"

#include <stdlib.h>

enum { SLICE_BYTES = 8 << 20 };

typedef struct loader {
    ty_preparation *attempt;
    const ty_flat_graph *graph;
    uint64_t *revisions; /* by tensor; NULL if no weight was ever replaced */
    uint64_t done_bytes;
    uint64_t total_bytes;
    void *staging; /* SLICE_BYTES, made when first needed */

    /* The weight in hand. */
    ty_flat_contents contents;
    ty_queue *queue; /* NULL where it goes to host memory */
    ty_address target;
} loader;

static ty_status advance(loader *load, uint64_t bytes, ty_error *error) {
    load->done_bytes += bytes;
    return ty_watch_report(&load->attempt->session->executor.watch, TY_STAGE_LOADING,
                           load->done_bytes, load->total_bytes, error);
}

/* A weight whose source was replaced is loaded over its old contents. */
static bool is_due(const loader *load, uint32_t number) {
    const ty_prepared *prepared = load->attempt->prepared;
    uint32_t tensor = prepared->plan->weights[number].source.tensor;
    return !prepared->weight_blocks[number]->loaded ||
           (load->revisions != NULL &&
            prepared->residents[number]->revision < load->revisions[tensor]);
}

static uint64_t first_byte(const ty_operand *operand) {
    int64_t begin = 0;
    int64_t end = 0;
    ty_operand_range(operand, &begin, &end);
    return (uint64_t)ty_dtype_bytes(operand->dtype, begin);
}

static void drop_source(const loader *load, const ty_operand *source) {
    ty_flat_drop(load->graph, source->tensor, &load->contents, first_byte(source),
                 ty_operand_span(source));
}

/* A broadcast axis is held once. */
static void remove_broadcasts(ty_operand *held, ty_operand *source) {
    for (uint32_t axis = 0; axis < held->rank; axis++) {
        if (held->strides[axis] == 0) {
            held->shape[axis] = 1;
            source->shape[axis] = 1;
        }
    }
}

static bool same_bytes(const ty_operand *held, const ty_operand *source) {
    bool same = held->dtype == source->dtype;
    for (uint32_t axis = 0; axis < held->rank; axis++) {
        same &= held->shape[axis] == 1 || held->strides[axis] == source->strides[axis];
    }
    return same;
}

static ty_status upload_slice(loader *load, const ty_operand *held, const ty_operand *source,
                              ty_error *error) {
    uint64_t start = first_byte(held);
    void *host = (char *)load->contents.data + first_byte(source);
    if (!same_bytes(held, source)) {
        if (load->staging == NULL) {
            load->staging = malloc(SLICE_BYTES);
        }
        if (load->staging == NULL) {
            return ty_preparation_out_of_memory(error);
        }
        ty_operand staged = *held;
        int64_t begin = 0;
        int64_t end = 0;
        ty_operand_range(held, &begin, &end);
        staged.offset -= begin;
        host = load->staging;
        ty_operand_copy(&staged, host, source, load->contents.data);
    }
    ty_address target = {load->target.buffer, load->target.offset + start};
    return ty_queue_copy_now(load->queue, TY_COPY_TO_DEVICE, host, target, ty_operand_span(held),
                             error);
}

/* Cutting a compact window along this axis leaves compact windows. */
static uint32_t outermost_axis(const ty_operand *held) {
    uint32_t outermost = 0;
    int64_t widest = 0;
    for (uint32_t axis = 0; axis < held->rank; axis++) {
        if (held->shape[axis] > 1 && llabs(held->strides[axis]) > widest) {
            widest = llabs(held->strides[axis]);
            outermost = axis;
        }
    }
    return outermost;
}

static ty_status copy_window(loader *load, const ty_operand *held, const ty_operand *source,
                             ty_error *error) {
    uint64_t bytes = ty_operand_span(held);
    if (bytes <= SLICE_BYTES) {
        if (load->queue != NULL) {
            TY_TRY(upload_slice(load, held, source, error));
        } else {
            ty_operand_copy(held, ty_address_pointer(load->target), source, load->contents.data);
        }
        drop_source(load, source);
        return advance(load, bytes, error);
    }
    uint32_t axis = outermost_axis(held);
    int64_t extent = held->shape[axis];
    int64_t granule = held->strides[axis] == 1 ? ty_dtype_lookup(source->dtype)->block_elements : 1;
    int64_t granules = (int64_t)(SLICE_BYTES / (bytes / (uint64_t)(extent / granule)));
    int64_t step = (granules > 1 ? granules : 1) * granule;
    for (int64_t begin = 0; begin < extent; begin += step) {
        int64_t end = extent - begin < step ? extent : begin + step;
        ty_operand held_part = *held;
        ty_operand source_part = *source;
        ty_operand_narrow(&held_part, axis, begin, end);
        ty_operand_narrow(&source_part, axis, begin, end);
        TY_TRY(copy_window(load, &held_part, &source_part, error));
    }
    return TY_OK;
}

/* Packs in place where the target is host memory that is aligned as the ABI promises. */
static ty_status pack_window(loader *load, const ty_planned_weight *weight,
                             const ty_operand *window, const void *data, ty_error *error) {
    ty_driver *packer = ty_driver_of(weight->device);
    if (load->queue != NULL && load->queue->driver == packer &&
        packer->backend->packing.upload != NULL) {
        return ty_queue_pack_now(load->queue, &weight->packing, window, data, load->target, error);
    }
    if (load->queue == NULL &&
        (uintptr_t)ty_address_pointer(load->target) % TY_HOST_ALIGNMENT == 0) {
        return ty_driver_pack(packer, &weight->packing, window, data,
                              ty_address_pointer(load->target), error);
    }
    void *packed = NULL;
    size_t bytes = (size_t)weight->packing.bytes;
    if (posix_memalign(&packed, TY_HOST_ALIGNMENT, bytes) != 0) {
        return ty_preparation_out_of_memory(error);
    }
    ty_status status = ty_driver_pack(packer, &weight->packing, window, data, packed, error);
    if (status == TY_OK && load->queue != NULL) {
        status =
            ty_queue_copy_now(load->queue, TY_COPY_TO_DEVICE, packed, load->target, bytes, error);
    } else if (status == TY_OK) {
        memcpy(ty_address_pointer(load->target), packed, bytes);
    }
    free(packed);
    return status;
}

static ty_status load_weight(loader *load, uint32_t number, ty_error *error) {
    const ty_prepared *prepared = load->attempt->prepared;
    const ty_planned_weight *weight = &prepared->plan->weights[number];
    const ty_memory *memory = &prepared->weight_blocks[number]->memory;
    load->target = (ty_address){memory->buffer, prepared->residents[number]->offset};
    load->queue =
        memory->driver->host_memory
            ? NULL
            : ty_preparation_queue(load->attempt, ty_weight_place(prepared->plan, number));
    ty_operand whole_held = weight->held;
    ty_operand whole_source = weight->source;
    whole_held.packing = 0;
    whole_source.packing = 0;
    ty_operand held = whole_held;
    ty_operand source = whole_source;
    remove_broadcasts(&held, &source);

    uint64_t end = load->done_bytes + weight->bytes;
    ty_status status = TY_OK;
    if (weight->packing.layout == 0) {
        status = copy_window(load, &held, &source, error);
    } else if (held.dtype == source.dtype) {
        status = pack_window(load, weight, &whole_source, load->contents.data, error);
    } else {
        void *converted = malloc((size_t)ty_operand_span(&held));
        if (converted == NULL) {
            return ty_preparation_out_of_memory(error);
        }
        ty_operand_copy(&held, converted, &source, load->contents.data);
        drop_source(load, &source);
        status = pack_window(load, weight, &whole_held, converted, error);
        free(converted);
    }
    if (status == TY_OK && load->done_bytes < end) {
        drop_source(load, &source);
        status = advance(load, end - load->done_bytes, error);
    }
    return status;
}

/* Loads those of the weights [first, end) that are missing, which are all windows on one constant.
 */
static ty_status load_constant(loader *load, uint32_t first, uint32_t end, ty_error *error) {
    const ty_prepared *prepared = load->attempt->prepared;
    while (first < end && !is_due(load, first)) {
        first++;
    }
    if (first == end) {
        return TY_OK;
    }
    uint32_t tensor = prepared->plan->weights[first].source.tensor;
    TY_TRY(ty_flat_load(load->graph, tensor, &load->contents, error));
    ty_status status = TY_OK;
    for (uint32_t i = first; i < end && status == TY_OK; i++) {
        if (is_due(load, i)) {
            status = load_weight(load, i, error);
            prepared->residents[i]->revision = status == TY_OK ? prepared->revisions.weights : 0;
        }
    }
    ty_flat_unload(load->graph, tensor, &load->contents);
    if (status != TY_OK && status != TY_CANCELLED) {
        ty_error_prefix(error, "loading %s", load->graph->tensors[tensor].name);
    }
    return status;
}

/* Loads the constants that are a large part of the whole, or else the others. */
static ty_status load_constants(loader *load, bool large, ty_error *error) {
    enum { LARGE_PART = 32 };
    const ty_plan *plan = load->attempt->prepared->plan;
    for (uint32_t first = 0, end = 0; first < plan->weight_count; first = end) {
        uint64_t bytes = 0;
        while (end < plan->weight_count &&
               plan->weights[end].source.tensor == plan->weights[first].source.tensor) {
            bytes += plan->weights[end++].bytes;
        }
        if ((bytes > load->total_bytes / LARGE_PART) == large) {
            TY_TRY(load_constant(load, first, end, error));
        }
    }
    return TY_OK;
}

ty_status ty_preparation_load(ty_preparation *attempt, ty_error *error) {
    const ty_prepared *prepared = attempt->prepared;
    const ty_plan *plan = prepared->plan;
    loader load = {.attempt = attempt, .graph = plan->graph};
    if (prepared->revisions.weights != 0) {
        load.revisions =
            ty_arena_allocate(&attempt->arena, plan->graph->tensor_count, sizeof(uint64_t));
        if (load.revisions == NULL || !ty_flat_revisions(plan->graph, load.revisions)) {
            return ty_preparation_out_of_memory(error);
        }
    }
    for (uint32_t i = 0; i < plan->weight_count; i++) {
        load.total_bytes += is_due(&load, i) ? plan->weights[i].bytes : 0;
    }
    /* A weight's source is resident beside it while it is packed, which adds nothing to the peak
       as long as much else is still to come. */
    ty_status status = load_constants(&load, true, error);
    if (status == TY_OK) {
        status = load_constants(&load, false, error);
    }
    free(load.staging);
    for (uint32_t i = 0; i < plan->weight_count && status == TY_OK; i++) {
        prepared->weight_blocks[i]->loaded = true;
    }
    return status;
}
