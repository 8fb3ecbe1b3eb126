/* What is known about each op: its shape rule, cost, split rule, decomposition and scalar
   reference. Everything here is thread-safe, and only the reference allocates. */
#ifndef TENSORYARD_OP_RULES_H
#define TENSORYARD_OP_RULES_H

#include <tensoryard/kit.h>
#include <tensoryard/vendor_ops.h>

TY_BEGIN_DECLS

/* Lower case, such as "matmul" or "layer_norm"; NULL for an unknown op. */
const char *ty_op_name(ty_op op);
/* The same for a node, but a vendor's op goes by its own name. */
const char *ty_node_op_name(const ty_node *node);
/* 0 for an unknown name. */
ty_op ty_op_from_name(const char *name);
/* The inputs before those of its epilogue; 0 for an op that takes no epilogue. */
uint32_t ty_op_epilogue_start(ty_op op);
/* NULL for an unknown opcode. */
const char *ty_opcode_name(ty_opcode opcode);
uint32_t ty_opcode_arity(ty_opcode opcode);
/* The register type that a select, or an opcode from TY_EXPR_ADD up, gives for arguments of
   register type `type`; 0 if it is not defined for them. */
ty_dtype ty_opcode_result(ty_opcode opcode, ty_dtype type);

/* ---- Shapes ---- */

/* Checks the inputs, attributes and program, and adds dense row-major outputs, run-time extents
   included, of the op's natural type. Ops whose outputs do not follow from their inputs
   (elementwise, top-k, update) need them added first, and are only checked. So are any others that
   are there already. An input's static broadcast axis adopts the run-time extent that it is
   matched with. Empty operands are allowed. */
ty_status ty_op_infer(ty_draft *draft, ty_error *error);
/* Checks a whole node against its op's definition, overflow included. */
ty_status ty_op_validate(const ty_node *node, ty_error *error);

/* ---- Cost ---- */

typedef struct ty_op_work {
    double flops;       /* of products, which matrix units can take */
    double other_flops; /* everything else */
    double bytes;       /* read and written, a broadcast element counted once */
} ty_op_work;

ty_op_work ty_op_measure(const ty_node *node);

/* ---- Splitting ---- */

enum { TY_MAX_SPLIT_AXES = TY_MAX_RANK + 2 };

/* One way to cut a node into nodes of the same op. */
typedef struct ty_split_axis {
    int64_t extent;
    int64_t granule; /* cuts lie at multiples of it: a quantisation block, a group of heads */
    /* For each operand, the axis that is cut, or TY_NO_AXIS if every part reads all of it. */
    int8_t operand_axis[TY_MAX_INPUTS + TY_MAX_OUTPUTS];
    /* Where not 0, each part gives a partial result of the output's full shape, and this combines
       them: a sum, product, maximum or minimum. The node's epilogue must be taken off first. A
       part of a mean is a sum, which leaves the division to the caller. */
    ty_combine partial;
    bool halo; /* neighbouring parts read some of the same input */
} ty_split_axis;

/* Lists the axes of extent above 1, output axes first and in order. Axes with run-time extents are
   left out, and so are ones whose parts could not be expressed. */
uint32_t ty_op_split_axes(const ty_node *node, ty_split_axis axes[TY_MAX_SPLIT_AXES]);
/* Makes the draft the part [begin, end) of one of its axes, by narrowing its operands and mending
   attributes and programs. Strides stay as they are. A part can be split again. */
void ty_op_narrow(ty_draft *draft, const ty_split_axis *axis, int64_t begin, int64_t end);

/* ---- Decomposing ---- */

/* Emits simpler nodes that together write the node's outputs, or returns TY_UNSUPPORTED, having
   emitted nothing, for a primitive. Each element of a temporary or an output is written once, by a
   node whose output is a box of that tensor. It takes one step, and repeating it always ends:
   - an op with an epilogue becomes the bare op and an elementwise node;
   - a composite op, an upsample or a convolution becomes its parts;
   - a transform over several axes becomes one per axis;
   - a long program becomes shorter ones, and a composite opcode (GELU, SiLU) its arithmetic. */
ty_status ty_op_decompose(const ty_node *node, const ty_emitter *emitter, ty_error *error);

/* ---- Vendors' ops. The functions above follow a node's `custom_rules`. ---- */

/* Checks the definition that a plugin of that name gives. */
ty_status ty_vendor_op_check(const ty_vendor_op *op, const char *plugin, ty_error *error);
/* The values of the op's attribute number `index`; text is terminated. `out_count` may be NULL.
   Returns NULL only if the node's data is not of that op. */
const void *ty_vendor_attribute(const ty_vendor_op *op, const ty_node *node, uint32_t index,
                                uint32_t *out_count);
/* Checks the given attributes, and writes a node's data with the defaults filled in. With no `data`
   it gives only the size. */
ty_status ty_vendor_encode(const ty_vendor_op *op, const ty_named_attribute *given, uint32_t count,
                           void *data, uint32_t *out_size, ty_error *error);

/* ---- The reference ---- */

/* Runs a node on host memory, plainly and in double precision. data[i] is the start of operand i's
   tensor. `scalars` may be NULL if the node uses none. */
ty_status ty_op_reference(const ty_node *node, void *const *data, const int64_t *scalars,
                          ty_error *error);

TY_END_DECLS

#endif
