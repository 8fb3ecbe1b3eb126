/* Lowering one node of the flat graph to parts that devices accept.

   One mechanism, the op's split rule, serves chunking under a limit, tensor parallelism and the
   stages of a distributed FFT. The survey runs the same code with no attempt, to learn whether a
   device can take a node at all. */
#ifndef TY_PLAN_LOWER_H
#define TY_PLAN_LOWER_H

#include "plan/attempt.h"

typedef struct ty_lowering {
    ty_planner *planner;
    ty_attempt
        *attempt; /* NULL in the survey, which follows only the first of each set of chunks */
    uint32_t origin;
    uint32_t place;
    uint32_t chunks; /* how many parts like the present one its device runs */
    uint32_t depth;
    double seconds;
    char refusal[400];
} ty_lowering;

/* A range of a split axis, and its device. */
typedef struct ty_range {
    int64_t begin;
    int64_t end;
    uint32_t place;
} ty_range;

typedef struct ty_ranges {
    ty_range *items;
    uint32_t count;
} ty_ranges;

/* Each returns false, having filled `refusal`, if the node cannot be lowered. */
typedef bool (*ty_lower_function)(ty_lowering *lowering, const ty_node *node);

/* ---- lower.c ---- */

/* Lowers a node on `lowering->place`. */
bool ty_lower(ty_lowering *lowering, const ty_node *node);
bool ty_lower_range(ty_lowering *lowering, const ty_node *node, const ty_split_axis *axis,
                    const ty_range *range);
/* Where an epilogue or a cast goes: `lowering->place` if it can, or else the first place that can.
 */
uint32_t ty_place_for_helper(const ty_lowering *lowering, const ty_node *node);
/* Lowers such a node on another place, and counts the transfer. */
bool ty_lower_away(ty_lowering *lowering, const ty_node *node, uint32_t place);
bool ty_refuse(ty_lowering *lowering, const char *format, ...) TY_PRINTF(2, 3);
/* Keeps the first reason given for a node, and ignores all in the survey. */
void ty_note_remedy(ty_lowering *lowering, const char *format, ...) TY_PRINTF(2, 3);
/* A new tensor like a window: compact, with its shape and memory order. */
ty_operand ty_temporary_like(ty_lowering *lowering, const ty_operand *window, ty_dtype dtype);
ty_node *ty_copy_node(ty_arena *arena, const ty_node *node);
ty_arena *ty_lowering_arena(ty_lowering *lowering);

/* ---- precision.c ---- */

/* Gives the node the types that its device computes in, and passes it on with any casts that this
   needs. */
bool ty_lower_in_precision(ty_lowering *lowering, const ty_node *node, ty_lower_function next);

/* ---- chunk.c ---- */

/* The bytes of each operand and then of the scratch, beside what each may be. */
typedef struct ty_sizes {
    uint32_t count;
    uint64_t bytes[TY_MAX_INPUTS + TY_MAX_OUTPUTS + 1];
    uint64_t limits[TY_MAX_INPUTS + TY_MAX_OUTPUTS + 1];
    bool dense;
    bool over_hard_limit;
    bool over; /* a hard limit or the squeeze's */
} ty_sizes;

ty_sizes ty_measure_operands(const ty_lowering *lowering, const ty_node *node,
                             const ty_support *support, bool dense);
/* "needs one 4.6 GiB buffer; vulkan:0 allows 4.0 GiB (max_allocation)" */
ty_text ty_oversize_text(const ty_lowering *lowering, const ty_sizes *sizes);
/* False if no axis makes an oversized operand smaller, or no cuts can meet the hard limits. */
bool ty_choose_chunks(ty_lowering *lowering, const ty_node *node, const ty_sizes *sizes,
                      ty_split_axis *out_axis, ty_ranges *out_ranges);

/* ---- partial.c ---- */

bool ty_can_combine(const ty_node *node);
/* Lowers the parts of a reduced axis, and passes the nodes that combine them, `width` at a time and
   at last with the epilogue, to `combine`. */
bool ty_lower_partials(ty_lowering *lowering, const ty_node *node, const ty_split_axis *axis,
                       const ty_ranges *ranges, uint32_t width, ty_lower_function combine);

/* ---- align.c: cutting where the neighbours cut ---- */

/* How many pieces, and whether on several devices, an input's window reaches. */
typedef struct ty_reach {
    uint32_t pieces;
    bool distributed;
} ty_reach;

ty_reach ty_input_reach(const ty_attempt *attempt, const ty_operand *input);
/* The ranges of the axis that the input's pieces cover; none unless they were cut along it. */
ty_ranges ty_input_ranges(ty_attempt *attempt, const ty_node *node, const ty_split_axis *axis,
                          uint32_t input);
/* The segments of the axis that the output's readers slice out: at least one. `out_granule` is the
   axis's own, or a multiple that keeps the readers' inner axes (heads, say) whole and is at most
   `longest`. */
ty_ranges ty_reader_segments(ty_lowering *lowering, const ty_node *node, const ty_split_axis *axis,
                             int64_t longest, int64_t *out_granule);

/* ---- shard.c, fft.c ---- */

/* The devices that share a node under `tensor`. */
typedef struct ty_group {
    uint32_t count;
    uint32_t *places;
    double *shares;
} ty_group;

/* The rung's devices that can run the node, and compute in the owner's precision. */
ty_group ty_group_for(ty_lowering *lowering);
/* False for no ranges. */
bool ty_all_in_group(const ty_group *group, const ty_ranges *ranges);
/* Spreads a node over the rung's devices where that helps, or else lowers it on one. */
bool ty_lower_sharded(ty_lowering *lowering, const ty_node *node);
/* Appends the group's shares of a segment, leaving out those that round to nothing. */
void ty_share_out(ty_arena *arena, const ty_group *group, const ty_range *segment, int64_t granule,
                  ty_ranges *ranges);
/* The axis and ranges over which the largest distributed input lies; none if there are none. */
ty_ranges ty_follow_inputs(ty_lowering *lowering, const ty_node *node, ty_split_axis *out_axis);
/* Finds the split axis that cuts this axis of the first output. */
bool ty_output_split_axis(const ty_node *node, uint32_t axis, ty_split_axis *out_axis);
bool ty_shard_fft(ty_lowering *lowering, const ty_node *node, const ty_group *group);

/* ---- state.c ---- */

/* Gives the tensor a piece for each shard; with no layout, one on the host. */
void ty_adopt_layout(ty_attempt *attempt, uint32_t tensor, const ty_layout *layout);
/* Decides where the state that a node touches lies, unless that is settled. */
void ty_settle_state(ty_lowering *lowering, const ty_node *node);
/* An update runs on each shard of its state. */
bool ty_lower_update(ty_lowering *lowering, const ty_node *node);

#endif
