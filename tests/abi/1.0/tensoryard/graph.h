/* Building graphs. One thread at a time may use a graph.

   Each call adds a node, infers its shape, and returns its value. The first mistake sticks to the
   graph: that call and all later ones return 0, and ty_graph_finish reports it. So a builder checks
   once, at the end.

   Negative axes count from the end. Elementwise arguments, and a matmul's batch axes, broadcast as
   in NumPy. Types are never promoted. tensoryard/ops.h defines each op's arithmetic. */
#ifndef TENSORYARD_GRAPH_H
#define TENSORYARD_GRAPH_H

#include <tensoryard/model.h>
#include <tensoryard/ops.h>

TY_BEGIN_DECLS

/* A tensor within one graph. 0 is none. */
typedef uint32_t ty_value;

/* Out of memory gives NULL, which every call here accepts and ty_graph_finish reports. */
TY_EXPORT ty_graph *ty_graph_create(ty_model *model, const char *name);
/* Adds the graph to its model as a function. Consumes the graph, whether or not it fails. */
TY_EXPORT ty_status ty_graph_finish(ty_graph *graph, ty_error *error);
/* Drops an unfinished graph. */
TY_EXPORT void ty_graph_discard(ty_graph *graph);
/* The first mistake so far. */
TY_EXPORT ty_status ty_graph_status(const ty_graph *graph, ty_error *error);
/* Names the nodes that follow, in plans, traces and errors. */
TY_EXPORT void ty_graph_label(ty_graph *graph, const char *name);

/* 0, 0 and NULL for no value. The shape is valid as long as the graph. */
TY_EXPORT ty_dtype ty_value_dtype(const ty_graph *graph, ty_value value);
TY_EXPORT uint32_t ty_value_rank(const ty_graph *graph, ty_value value);
TY_EXPORT const int64_t *ty_value_shape(const ty_graph *graph, ty_value value);
/* Whether it depends on no input, state or run-time scalar. */
TY_EXPORT int32_t ty_value_is_constant(const ty_graph *graph, ty_value value);
/* Computes a constant value now, dense and row-major, converted to `dtype`. For the arithmetic of
   shapes. A failure does not stick. */
TY_EXPORT ty_status ty_value_read(ty_graph *graph, ty_value value, ty_dtype dtype, void *data,
                                  uint64_t bytes, ty_error *error);

/* ---- Sources and results ---- */

TY_EXPORT ty_value ty_input(ty_graph *graph, const char *name, ty_dtype dtype, uint32_t rank,
                            const int64_t *shape);
TY_EXPORT void ty_output(ty_graph *graph, const char *name, ty_value value);
/* A weight of the model, by name. */
TY_EXPORT ty_value ty_weight(ty_graph *graph, const char *name);
/* Copies dense row-major data into the graph. */
TY_EXPORT ty_value ty_constant(ty_graph *graph, ty_dtype dtype, uint32_t rank, const int64_t *shape,
                               const void *data);
/* A constant of rank 0. */
TY_EXPORT ty_value ty_number(ty_graph *graph, ty_dtype dtype, double number);
/* The i64 vector 0, 1, ..., count - 1. */
TY_EXPORT ty_value ty_iota(ty_graph *graph, int64_t count);

/* ---- Run-time scalars and state: what changes in every run, without planning again ---- */

/* An i64 of rank 0, from 0 to `bound`, given with each call in the order of declaration. */
TY_EXPORT ty_value ty_scalar(ty_graph *graph, const char *name, int64_t bound);
/* The first `scalar` elements of an axis, at least one. Shapes show the bound, which the axis must
   hold, and the extent carries through later ops. Beyond it, an output's contents are undefined. */
TY_EXPORT ty_value ty_prefix(ty_graph *graph, ty_value x, int32_t axis, ty_value scalar);
/* The model's state of that name, as the graph has left it so far. */
TY_EXPORT ty_value ty_state(ty_graph *graph, const char *name);
/* Writes `x` into `state` in place, from `position` (a run-time scalar, or none for 0) along
   `axis`, and returns the new state. Using the old one, or a view of it, is then a mistake. */
TY_EXPORT ty_value ty_update(ty_graph *graph, ty_value state, ty_value x, int32_t axis,
                             ty_value position);

/* ---- Views: no data moves unless a device needs it to ---- */

/* One extent may be -1. */
TY_EXPORT ty_value ty_reshape(ty_graph *graph, ty_value x, uint32_t rank, const int64_t *shape);
/* Axis i of the result is axis order[i] of x. */
TY_EXPORT ty_value ty_permute(ty_graph *graph, ty_value x, const int32_t *order);
TY_EXPORT ty_value ty_transpose(ty_graph *graph, ty_value x, int32_t axis, int32_t other_axis);
/* `count` elements from `begin`, `step` apart. The step may be negative. */
TY_EXPORT ty_value ty_slice(ty_graph *graph, ty_value x, int32_t axis, int64_t begin, int64_t count,
                            int64_t step);
TY_EXPORT ty_value ty_broadcast(ty_graph *graph, ty_value x, uint32_t rank, const int64_t *shape);

/* ---- Elementwise ---- */

TY_EXPORT ty_value ty_unary(ty_graph *graph, ty_opcode opcode, ty_value x);
TY_EXPORT ty_value ty_binary(ty_graph *graph, ty_opcode opcode, ty_value a, ty_value b);
TY_EXPORT ty_value ty_select(ty_graph *graph, ty_value condition, ty_value a, ty_value b);
TY_EXPORT ty_value ty_cast(ty_graph *graph, ty_value x, ty_dtype dtype);
TY_EXPORT ty_value ty_add(ty_graph *graph, ty_value a, ty_value b);
TY_EXPORT ty_value ty_sub(ty_graph *graph, ty_value a, ty_value b);
TY_EXPORT ty_value ty_mul(ty_graph *graph, ty_value a, ty_value b);
TY_EXPORT ty_value ty_div(ty_graph *graph, ty_value a, ty_value b);
TY_EXPORT ty_value ty_relu(ty_graph *graph, ty_value x);

/* ---- Products and windows ---- */

/* As NumPy's, vectors included. The result has a's type, or i32 for two 8-bit integers. */
TY_EXPORT ty_value ty_matmul(ty_graph *graph, ty_value a, ty_value b);
/* x[..., K] times the transpose of weight[N, K], plus bias[N] if there is one. */
TY_EXPORT ty_value ty_linear(ty_graph *graph, ty_value x, ty_value weight, ty_value bias);
/* In `window`, a stride, dilation or group count of 0 means 1, and NULL means all defaults.
   `bias` may be none. */
TY_EXPORT ty_value ty_conv(ty_graph *graph, ty_value x, ty_value weight, ty_value bias,
                           const ty_window_attributes *window);
TY_EXPORT ty_value ty_conv_transpose(ty_graph *graph, ty_value x, ty_value weight, ty_value bias,
                                     const ty_window_attributes *window);
TY_EXPORT ty_value ty_pool(ty_graph *graph, ty_value x, const ty_window_attributes *window);
/* One factor for each axis. */
TY_EXPORT ty_value ty_upsample(ty_graph *graph, ty_value x, const int64_t *factors);

/* ---- Reductions and normalisation ---- */

/* Bit i of `axes` is axis i. Reduced axes keep extent 1, here and in ty_arg_reduce. */
TY_EXPORT ty_value ty_reduce(ty_graph *graph, ty_combine kind, ty_value x, uint32_t axes);
TY_EXPORT ty_value ty_arg_reduce(ty_graph *graph, ty_combine kind, ty_value x, int32_t axis,
                                 uint32_t flags);
TY_EXPORT ty_value ty_scan(ty_graph *graph, ty_combine kind, ty_value x, int32_t axis,
                           uint32_t flags);
TY_EXPORT ty_value ty_top_k(ty_graph *graph, ty_combine kind, ty_value x, int32_t axis,
                            int64_t count, ty_value *out_positions);
TY_EXPORT ty_value ty_softmax(ty_graph *graph, ty_value x, int32_t axis);
TY_EXPORT ty_value ty_log_softmax(ty_graph *graph, ty_value x, int32_t axis);
/* Over the last axis. `scale` and `bias` may be none, here and below. */
TY_EXPORT ty_value ty_layer_norm(ty_graph *graph, ty_value x, ty_value scale, ty_value bias,
                                 double epsilon);
TY_EXPORT ty_value ty_rms_norm(ty_graph *graph, ty_value x, ty_value scale, double epsilon);
TY_EXPORT ty_value ty_group_norm(ty_graph *graph, ty_value x, int64_t groups, ty_value scale,
                                 ty_value bias, double epsilon);
/* `mask` is none, additive, or bool with true for visible. NULL attributes, or a scale of 0, give
   1 / sqrt(D). */
TY_EXPORT ty_value ty_attention(ty_graph *graph, ty_value q, ty_value k, ty_value v, ty_value mask,
                                const ty_attention_attributes *attributes);
TY_EXPORT ty_value ty_rotary(ty_graph *graph, ty_value x, ty_value cos, ty_value sin,
                             uint32_t interleaved);

/* ---- Moving data ---- */

TY_EXPORT ty_value ty_concat(ty_graph *graph, uint32_t count, const ty_value *values, int32_t axis);
/* The shape of `indices` takes the place of `axis`. Block-quantised data gives f32. */
TY_EXPORT ty_value ty_gather(ty_graph *graph, ty_value x, ty_value indices, int32_t axis);
TY_EXPORT ty_value ty_gather_elements(ty_graph *graph, ty_value x, ty_value indices, int32_t axis);
TY_EXPORT ty_value ty_scatter(ty_graph *graph, ty_combine kind, ty_value x, ty_value indices,
                              ty_value updates, int32_t axis);
TY_EXPORT ty_value ty_pad(ty_graph *graph, ty_value x, const ty_pad_attributes *attributes);

/* ---- Others ---- */

/* Over one to three axes of complex64. The inverse is scaled by 1 / n, as NumPy's is. */
TY_EXPORT ty_value ty_fft(ty_graph *graph, ty_value x, uint32_t axes, uint32_t inverse);
/* `scale` and `zero_point` broadcast to x. No zero point is 0, and quantises to u8. */
TY_EXPORT ty_value ty_quantize(ty_graph *graph, ty_value x, ty_value scale, ty_value zero_point);
TY_EXPORT ty_value ty_dequantize(ty_graph *graph, ty_value x, ty_value scale, ty_value zero_point);

TY_END_DECLS

#endif
