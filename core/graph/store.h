/* The insides of a model: its weights, state and functions. */
#ifndef TY_GRAPH_STORE_H
#define TY_GRAPH_STORE_H

#include "base/table.h"
#include "graph/flat.h"

#include <pthread.h>
#include <stdatomic.h>

/* A weight or a state. It never moves, and its contents change only while no session uses it. */
typedef struct ty_stored {
    const char *name;
    uint32_t index;
    ty_dtype dtype;
    uint32_t rank;
    int64_t shape[TY_MAX_RANK];
    uint64_t bytes;
    const void *data; /* NULL for state, and for a weight that is filled */
    bool mapped;
    ty_fill_function fill;
    void *user;
    void *owned;       /* a replacement's copy */
    uint64_t revision; /* the model's, when it was last replaced */
    /* Its contents were read for a plan, or for a graph that cannot be built again. */
    atomic_bool planned_in;
    atomic_bool built_in;
} ty_stored;

typedef struct ty_shelf {
    ty_stored **items;
    uint32_t count;
    ty_table names;
} ty_shelf;

/* The first axis of a function's inputs that bears some name. */
typedef struct ty_named_axis {
    uint32_t input;
    uint32_t axis;
} ty_named_axis;

/* It never changes or moves once it is added. */
typedef struct ty_function {
    const char *name;
    uint32_t input_count;
    uint32_t output_count;
    ty_port *inputs;
    ty_port *outputs;
    ty_named_axis *first_named; /* TY_MAX_RANK entries for each input */
    ty_graph *graph;            /* of fixed shapes; otherwise there is `build` */
    ty_build_function build;
    void *user;
} ty_function;

struct ty_model {
    atomic_uint references;
    uint64_t serial; /* never repeats in a process */
    const char *name;
    atomic_uint users;      /* see ty_model_enter */
    atomic_bool replacing;  /* set under the lock */
    ty_revisions revisions; /* changed only while there are no users */

    pthread_mutex_t lock; /* guards what follows */
    ty_arena arena;
    ty_shelf weights;
    ty_shelf states;
    ty_function **functions;
    uint32_t function_count;
    struct ty_attachment *attachments; /* the latest first */
    struct ty_mapping *mappings;
    uint32_t mapping_count;
    ty_table mapped_files;
    const ty_vendor_op **ops;
    ty_table op_names;
};

/* Reading takes the lock too, and is given a const model. */
void ty_model_lock(const ty_model *model);
void ty_model_unlock(const ty_model *model);
ty_key ty_name_key(const char *name);

static inline ty_status ty_model_out_of_memory(ty_error *error) {
    return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory while building the model");
}

/* Checks a caller's type and shape against the stated limits. */
ty_status ty_check_shape(ty_dtype dtype, uint32_t rank, const int64_t *shape, ty_error *error);

/* NULL if there is none of that name. */
const ty_stored *ty_model_find(const ty_model *model, const ty_shelf *shelf, const char *name);
/* Checks a caller's source, and widens it to this build's size. */
ty_status ty_weight_source_read(const ty_weight_source *source, ty_weight_source *out_known,
                                ty_error *error);
/* With the lock held: gives `weight`, whose size is set, its contents. */
ty_status ty_weight_take_source(ty_model *model, const ty_weight_source *source, ty_stored *weight,
                                ty_error *error);
/* Unmaps its files, and frees its replacements. */
void ty_model_release_contents(ty_model *model);
/* Writes a weight that has a fill function. */
ty_status ty_weight_fill(const ty_stored *weight, void *data, ty_error *error);
/* Gives back the pages under a range of a mapped weight, and does nothing to any other. */
void ty_weight_drop(const ty_stored *weight, uint64_t offset, uint64_t bytes);

/* The op outlives the model. */
ty_status ty_model_add_op(ty_model *model, const ty_vendor_op *op, ty_error *error);

ty_status ty_model_function(const ty_model *model, uint32_t index, const ty_function **out_function,
                            ty_error *error);
/* Takes over `graph`, which may be NULL, if it succeeds. */
ty_status ty_model_append_function(ty_model *model, const ty_function_definition *definition,
                                   ty_graph *graph, ty_error *error);

#endif
