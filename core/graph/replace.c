/* Listing, reading and replacing a model's weights, and keeping sessions out meanwhile. */
#include "graph/store.h"

#include <inttypes.h>
#include <stdlib.h>

void ty_model_enter(ty_model *model) {
    atomic_fetch_add(&model->users, 1);
    while (atomic_load(&model->replacing)) {
        atomic_fetch_sub(&model->users, 1);
        ty_model_lock(model);
        atomic_fetch_add(&model->users, 1);
        ty_model_unlock(model);
    }
}

void ty_model_leave(ty_model *model) {
    atomic_fetch_sub(&model->users, 1);
}

ty_revisions ty_model_revisions(const ty_model *model) {
    return model->revisions;
}

uint32_t ty_model_weight_count(const ty_model *model) {
    if (model == NULL) {
        return 0;
    }
    ty_model_lock(model);
    uint32_t count = model->weights.count;
    ty_model_unlock(model);
    return count;
}

ty_status ty_model_weight(const ty_model *model, uint32_t index, ty_port *port, ty_error *error) {
    if (port == NULL || port->struct_size == 0) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "the port is NULL, or has no struct_size");
    }
    uint32_t count = ty_model_weight_count(model);
    if (index >= count) {
        return ty_fail(error, TY_NOT_FOUND, "there is no weight %u; the model has %u", index,
                       count);
    }
    ty_model_lock(model);
    const ty_stored *weight = model->weights.items[index];
    ty_model_unlock(model);
    ty_port full = {.struct_size = port->struct_size,
                    .dtype = weight->dtype,
                    .name = weight->name,
                    .rank = (int32_t)weight->rank};
    memcpy(full.shape, weight->shape, sizeof full.shape);
    memcpy(port, &full, full.struct_size < sizeof full ? full.struct_size : sizeof full);
    return TY_OK;
}

static ty_status find_weight(const ty_model *model, const char *name, ty_stored **out_weight,
                             ty_error *error) {
    if (model == NULL || name == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "a weight needs a model and a name");
    }
    *out_weight = (ty_stored *)ty_model_find(model, &model->weights, name);
    if (*out_weight == NULL) {
        return ty_fail(error, TY_NOT_FOUND, "the model has no weight named '%s'", name);
    }
    return TY_OK;
}

ty_status ty_model_read_weight(ty_model *model, const char *name, void *data, uint64_t bytes,
                               ty_error *error) {
    ty_stored *weight = NULL;
    TY_TRY(find_weight(model, name, &weight, error));
    if (bytes != weight->bytes || (data == NULL && bytes != 0)) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "weight '%s' needs room for exactly %" PRIu64 " bytes, not %" PRIu64, name,
                       weight->bytes, data != NULL ? bytes : 0);
    }
    ty_status status = TY_OK;
    ty_model_enter(model);
    if (weight->fill != NULL) {
        status = ty_weight_fill(weight, data, error);
    } else if (bytes != 0) {
        memcpy(data, weight->data, (size_t)bytes);
    }
    ty_model_leave(model);
    return status;
}

/* With the lock held, and sessions kept out. A copy is not in the arena, so that the next
   replacement can free it. */
static ty_status replace(ty_model *model, ty_stored *weight, ty_weight_source source,
                         ty_error *error) {
    if (atomic_load(&model->users) != 0) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "a session of the model is in a call, or has a run that was not waited for");
    }
    if (atomic_load(&weight->built_in)) {
        return ty_fail(error, TY_UNSUPPORTED,
                       "a graph of fixed shapes read its contents while it was built; add that "
                       "graph with ty_model_add_function, so that it can be built again");
    }
    bool copies = source.data != NULL && (source.flags & TY_WEIGHT_COPY) != 0;
    source.flags = copies ? 0 : source.flags;
    ty_stored contents = {.bytes = weight->bytes};
    TY_TRY(ty_weight_take_source(model, &source, &contents, error));
    if (copies) {
        contents.data = contents.owned = malloc((size_t)weight->bytes + 1);
        if (contents.owned == NULL) {
            return ty_model_out_of_memory(error);
        }
        memcpy(contents.owned, source.data, (size_t)weight->bytes);
    }
    free(weight->owned);
    weight->owned = contents.owned;
    weight->data = contents.data;
    weight->mapped = contents.mapped;
    weight->fill = contents.fill;
    weight->user = contents.user;
    weight->revision = ++model->revisions.weights;
    model->revisions.plans += atomic_load(&weight->planned_in);
    return TY_OK;
}

ty_status ty_model_replace_weight(ty_model *model, const char *name, const ty_weight_source *source,
                                  ty_error *error) {
    ty_stored *weight = NULL;
    TY_TRY(find_weight(model, name, &weight, error));
    ty_weight_source known;
    ty_status status = ty_weight_source_read(source, &known, error);
    if (status == TY_OK) {
        ty_model_lock(model);
        atomic_store(&model->replacing, true);
        status = replace(model, weight, known, error);
        atomic_store(&model->replacing, false);
        ty_model_unlock(model);
    }
    if (status != TY_OK) {
        ty_error_prefix(error, "replacing weight '%s'", name);
    }
    return status;
}
