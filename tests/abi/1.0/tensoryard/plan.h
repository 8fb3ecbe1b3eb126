/* Reading a plan: what runs where, and why. A plan never changes, so it is thread-safe. Strings and
   arrays live as long as the plan. */
#ifndef TENSORYARD_PLAN_H
#define TENSORYARD_PLAN_H

#include <tensoryard/types.h>

TY_BEGIN_DECLS

typedef struct ty_plan ty_plan;

TY_EXPORT void ty_plan_release(ty_plan *plan);

typedef uint32_t ty_plan_format;
enum { TY_PLAN_TEXT = 1, TY_PLAN_JSON = 2, TY_PLAN_DOT = 3 };

/* Free the text with ty_text_release. */
TY_EXPORT ty_status ty_plan_report(const ty_plan *plan, ty_plan_format format, char **out_text,
                                   ty_error *error);

typedef struct ty_plan_summary {
    uint32_t struct_size;
    uint32_t attempt_count;
    uint32_t device_count;
    uint32_t node_count;
    uint32_t transfer_count;
    uint32_t output_count;
    const char *strategy; /* "tensor", "layer" or "single"; NULL if nothing fitted */
    double predicted_ms;
    double planning_ms;
} ty_plan_summary;

typedef struct ty_plan_attempt {
    uint32_t struct_size;
    uint32_t ok;
    const char *strategy;
    const char *reason;
} ty_plan_attempt;

/* Bytes, for this plan alone. The caller's own tensors are not counted. */
typedef struct ty_plan_device {
    uint32_t struct_size;
    uint32_t streams;
    const char *name;
    uint64_t budget;       /* what the plan could use; 0 if unknown */
    uint64_t peak_bytes;   /* all buffers: resident weights, state and activations */
    uint64_t weight_bytes; /* resident */
    uint64_t state_bytes;
    uint64_t activation_bytes;       /* scratch and room for streamed weights included */
    uint64_t activation_lower_bound; /* the most of those that is alive at once */
    uint64_t streamed_bytes;         /* weights loaded from the host in every run */
    uint64_t spilled_bytes;          /* activations that wait on the host in every run */
    uint64_t largest_allocation;
    uint64_t largest_binding;
    uint32_t spanning_tensors; /* those above max_allocation, held in several buffers */
    uint32_t partitions;       /* the submissions of one run */
    uint64_t private_bytes;    /* what of the peak its executables hold themselves */
} ty_plan_device;

/* A node after the rewrites. */
typedef struct ty_plan_node {
    uint32_t struct_size;
    uint32_t device_count;
    const char *name;
    const char *op;
    const char *const *devices;
    const char *reason;
    uint32_t chunks;   /* the most parts that one device runs */
    uint32_t fallback; /* it is on the CPU because no chosen device could run it */
} ty_plan_node;

/* What one tensor sends from one device to another in each run. The caller's host tensors, streamed
   weights and spills are not transfers. */
typedef struct ty_plan_transfer {
    uint32_t struct_size;
    uint32_t peer; /* directly, not through the host */
    const char *tensor;
    const char *from;
    const char *to;
    uint64_t bytes;        /* that cross */
    uint64_t tensor_bytes; /* of the whole tensor */
} ty_plan_transfer;

typedef struct ty_plan_output {
    uint32_t struct_size;
    ty_dtype dtype;
    const char *name;
    const char *device; /* where it is computed; the first, if on several */
    uint32_t rank;
    uint32_t reserved;
    int64_t shape[TY_MAX_RANK];
} ty_plan_output;

/* An index past the summary's count gives TY_NOT_FOUND. */
TY_EXPORT ty_status ty_plan_get_summary(const ty_plan *plan, ty_plan_summary *summary,
                                        ty_error *error);
TY_EXPORT ty_status ty_plan_get_attempt(const ty_plan *plan, uint32_t index,
                                        ty_plan_attempt *attempt, ty_error *error);
TY_EXPORT ty_status ty_plan_get_device(const ty_plan *plan, uint32_t index, ty_plan_device *device,
                                       ty_error *error);
TY_EXPORT ty_status ty_plan_get_node(const ty_plan *plan, uint32_t index, ty_plan_node *node,
                                     ty_error *error);
TY_EXPORT ty_status ty_plan_get_transfer(const ty_plan *plan, uint32_t index,
                                         ty_plan_transfer *transfer, ty_error *error);
TY_EXPORT ty_status ty_plan_get_output(const ty_plan *plan, uint32_t index, ty_plan_output *output,
                                       ty_error *error);

TY_END_DECLS

#endif
