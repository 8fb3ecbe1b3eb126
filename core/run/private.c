/* What executables hold themselves: its place in the budget, and the constants that go into it. */
#include "run/preparation.h"

ty_status ty_preparation_reserve(ty_preparation *attempt, uint32_t step, ty_error *error) {
    ty_prepared_step *launch = &attempt->prepared->steps[step];
    ty_driver *driver = launch->lane->pool->driver;
    uint64_t bytes = attempt->prepared->plan->steps[step].private_bytes;
    ty_status status = bytes != 0 ? ty_driver_reserve(driver, bytes, error) : TY_OK;
    while (status == TY_OUT_OF_MEMORY && ty_cache_evict(attempt->session, driver->device)) {
        status = ty_driver_reserve(driver, bytes, error);
    }
    launch->private_bytes = status == TY_OK ? bytes : 0;
    return ty_preparation_note(attempt, driver->device, status);
}

void ty_prepared_release_step(ty_prepared_step *step) {
    if (step->prepared) {
        ty_driver_release_executable(step->lane->pool->driver, step->executable);
    }
    if (step->private_bytes != 0) {
        ty_driver_unreserve(step->lane->pool->driver, step->private_bytes);
    }
    step->prepared = false;
    step->private_bytes = 0;
}

void ty_prepared_release_private(ty_prepared *prepared) {
    for (uint32_t i = 0; i < prepared->plan->step_count; i++) {
        if (prepared->steps[i].private_bytes != 0) {
            ty_prepared_release_step(&prepared->steps[i]);
        }
    }
}

ty_status ty_private_weight_read(const ty_plan *plan, uint32_t number, ty_arena *arena,
                                 const void **out_data, ty_error *error) {
    const ty_planned_weight *weight = &plan->weights[number];
    const ty_operand *source = &weight->source;
    ty_flat_contents contents;
    ty_status status = ty_flat_load(plan->graph, source->tensor, &contents, error);
    if (status != TY_OK) {
        ty_error_prefix(error, "loading %s", plan->graph->tensors[source->tensor].name);
        return status;
    }
    if (contents.lasting && source->dtype == weight->held.dtype && ty_operand_is_dense(source) &&
        ty_operand_is_dense(&weight->held)) {
        *out_data = (const char *)contents.data + ty_dtype_bytes(source->dtype, source->offset);
        return TY_OK;
    }
    void *copy = ty_arena_allocate(arena, (size_t)weight->bytes, 1);
    if (copy != NULL) {
        ty_operand_copy(&weight->held, copy, source, contents.data);
    }
    ty_flat_unload(plan->graph, source->tensor, &contents);
    *out_data = copy;
    return copy != NULL ? TY_OK : ty_preparation_out_of_memory(error);
}
