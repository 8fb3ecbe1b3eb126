/* Runs of neighbouring nodes that are lowered together. */
#include "lower.h"

#include <string.h>

void gpu_fuse(const gpu_target *target, ty_partition *partition, uint8_t *out_spans) {
    (void)target;
    memset(out_spans, 1, partition->node_count);
}

ty_status gpu_lower_fused(const gpu_request *requests, uint32_t count, ty_error *error) {
    for (uint32_t index = 0; index < count; index++) {
        TY_TRY(gpu_lower(&requests[index], error));
    }
    return TY_OK;
}
