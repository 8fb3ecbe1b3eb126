/* A prepared partition: a step for each node, in chunks that are replayed as graphs. */
#ifndef TENSORYARD_GPU_EXECUTABLE_H
#define TENSORYARD_GPU_EXECUTABLE_H

#include "runtime.h"

/* A node's launches, as they are for the addresses and scalars of the last submission. Of
   nodes that are fused, the first has all the launches, and the others only their addresses. */
typedef struct gpu_step {
    gpu_library_call *fft; /* runs before the commands */
    gpu_command *commands;
    uint32_t count, capacity;
    uint32_t chunk;
    uint32_t leader;          /* the first step of its run */
    uint32_t span;            /* the length of the run that it leads, or 0 */
    uint32_t first_node;      /* where its commands were in the chunk's graph */
    uint64_t shaping_scalars; /* those that are its extents or its position; see gpu_scalar_bit */
    gpu_scalar_use scalar_use;
    uint32_t choice, choice_count; /* as in gpu_request */
    bool is_unmeasured;            /* its choices are to be timed */
    bool uses_free_slots;
    bool is_bound; /* its commands follow from `addresses` and the executable's scalars */
    bool is_stale; /* they have changed since its chunk's graph saw them */
    /* The tensors of its operands, and then its scratch. */
    uint64_t addresses[TY_MAX_INPUTS + TY_MAX_OUTPUTS + 1];
} gpu_step;

typedef struct gpu_recorded_node {
    gpu_graph_node *handle;
    uint32_t cluster;
} gpu_recorded_node;

/* An instantiated graph, with what an update cannot change. All zeros if there is none. */
typedef struct gpu_recording {
    gpu_graph *graph;
    gpu_instance *instance;
    gpu_recorded_node *nodes;
    uint32_t count;
} gpu_recording;

/* Consecutive steps that are launched together. Only the first may call a library. */
typedef struct gpu_chunk {
    uint32_t begin, end;
    bool is_bound;      /* every step is */
    bool is_stale;      /* some step is */
    bool is_unmeasured; /* some step is */
    bool is_inherited;  /* the recording is still that of a retired executable */
    gpu_recording recording;
} gpu_chunk;

struct ty_executable {
    ty_partition *partition;
    gpu_step *steps;
    gpu_chunk *chunks;
    uint32_t chunk_count;
    /* Of the last submission. */
    uint64_t *slots;
    int64_t *scalars;
    bool is_located; /* the steps have the addresses of `slots` */
    /* The copy of the scalars that kernels read. */
    uint64_t device_scalars;
    bool reads_scalars, has_written_scalars;
    gpu_function *scalar_writer;
};

/* executable.c */
ty_status gpu_api_prepare(ty_device *device, const ty_partition *partition,
                          ty_executable **out_executable, ty_error *error);
void gpu_api_executable_release(ty_device *device, ty_executable *executable);
ty_status gpu_api_submit(ty_stream *stream, ty_executable *executable,
                         const ty_submission *submission, uint64_t *out_ticket, ty_error *error);

/* step.c */
/* Takes a step's addresses from `executable->slots`, and unbinds it if they have changed. */
ty_status gpu_locate_step(ty_executable *executable, uint32_t index, ty_error *error);
/* Lowers a step that leads a run. Outside a run it uses the bounds of the extents, which finds the
 * kernels. */
ty_status gpu_lower_step(ty_device *device, ty_executable *executable, uint32_t index,
                         bool is_running, ty_error *error);
/* Loads the kernels of these steps. */
ty_status gpu_load_steps(ty_device *device, gpu_step *begin, gpu_step *end, ty_error *error);
/* Whether its commands stay right when the scalars in `changed` take these values. */
bool gpu_step_outlasts(const gpu_step *step, uint64_t changed, const int64_t *scalars);
uint64_t gpu_shaping_scalars(const ty_node *node);
uint64_t gpu_step_scratch(const ty_partition *partition, uint32_t index);

/* replay.c */
ty_status gpu_replay(ty_device *device, gpu_step *steps, gpu_chunk *chunk, gpu_queue *queue,
                     ty_error *error);
/* Outside any graph. */
ty_status gpu_launch_step(ty_device *device, gpu_step *step, gpu_queue *queue, ty_error *error);
/* Launches of it that are pending still run. */
void gpu_forget_recording(ty_device *device, gpu_recording *recording);

/* tuning.c */
/* Gives a step that has just been lowered the choice that was measured for it, if there is one. */
ty_status gpu_recall_choice(ty_device *device, ty_executable *executable, uint32_t index,
                            ty_error *error);
/* Runs a bound chunk, as gpu_replay does, and waits while it times its unmeasured steps. */
ty_status gpu_tune_chunk(ty_device *device, ty_executable *executable, gpu_chunk *chunk,
                         gpu_queue *queue, ty_error *error);

#endif
