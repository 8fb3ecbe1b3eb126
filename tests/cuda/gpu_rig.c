#include "gpu_rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SKIPPED = 77, MOST_COUNTERS = 32 };

void gpu_rig_check(const gpu_rig *rig, ty_status status) {
    if (status != TY_OK) {
        printf("FAILED: %s\n", rig->error.message);
        exit(EXIT_FAILURE);
    }
}

void gpu_rig_start(gpu_rig *rig, const char *device, const char *const *settings) {
    *rig = (gpu_rig){.device = device};
    ty_config *config = NULL;
    gpu_rig_check(rig, ty_config_create(&config, &rig->error));
    gpu_rig_check(rig, ty_config_set(config, "core.devices", device, &rig->error));
    gpu_rig_check(rig, ty_config_set(config, "core.fallback", "forbid", &rig->error));
    for (; *settings != NULL; settings += 2) {
        gpu_rig_check(rig, ty_config_set(config, settings[0], settings[1], &rig->error));
    }
    ty_status status = ty_context_create(config, &rig->context, &rig->error);
    ty_config_release(config);
    if (status == TY_NOT_FOUND) {
        printf("skipped: %s\n", rig->error.message);
        exit(SKIPPED);
    }
    gpu_rig_check(rig, status);
    gpu_rig_check(rig, ty_model_create("test", &rig->model, &rig->error));
}

void gpu_rig_stop(gpu_rig *rig) {
    ty_model_release(rig->model);
    ty_context_release(rig->context);
}

uint64_t gpu_rig_counter(gpu_rig *rig, const char *name) {
    for (uint32_t index = 0; index < ty_context_device_count(rig->context); index++) {
        ty_counter counters[MOST_COUNTERS];
        uint32_t count = ty_context_device_counters(rig->context, index, counters, MOST_COUNTERS);
        for (uint32_t each = 0; each < count; each++) {
            if (strcmp(counters[each].name, name) == 0) {
                return counters[each].value;
            }
        }
    }
    printf("FAILED: %s has no counter named %s\n", rig->device, name);
    exit(EXIT_FAILURE);
}
