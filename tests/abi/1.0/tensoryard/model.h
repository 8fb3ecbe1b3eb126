/* Models: weights, state, and the functions that use them. A model knows no device.

   Adding to a model is thread-safe, and sessions on many threads may share one. */
#ifndef TENSORYARD_MODEL_H
#define TENSORYARD_MODEL_H

#include <tensoryard/types.h>

TY_BEGIN_DECLS

typedef struct ty_model ty_model;
typedef struct ty_graph ty_graph;
typedef struct ty_tensor ty_tensor;

/* Limits, besides TY_MAX_RANK. Going over one is TY_OVER_LIMIT. */
#define TY_MAX_ELEMENTS (INT64_C(1) << 48) /* in one tensor */
enum {
    TY_MAX_VALUES = 1 << 24, /* in one graph, those that its rewrites add included */
    TY_MAX_SCALARS = 1024    /* run-time scalars in one graph */
};

TY_EXPORT ty_status ty_model_create(const char *name, ty_model **out_model, ty_error *error);
TY_EXPORT void ty_model_release(ty_model *model);
/* Calls `release(user)` when the model is destroyed, or at once if this fails. For what its
   weights and functions borrow. */
TY_EXPORT ty_status ty_model_attach(ty_model *model, void (*release)(void *user), void *user,
                                    ty_error *error);

/* ---- Weights and state ---- */

/* Writes the whole weight, dense and row-major. May be called again, from any thread. */
typedef ty_status (*ty_fill_function)(void *user, void *data, uint64_t bytes, ty_error *error);

enum {
    /* Copy `data` now. Otherwise it is borrowed for the model's life, and may be unaligned. */
    TY_WEIGHT_COPY = 1,
    /* `data` is a read-only file mapping, whose pages may be dropped once they are uploaded. */
    TY_WEIGHT_MAPPED = 2
};

/* Exactly one of `data`, `path` and `fill` gives the contents, dense and row-major. Planning reads
   none but tiny ones. */
typedef struct ty_weight_source {
    uint32_t struct_size;
    uint32_t flags;
    const void *data;
    const char *path; /* mapped now, once for all the weights in that file */
    uint64_t file_offset;
    ty_fill_function fill;
    void *user; /* borrowed, as `data` is */
} ty_weight_source;

TY_EXPORT ty_status ty_model_add_weight(ty_model *model, const char *name, ty_dtype dtype,
                                        uint32_t rank, const int64_t *shape,
                                        const ty_weight_source *source, ty_error *error);
/* Gives a weight new contents of the same type and shape, as applying a LoRA does. The old source
   is no longer used. Each session loads what has changed in its next call, into the same memory,
   and plans again only if the weight is tiny or decides a shape. It fails while a session of the
   model is in a call or has a pending run, and no graph of the model may be being built. */
TY_EXPORT ty_status ty_model_replace_weight(ty_model *model, const char *name,
                                            const ty_weight_source *source, ty_error *error);
/* Copies out a weight's present contents, which take exactly `bytes`. */
TY_EXPORT ty_status ty_model_read_weight(ty_model *model, const char *name, void *data,
                                         uint64_t bytes, ty_error *error);
/* A tensor that each session keeps between runs, such as a KV cache. It starts as zeros. */
TY_EXPORT ty_status ty_model_add_state(ty_model *model, const char *name, ty_dtype dtype,
                                       uint32_t rank, const int64_t *shape, ty_error *error);

/* ---- Functions ----

   A function is what a session runs. ty_graph_finish adds one of fixed shapes.
   ty_model_add_function adds one whose graph is built again for each set of input shapes. They are
   numbered from 0, in the order in which they were added. */

enum { TY_ANY_RANK = -1, TY_ANY_EXTENT = -1 };

enum {
    /* The input's contents decide a shape. It must be on the host, the build function reads it, and
       plans are cached by its contents. */
    TY_PORT_DECIDES_SHAPE = 1
};

/* An input or output. The inputs' extents that share a name must be equal. An output's shape is a
   hint: the graph decides the real one, which a plan gives. */
typedef struct ty_port {
    uint32_t struct_size;
    ty_dtype dtype;
    const char *name;
    int32_t rank;
    uint32_t flags;
    int64_t shape[TY_MAX_RANK];
    const char *extent_names[TY_MAX_RANK]; /* of TY_ANY_EXTENT axes; NULL if unnamed */
} ty_port;

/* Builds the graph for one set of inputs, already checked against the ports: it declares every
   input and output, in order, and leaves the graph unfinished. Only an input that decides a shape
   is sure to have data. May be called from several threads at once. */
typedef ty_status (*ty_build_function)(void *user, ty_graph *graph, const ty_tensor *const *inputs,
                                       ty_error *error);

typedef struct ty_function_definition {
    uint32_t struct_size;
    uint32_t input_count;
    uint32_t output_count;
    uint32_t port_stride; /* sizeof(ty_port) */
    const char *name;
    const ty_port *inputs; /* copied, as are the outputs and all names */
    const ty_port *outputs;
    ty_build_function build;
    void *user; /* borrowed for the model's life; see ty_model_attach */
} ty_function_definition;

TY_EXPORT ty_status ty_model_add_function(ty_model *model, const ty_function_definition *definition,
                                          ty_error *error);

TY_EXPORT uint32_t ty_model_function_count(const ty_model *model);
/* 0 for a function that does not exist. */
TY_EXPORT uint32_t ty_model_input_count(const ty_model *model, uint32_t function);
TY_EXPORT uint32_t ty_model_output_count(const ty_model *model, uint32_t function);
/* Names live as long as the model. */
TY_EXPORT ty_status ty_model_input(const ty_model *model, uint32_t function, uint32_t index,
                                   ty_port *port, ty_error *error);
TY_EXPORT ty_status ty_model_output(const ty_model *model, uint32_t function, uint32_t index,
                                    ty_port *port, ty_error *error);
/* The weights' names, types and shapes, in the order in which they were added. */
TY_EXPORT uint32_t ty_model_weight_count(const ty_model *model);
TY_EXPORT ty_status ty_model_weight(const ty_model *model, uint32_t index, ty_port *port,
                                    ty_error *error);

TY_END_DECLS

#endif
