/* A model's life. */
#include "graph/term.h"

#include <stdlib.h>

typedef struct ty_attachment {
    struct ty_attachment *previous;
    void (*release)(void *user);
    void *user;
} ty_attachment;

void ty_model_lock(const ty_model *model) {
    (void)pthread_mutex_lock((pthread_mutex_t *)&model->lock);
}

void ty_model_unlock(const ty_model *model) {
    (void)pthread_mutex_unlock((pthread_mutex_t *)&model->lock);
}

ty_key ty_name_key(const char *name) {
    ty_key key = {0};
    ty_key_add_bytes(&key, name, strlen(name));
    return key;
}

ty_status ty_model_create(const char *name, ty_model **out_model, ty_error *error) {
    static atomic_uint_fast64_t serials;
    if (out_model == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "ty_model_create needs a place for the model");
    }
    *out_model = NULL;
    ty_model *model = calloc(1, sizeof *model);
    if (model == NULL) {
        return ty_model_out_of_memory(error);
    }
    model->name = ty_arena_printf(&model->arena, "%s", name != NULL ? name : "model");
    if (model->name == NULL || pthread_mutex_init(&model->lock, NULL) != 0) {
        ty_arena_release(&model->arena);
        free(model);
        return ty_model_out_of_memory(error);
    }
    atomic_init(&model->references, 1);
    model->serial = atomic_fetch_add(&serials, 1) + 1;
    *out_model = model;
    return TY_OK;
}

void ty_model_retain(ty_model *model) {
    atomic_fetch_add(&model->references, 1);
}

void ty_model_release(ty_model *model) {
    if (model == NULL || atomic_fetch_sub(&model->references, 1) != 1) {
        return;
    }
    for (uint32_t i = 0; i < model->function_count; i++) {
        ty_graph_free(model->functions[i]->graph);
    }
    for (const ty_attachment *item = model->attachments; item != NULL; item = item->previous) {
        item->release(item->user);
    }
    ty_model_release_contents(model);
    ty_arena_release(&model->arena);
    (void)pthread_mutex_destroy(&model->lock);
    free(model);
}

ty_status ty_model_attach(ty_model *model, void (*release)(void *user), void *user,
                          ty_error *error) {
    if (release == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "ty_model_attach needs a release function");
    }
    if (model == NULL) {
        release(user);
        return ty_fail(error, TY_INVALID_ARGUMENT, "ty_model_attach needs a model");
    }
    ty_model_lock(model);
    ty_attachment *item = ty_arena_allocate(&model->arena, 1, sizeof *item);
    if (item != NULL) {
        *item = (ty_attachment){.previous = model->attachments, .release = release, .user = user};
        model->attachments = item;
    }
    ty_model_unlock(model);
    if (item == NULL) {
        release(user);
        return ty_model_out_of_memory(error);
    }
    return TY_OK;
}
