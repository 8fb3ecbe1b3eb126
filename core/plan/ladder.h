/* The ladder: strategies are tried in turn, each as a transaction, until one plans and prepares. */
#ifndef TY_PLAN_LADDER_H
#define TY_PLAN_LADDER_H

#include "plan/plan.h"

typedef struct ty_plan_request {
    ty_context *context;
    const ty_selection *selection;
    ty_model *model;
    uint32_t function;
    const ty_tensor *const *inputs; /* already checked */
    const ty_layout *input_layouts;
    const ty_layout *output_layouts; /* NULL if none is there yet */
    /* By the model's state number: where it already lies; no shards if it does not exist yet. */
    const ty_layout *state_layouts;
    uint32_t state_layout_count;
    /* A prepared plan of the same model and devices, whose placement to follow so that the weights
       are shared; or NULL. */
    const ty_plan *predecessor;
    double max_submission;               /* seconds, on every device; 0 for no limit of its own */
    const volatile int32_t *cancel_flag; /* or NULL */
} ty_plan_request;

/* What a failed prepare learned. It arrives zeroed. */
typedef struct ty_feedback {
    uint8_t *rejected_ops; /* a byte for each op of the plan: a device rejected it after all */
    bool link_failed;      /* a peer link failed its check, and is no longer offered */
    /* With TY_OUT_OF_MEMORY from a device: which, and the size of the buffer if it was one. */
    const ty_core_device *full_device;
    uint64_t refused_bytes;
} ty_feedback;

/* The side of planning that knows about live devices. */
typedef struct ty_ladder_client {
    void *user;
    /* The bytes that a plan may take on a device, or UINT64_MAX if unknown. What the plan would
       share, this model's resident weights and the session's state, counts as free. After running
       out of memory it is called with `refresh`, to drop idle plans and ask the driver again. */
    uint64_t (*budget)(void *user, ty_core_device *device, bool refresh);
    /* Bytes per second of a direct copy; 0 if there is none, or it has failed its check. */
    double (*peer_bandwidth)(void *user, const ty_core_device *source,
                             const ty_core_device *target);
    /* NULL in a dry run. Makes the plan real. After a failure it leaves what it made so far. */
    ty_status (*prepare)(void *user, ty_plan *plan, ty_feedback *feedback, ty_error *error);
    /* Releases all that a failed prepare made, and any reference that it took to the plan. */
    void (*discard)(void *user);
} ty_ladder_client;

/* On success the plan is the one last prepared. With TY_NO_PLAN it holds only the attempts, and the
   error lists their reasons. With any other failure there is none. */
ty_status ty_ladder_climb(const ty_plan_request *request, const ty_ladder_client *client,
                          ty_plan **out_plan, ty_error *error);

#endif
