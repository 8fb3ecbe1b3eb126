/* A small host for the Vulkan plugin, and one node on it with random operands. */
#ifndef VULKAN_RIG_H
#define VULKAN_RIG_H

#include <tensoryard/op_rules.h>

typedef struct test_rig {
    const char *settings; /* "key=value key=value" */
    char texts[8][1024];
    ty_host host;
    const ty_plugin_api *api;
    const ty_device_api *calls;
    ty_plugin *plugin;
    ty_device *device;
    ty_stream *stream;
    ty_error error;
} test_rig;

/* `rig` starts zeroed but for `settings` and the host's cache folder. The plugin is found in
   $TENSORYARD_PLUGINS. Every function here leaves its failure in `rig->error`. */
ty_status rig_create(test_rig *rig);
/* Also creates the plugin, if that has not been done. */
ty_status rig_open(test_rig *rig);
void rig_close(test_rig *rig);
uint64_t rig_counter(test_rig *rig, const char *name);
/* Waits for the copy. */
ty_status rig_copy(test_rig *rig, uint32_t direction, void *host, ty_address address,
                   uint64_t bytes);

enum { TRIAL_TENSORS = TY_MAX_INPUTS + TY_MAX_OUTPUTS + 1 };

typedef struct node_trial {
    ty_draft draft;
    /* For timing: the repeats take turns at this many copies of operand 1, to miss the cache. */
    uint32_t copies;
    uint32_t tensor_count; /* one for each operand, then scratch */
    void *data[TRIAL_TENSORS];
    ty_partition_tensor tensors[TRIAL_TENSORS];
    ty_address slots[TRIAL_TENSORS];
    ty_draft placed; /* the draft, on those tensors */
    int64_t scalar;  /* the one run-time scalar */
    ty_executable *executable;
} node_trial;

/* Nodes over the trial's tensors, each in a slot of its own. */
ty_partition trial_partition(const node_trial *trial, const ty_partition_node *nodes,
                             uint32_t count);
/* Fills and uploads the operands of `trial->draft`, and prepares `repeats` of it in a row. */
ty_status trial_prepare(test_rig *rig, node_trial *trial, uint32_t repeats);
/* Only prepares, in place of what was prepared before. */
ty_status trial_prepare_again(test_rig *rig, node_trial *trial, uint32_t repeats);
ty_status trial_submit(test_rig *rig, node_trial *trial, uint64_t *out_ticket);
ty_status trial_run(test_rig *rig, node_trial *trial);
/* The output's largest difference from the reference's, over its root mean square. With `corner`,
   only that many last positions of each axis count. Otherwise the gaps in a window count too. */
ty_status trial_measure_error(test_rig *rig, node_trial *trial, int64_t corner, double *out_error);
void trial_release(test_rig *rig, node_trial *trial);

#endif
