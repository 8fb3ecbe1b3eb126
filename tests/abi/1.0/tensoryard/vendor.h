/* Ops that plugins define. Such an op runs on a device that takes it, or on any other as the parts
   that its plugin gives for it. */
#ifndef TENSORYARD_VENDOR_H
#define TENSORYARD_VENDOR_H

#include <tensoryard/context.h>
#include <tensoryard/graph.h>

TY_BEGIN_DECLS

/* Strings and arrays live as long as the context. */
typedef struct ty_op_info {
    uint32_t struct_size;
    uint32_t output_count;
    const char *name; /* "acme.Warp" */
    const char *plugin;
    const char *help;
    uint32_t least_inputs;
    uint32_t most_inputs;
    uint32_t decomposes; /* other devices can run its parts */
    uint32_t attribute_count;
    /* With a count, it takes that many values, and those here are the default, if there is one. */
    const ty_named_attribute *attributes;
} ty_op_info;

/* The ops of the context's loaded plugins. */
TY_EXPORT uint32_t ty_context_op_count(const ty_context *context);
TY_EXPORT ty_status ty_context_op(const ty_context *context, uint32_t index, ty_op_info *info,
                                  ty_error *error);

/* Lets the model's graphs call those ops, and keeps the context alive as long as the model. Of two
   ops with one name, the earlier stays. */
TY_EXPORT ty_status ty_model_use_ops(ty_model *model, ty_context *context, ty_error *error);
TY_EXPORT int32_t ty_model_has_op(const ty_model *model, const char *name);

/* Adds a call of such an op, and returns its first result. `out_results`, which may be NULL, gets
   the first `result_count` of them. Attributes are copied. No input or result may be empty, unless
   all results are. */
TY_EXPORT ty_value ty_apply(ty_graph *graph, const char *op, uint32_t input_count,
                            const ty_value *inputs, uint32_t attribute_count,
                            const ty_named_attribute *attributes, uint32_t result_count,
                            ty_value *out_results);

TY_END_DECLS

#endif
