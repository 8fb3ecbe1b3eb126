/* Shapes, views and small formulas that lowerings share. */
#ifndef TY_ONNX_VALUES_H
#define TY_ONNX_VALUES_H

#include "call.h"

typedef struct onnx_shape {
    uint32_t rank;
    int64_t extents[TY_MAX_RANK];
} onnx_shape;

#define SHAPE(...) ((onnx_shape){(uint32_t)TY_COUNT(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})
#define ORDER(...) ((const int32_t[TY_MAX_RANK]){__VA_ARGS__})

/* ---- Shapes ---- */

onnx_shape shape_of(onnx_call *call, ty_value x);
/* Fails unless the rank is from `lowest` to `highest`. */
onnx_shape ranked_shape(onnx_call *call, ty_value x, uint32_t lowest, uint32_t highest);
ty_dtype dtype_of(onnx_call *call, ty_value x);
uint32_t rank_of(onnx_call *call, ty_value x);
int64_t extent_of(onnx_call *call, ty_value x, int32_t axis);
int64_t elements_of(onnx_call *call, ty_value x);
/* The product of the extents of the axes [begin, end). */
int64_t extent_product(onnx_shape shape, uint32_t begin, uint32_t end);
/* Fails above the highest rank. */
void shape_append(onnx_call *call, onnx_shape *shape, int64_t extent);
/* Appends the axes [begin, end) of another shape. */
void shape_extend(onnx_call *call, onnx_shape *shape, onnx_shape other, uint32_t begin,
                  uint32_t end);
onnx_shape shape_from(onnx_call *call, onnx_integers extents);
/* Checks an axis, and counts a negative one from the end. */
int32_t axis_within(onnx_call *call, int64_t axis, uint32_t rank);
/* The axes as bits. */
uint32_t axis_mask(onnx_call *call, onnx_integers axes, uint32_t rank);
/* The listed axes, checked and not negative; every axis if the list is empty. */
onnx_integers axes_or_all(onnx_call *call, onnx_integers axes, uint32_t rank);
/* The bits of the axes from `first` to the last. */
uint32_t trailing_axes(uint32_t first, uint32_t rank);
/* Fails unless it divides evenly. */
int64_t exact_quotient(onnx_call *call, int64_t extent, int64_t parts);
int64_t clamp_integer(int64_t value, int64_t lowest, int64_t highest);

/* ---- Views ---- */

ty_value reshape(onnx_call *call, ty_value x, onnx_shape shape);
ty_value broadcast(onnx_call *call, ty_value x, onnx_shape shape);
ty_value remove_axes(onnx_call *call, ty_value x, uint32_t axes);
/* Adds an axis of extent 1, which becomes axis number `axis`. */
ty_value insert_axis(onnx_call *call, ty_value x, int32_t axis);
ty_value move_axis(onnx_call *call, ty_value x, int32_t from, int32_t to);
/* One position of an axis, which is dropped. */
ty_value take(onnx_call *call, ty_value x, int32_t axis, int64_t position);
/* Lays a vector along one axis, so that it broadcasts against a tensor of that rank. */
ty_value along_axis(onnx_call *call, ty_value vector, int32_t axis, uint32_t rank);
/* The i64 positions 0 to count - 1, laid along an axis. */
ty_value positions(onnx_call *call, int64_t count, int32_t axis, uint32_t rank);
/* Each element `times` times, side by side. */
ty_value repeat_elements(onnx_call *call, ty_value x, int32_t axis, int64_t times);
ty_value join(onnx_call *call, ty_value first, ty_value second, int32_t axis);
/* Cuts an axis into parts, whose sizes must add up to it. */
ty_value *split_axis(onnx_call *call, ty_value x, int32_t axis, onnx_integers sizes);
/* Joins values along a new axis. */
ty_value stack(onnx_call *call, ty_value *values, int64_t count, int32_t axis);
/* Pads one axis with a number. A negative amount crops it. */
ty_value pad_axis(onnx_call *call, ty_value x, int32_t axis, int64_t before, int64_t after,
                  double number);

/* ---- Numbers, in the type of the value beside them ---- */

ty_value integer_vector(onnx_call *call, const int64_t *items, int64_t count);
ty_value real_vector(onnx_call *call, ty_dtype dtype, const double *items, int64_t count);
ty_value filled(onnx_call *call, ty_dtype dtype, onnx_shape shape, double number);
ty_value number_like(onnx_call *call, ty_value x, double number);
/* x op number, and number op x. */
ty_value with_number(onnx_call *call, ty_opcode opcode, ty_value x, double number);
ty_value number_with(onnx_call *call, ty_opcode opcode, double number, ty_value x);
/* x * factor + offset, without the steps that change nothing. */
ty_value affine(onnx_call *call, ty_value x, double factor, double offset);
ty_value clamp(onnx_call *call, ty_value x, double lowest, double highest);
/* x where the condition holds, and the number elsewhere. */
ty_value keep_where(onnx_call *call, ty_value condition, ty_value x, double number);
/* No value stays none, in these three. */
ty_value convert(onnx_call *call, ty_value x, ty_dtype dtype);
ty_value convert_like(onnx_call *call, ty_value x, ty_value other);
/* Half precision as f32, so that a formula of several steps is rounded once. */
ty_value widen(onnx_call *call, ty_value x);

#endif
