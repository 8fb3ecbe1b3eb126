/* The vendor ops extension, version 1: ops that a plugin defines, with their rules. Applications
   call them by name, and ONNX models by domain and op type. They reach devices as TY_OP_CUSTOM
   nodes, which any device may take.

   Rules are pure functions of their node, and may be called from several threads at once. */
#ifndef TENSORYARD_VENDOR_OPS_H
#define TENSORYARD_VENDOR_OPS_H

#include <tensoryard/plugin.h>

TY_BEGIN_DECLS

enum { TY_NO_AXIS = -1, TY_MAX_ATTRIBUTES = 64 };

/* Takes the parts of a node. The layout is frozen. */
typedef struct ty_emitter {
    void *context;
    /* Makes a tensor for a dense operand at offset 0, and sets `operand->tensor`. */
    ty_status (*temporary)(void *context, ty_operand *operand, ty_error *error);
    ty_status (*emit)(void *context, const ty_node *node, ty_error *error);
} ty_emitter;

/* One way to cut a node into nodes of the same op and attributes. The layout is frozen. */
typedef struct ty_vendor_cut {
    /* For each input and then each output, the axis that is cut, or TY_NO_AXIS for an input that
       every part reads whole. Those axes have one extent. All start as TY_NO_AXIS. */
    int8_t operand_axis[TY_MAX_INPUTS + TY_MAX_OUTPUTS];
    int64_t granule; /* cuts lie at multiples of it; 0 means 1 */
} ty_vendor_cut;

enum {
    /* Inputs may have run-time extents, and the shape rule passes them on to the outputs. */
    TY_VENDOR_RUN_TIME_EXTENTS = 1
};

typedef struct ty_vendor_op {
    uint32_t struct_size;
    uint32_t flags;
    /* DOMAIN.TYPE, where the plugin's name is the domain or one of its dotted parts: "acme.Warp" or
       "com.acme.Warp". */
    const char *name;
    const char *help;
    uint32_t least_inputs;
    uint32_t most_inputs;
    uint32_t output_count;
    uint32_t attribute_count;
    /* What it takes. With a `count`, there are exactly that many values, and `values` is their
       default, or NULL if they must be given. With none, there are any number, by default none.

       A node's `custom_data` is aligned to 8 bytes, and holds each of these in order: a 64-bit
       count, the values, and 1 to 8 zero bytes up to a multiple of 8. */
    const ty_named_attribute *attributes;

    /* Checks the inputs' types and shapes and the attributes, and sets the type, rank and shape of
       each output, which arrive zeroed. It ignores the node's own outputs. */
    ty_status (*shape)(const ty_node *node, ty_operand *const *outputs, ty_error *error);
    /* Optional. Fills cut number `index`, counted from 0 and outermost axis first, or returns 0
       past the last. With it the op can be chunked under a limit, and spread over devices. */
    uint32_t (*cut)(const ty_node *node, uint32_t index, ty_vendor_cut *cut);
    /* Optional. Emits standard ops that write each element of the outputs once, so that any device
       can run it. Returns TY_UNSUPPORTED, having emitted nothing, if this node has no such form,
       and passes on the emitter's failures. */
    ty_status (*decompose)(const ty_node *node, const ty_emitter *emitter, ty_error *error);
} ty_vendor_op;

#define TY_EXTENSION_VENDOR_OPS "tensoryard.vendor_ops"
/* All that it points to is valid until the plugin is destroyed. */
typedef struct ty_vendor_ops_extension {
    uint32_t struct_size;
    uint32_t op_count;
    uint32_t op_stride;
    uint32_t reserved;
    const ty_vendor_op *ops;
} ty_vendor_ops_extension;

TY_END_DECLS

#endif
