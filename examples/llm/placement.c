#include "placement.h"

#include "console.h"

#include <math.h>
#include <string.h>
#include <strings.h>

typedef struct forecast {
    double ms; /* infinite if there is no plan */
    double streaming_ms;
} forecast;

static bool weights_are_automatic(const ty_context *context) {
    ty_setting_info setting = {.struct_size = sizeof setting};
    for (uint32_t i = 0; ty_context_setting(context, i, &setting, NULL) == TY_OK; i++) {
        if (strcmp(setting.section, "plan") == 0 && strcmp(setting.key, "weights") == 0) {
            return strcasecmp(setting.value, "auto") == 0;
        }
    }
    return true;
}

/* The least that a run spends on weights that come from the host. */
static double streaming_ms(ty_context *context, const ty_plan *plan) {
    double longest = 0;
    ty_plan_device used = {.struct_size = sizeof used};
    ty_device_info device = {.struct_size = sizeof device};
    for (uint32_t i = 0; ty_plan_get_device(plan, i, &used, NULL) == TY_OK; i++) {
        for (uint32_t k = 0;
             used.streamed_bytes != 0 && ty_context_device(context, k, &device, NULL) == TY_OK;
             k++) {
            if (strcmp(device.name, used.name) == 0 && device.link_bandwidth > 0) {
                longest = fmax(longest, 1e3 * (double)used.streamed_bytes / device.link_bandwidth);
            }
        }
    }
    return longest;
}

static forecast forecast_run(engine *runner, ty_context *context, step kind) {
    forecast result = {INFINITY, 0};
    ty_plan *plan = NULL;
    ty_error ignored;
    if (engine_plan(runner, kind, &plan, &ignored) == TY_OK) {
        ty_plan_summary summary = {.struct_size = sizeof summary};
        (void)ty_plan_get_summary(plan, &summary, NULL);
        result = (forecast){summary.predicted_ms, streaming_ms(context, plan)};
    }
    ty_plan_release(plan);
    return result;
}

static ty_status keep_weights_resident(engine *runner, ty_context *context, ty_error *error) {
    ty_config *overrides = NULL;
    TRY(ty_config_create(&overrides, error));
    ty_status status = ty_config_set(overrides, "plan.weights", "resident", error);
    if (status == TY_OK) {
        status = engine_configure(runner, context, overrides, error);
    }
    ty_config_release(overrides);
    return status;
}

ty_status placement_choose(engine *runner, ty_context *context, const workload *work,
                           ty_error *error) {
    if (work->prompt == 0 || work->decoded == 0 || !weights_are_automatic(context)) {
        return TY_OK;
    }
    forecast streamed = forecast_run(runner, context, work->batched);
    if (streamed.streaming_ms == 0) {
        return TY_OK;
    }
    double batches = ceil((double)work->prompt / (double)runner->room.batch);
    double streamed_ms = batches * streamed.ms + (double)work->decoded * streamed.streaming_ms;
    TRY(keep_weights_resident(runner, context, error));
    double resident_ms = batches * forecast_run(runner, context, work->batched).ms +
                         (double)work->decoded * forecast_run(runner, context, work->decoding).ms;
    return resident_ms < streamed_ms ? TY_OK : engine_configure(runner, context, NULL, error);
}

bool placement_differs(const ty_plan *first, const ty_plan *second) {
    ty_plan_device one = {.struct_size = sizeof one};
    ty_plan_device other = {.struct_size = sizeof other};
    for (uint32_t i = 0; ty_plan_get_device(first, i, &one, NULL) == TY_OK; i++) {
        if (ty_plan_get_device(second, i, &other, NULL) != TY_OK ||
            strcmp(one.name, other.name) != 0 || one.weight_bytes != other.weight_bytes ||
            one.streamed_bytes != other.streamed_bytes) {
            return true;
        }
    }
    return false;
}

static double mebibytes(uint64_t bytes) {
    return (double)bytes / (1 << 20);
}

void placement_summarise(const ty_plan *plan) {
    ty_plan_device device = {.struct_size = sizeof device};
    for (uint32_t i = 0; ty_plan_get_device(plan, i, &device, NULL) == TY_OK; i++) {
        if (device.partitions != 0) {
            console_note("  %s: %.1f MiB of weights, %.1f of cache, %.1f of activations",
                         device.name, mebibytes(device.weight_bytes), mebibytes(device.state_bytes),
                         mebibytes(device.activation_bytes));
        }
        if (device.streamed_bytes != 0) {
            console_note("  %s: %.1f MiB more of weights come from the host in every run",
                         device.name, mebibytes(device.streamed_bytes));
        }
    }
}
