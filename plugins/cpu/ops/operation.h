/* How a node is run. Each file of this folder gives one or a few operations, which cut a node into
   tasks for the pool and call the kernels. They work out their geometry in every run, on the stack,
   so run-time extents need nothing special. */
#ifndef CPU_OPERATION_H
#define CPU_OPERATION_H

#include "pool.h"
#include "program/program.h"

enum { CPU_MAX_OPERANDS = TY_MAX_INPUTS + TY_MAX_OUTPUTS };

/* Of all the threads together, in a second. */
typedef struct cpu_speeds {
    double flops; /* in a large f32 product */
    double bandwidth;
} cpu_speeds;

typedef struct cpu_engine {
    const cpu_kernels *kernels;
    cpu_pool *pool; /* NULL in a query */
    uint32_t threads;
    uint32_t activation_bytes; /* under block-quantised weights: 1 or 2 */
    cpu_speeds speeds;
} cpu_engine;

/* One run of one node. */
typedef struct cpu_call {
    cpu_engine engine;
    const ty_node *node; /* with this run's extents */
    const void *state;
    void *tensors[CPU_MAX_OPERANDS]; /* the start of each operand's tensor */
    void *scratch;
    const int64_t *scalars;
    void *workspace; /* the calling thread's */
} cpu_call;

/* Nodes here are valid, and their operands a plain array. */
typedef struct cpu_operation {
    /* Gives the same answer once an operand is packed. */
    bool (*accepts)(const ty_node *node);
    /* Optional: asks for scratch and packing, and may predict the time. */
    void (*require)(const cpu_engine *engine, const ty_node *node, ty_support *support);
    /* Optional: makes the call's state, as one block for free(). NULL if there is no memory. */
    void *(*prepare)(const cpu_engine *engine, const ty_node *node);
    ty_status (*run)(const cpu_call *call, ty_error *error);
} cpu_operation;

/* X(op, operation), in order of preference. */
#define CPU_OPERATION_TABLE(X)                                                                     \
    X(COPY, copy)                                                                                  \
    X(ELEMENTWISE, elementwise)                                                                    \
    X(MATMUL, quantised_matmul)                                                                    \
    X(MATMUL, matmul)                                                                              \
    X(CONV, depthwise)                                                                             \
    X(CONV, winograd)                                                                              \
    X(CONV, conv)                                                                                  \
    X(CONV_TRANSPOSE, conv_transpose)                                                              \
    X(POOL, pooling)                                                                               \
    X(REDUCE, reduce)                                                                              \
    X(ARG_REDUCE, arg_reduce)                                                                      \
    X(SCAN, scan)                                                                                  \
    X(GATHER, lookup)                                                                              \
    X(GATHER, gather)                                                                              \
    X(PAD, pad)                                                                                    \
    X(UPSAMPLE, upsample)                                                                          \
    X(FFT, fft)                                                                                    \
    X(UPDATE, update)                                                                              \
    X(SOFTMAX, softmax)                                                                            \
    X(LAYER_NORM, layer_norm)                                                                      \
    X(GROUP_NORM, group_norm)                                                                      \
    X(ATTENTION, attention)                                                                        \
    X(ROTARY, rotary)                                                                              \
    X(QUANTIZE, quantize)                                                                          \
    X(DEQUANTIZE, dequantize)

#define CPU_OPERATION_DECLARATION(op, name) extern const cpu_operation cpu_##name;
CPU_OPERATION_TABLE(CPU_OPERATION_DECLARATION)
/* The SDK's scalar reference, for whatever the others do not accept. */
extern const cpu_operation cpu_reference;

bool cpu_operation_is_known(const ty_node *node);
const cpu_operation *cpu_operation_choose(const ty_node *node);

/* Whether cpu_quantised_matmul is the faster for a product of floats, once its weights are packed.
 */
bool cpu_suits_amx(const cpu_engine *engine, const ty_node *node);

/* ---- The cost model ---- */

#define CPU_NODE_SECONDS 2e-7
cpu_speeds cpu_speeds_of(const cpu_kernels *kernels, double hertz, uint32_t threads);
/* A node's seconds, if each of its multiply-adds costs `product_cost` of an f32 product's. */
double cpu_predict(const cpu_engine *engine, const ty_node *node, double product_cost);

/* ---- Shared by the operations ---- */

/* Whether the first `count` operands are f32, f16 or bf16. */
bool cpu_are_narrow_floats(const ty_node *node, uint32_t count);
/* An `accepts` for ops that take any node, and one for those that need only narrow floats. */
bool cpu_accepts_any(const ty_node *node);
bool cpu_accepts_narrow_floats(const ty_node *node);
/* A `prepare` whose state is the node's cpu_program. */
void *cpu_prepare_program(const cpu_engine *engine, const ty_node *node);

/* The address of an operand's first element. */
static inline char *cpu_origin(const cpu_call *call, uint32_t index) {
    const ty_operand *operand = &call->node->operands[index];
    return cpu_element(call->tensors[index], operand->dtype, operand->offset);
}

/* A gather's index, counted from the start. It may be out of range. */
int64_t cpu_gather_index(const cpu_call *call, int64_t position);

static inline void cpu_run_tasks(const cpu_call *call, int64_t count, cpu_task task,
                                 const void *context) {
    cpu_pool_run(call->engine.pool, count, task, context, call->workspace);
}

/* Does the items from `begin` to before `end`. */
typedef void (*cpu_range_task)(const void *context, int64_t begin, int64_t end, void *workspace);
/* Shares out `count` items that each cost about as much as streaming `item_elements` elements.
   Work too small to repay waking a thread stays on the caller's. */
void cpu_run_ranges(const cpu_call *call, int64_t count, int64_t item_elements, cpu_range_task task,
                    const void *context);

/* A matrix of f32 with contiguous rows. */
typedef struct cpu_rows {
    float *data;
    int64_t stride;
} cpu_rows;

static inline bool cpu_is_f32_rows(ty_dtype dtype, int64_t columns, int64_t column_stride) {
    return dtype == TY_F32 && (column_stride == 1 || columns == 1);
}

/* The block where it lies if it has that form, or else converted into `buffer`. */
cpu_rows cpu_stage(const cpu_kernels *kernels, cpu_block block, float *buffer);

/* Rows and columns, cut into the tiles that suit memory: long runs, or squares for a transpose. */
typedef struct cpu_tiling {
    int64_t run;  /* the rows on the walk's innermost axis, which no tile leaves */
    int64_t rows; /* of a full tile */
    int64_t columns;
    int64_t all_columns;
    int64_t down;   /* tiles in a run */
    int64_t across; /* tiles in a row */
    int64_t count;
} cpu_tiling;

/* May reorder the walk. */
cpu_tiling cpu_tiling_plan(cpu_walk *rows, int64_t columns, const int64_t *column_strides);
cpu_region cpu_tiling_region(const cpu_tiling *tiling, int64_t index);

/* Runs a compiled program over all of `node`, which may stand in for the call's own. */
void cpu_run_program(const cpu_call *call, const cpu_program *program, const ty_node *node,
                     void *const *tensors);

#endif
