/* What the files that choose kernels share. */
#ifndef TENSORYARD_GPU_LOWER_H
#define TENSORYARD_GPU_LOWER_H

#include "axes.h"

typedef struct gpu_lowering {
    const gpu_request *request;
    const gpu_target *target;
    const ty_node *node;
    gpu_view inputs[TY_MAX_INPUTS];
    gpu_view outputs[TY_MAX_OUTPUTS];
    uint64_t scratch_used;
    ty_support *support; /* only in a query, which may ask for packing */
    ty_error *error;
} gpu_lowering;

#define gpu_decline(lowering, ...) ty_fail((lowering)->error, TY_UNSUPPORTED, __VA_ARGS__)

/* Declines ops and types that have no kernel. */
ty_status gpu_lowering_init(gpu_lowering *lowering, const gpu_request *request, ty_error *error);

/* False if the node's scratch has no such room, which happens only when its extents in a run call
   for other kernels than their bounds did. */
bool gpu_take_scratch(gpu_lowering *lowering, uint64_t bytes, uint64_t *out_address);
uint64_t gpu_scratch_left(const gpu_lowering *lowering);
/* Where kernels find a run-time scalar, counted from 0, as an i64. They may read it before
   await_inputs. Asking promises that the node's launches are right for every value of it, so the
   node is not lowered again, and its graph is not updated, when it changes. */
uint64_t gpu_scalar_address(gpu_lowering *lowering, uint32_t scalar);
/* The same address, without the promise. */
uint64_t gpu_scalar_value_address(gpu_lowering *lowering, uint32_t scalar);
/* Whether the target asks for this kernel by name. */
bool gpu_is_preferred(const gpu_target *target, const char *name);

/* Clears a launch, and gives it GPU_BLOCK threads. */
void gpu_launch_init(gpu_launch *launch, const char *name);
/* The same, for the one of NAME_f32, NAME_f64 and NAME_i64 that computes with `dtype`. */
void gpu_launch_init_typed(gpu_launch *launch, const char *name, ty_dtype dtype);
ty_dtype gpu_accumulator_type(ty_dtype dtype);
ty_status gpu_emit(gpu_lowering *lowering, const gpu_launch *launch);
/* Emits a kernel whose threads loop over `count` items. */
ty_status gpu_emit_loop(gpu_lowering *lowering, gpu_launch *launch, int64_t count);

/* A program over views of one shape. With no code it passes on the op's result. */
typedef struct gpu_expression {
    const ty_instruction *code;
    uint32_t length;
    const gpu_view *inputs;
    const gpu_view *output;
} gpu_expression;

/* Gives a launch the node's epilogue. `order` lists the output's axes from the column on. */
ty_status gpu_attach_epilogue(gpu_lowering *lowering, gpu_launch *launch, const uint32_t *order,
                              uint32_t width, ty_dtype result);
ty_status gpu_emit_elementwise(gpu_lowering *lowering, const gpu_expression *expression);
/* Converts, if the types differ. */
ty_status gpu_emit_copy(gpu_lowering *lowering, const gpu_view *target, const gpu_view *source);

/* Entry 0 is the last spatial axis. `weights` is NULL for a pool. */
void gpu_window_axes(const gpu_lowering *lowering, const gpu_view *weights,
                     gpu_window_axis out_axes[TY_MAX_SPATIAL]);
/* Declines windows whose positions do not fit 32 bits. */
ty_status gpu_check_window(gpu_lowering *lowering, const gpu_window_axis axes[TY_MAX_SPATIAL]);

ty_status gpu_lower_copy(gpu_lowering *lowering);
ty_status gpu_lower_elementwise(gpu_lowering *lowering);
ty_status gpu_lower_upsample(gpu_lowering *lowering);
ty_status gpu_lower_update(gpu_lowering *lowering);
ty_status gpu_lower_pad(gpu_lowering *lowering);
ty_status gpu_lower_gather(gpu_lowering *lowering);
ty_status gpu_lower_scatter(gpu_lowering *lowering);
ty_status gpu_lower_layer_norm(gpu_lowering *lowering);
ty_status gpu_lower_softmax(gpu_lowering *lowering);
ty_status gpu_lower_rotary(gpu_lowering *lowering);
ty_status gpu_lower_scan(gpu_lowering *lowering);
ty_status gpu_lower_selection(gpu_lowering *lowering);
ty_status gpu_lower_arg_reduce(gpu_lowering *lowering);
ty_status gpu_lower_reduce(gpu_lowering *lowering);
ty_status gpu_lower_group_norm(gpu_lowering *lowering);
ty_status gpu_lower_pool(gpu_lowering *lowering);
ty_status gpu_lower_product(gpu_lowering *lowering);
ty_status gpu_lower_attention(gpu_lowering *lowering);
ty_status gpu_lower_fft(gpu_lowering *lowering);

#endif
