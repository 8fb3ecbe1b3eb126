/* Reading a plan through the public API. */
#include "plan/report.h"

#include "base/record.h"

ty_status ty_plan_report(const ty_plan *plan, ty_plan_format format, char **out_text,
                         ty_error *error) {
    if (plan == NULL || out_text == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "ty_plan_report: an argument is NULL");
    }
    *out_text = NULL;
    ty_writer writer = {0};
    switch (format) {
    case TY_PLAN_TEXT:
        ty_report_text(plan, &writer);
        break;
    case TY_PLAN_JSON:
        ty_report_json(plan, &writer);
        break;
    case TY_PLAN_DOT:
        ty_report_dot(plan, &writer);
        break;
    default:
        return ty_fail(error, TY_INVALID_ARGUMENT, "there is no report format number %u", format);
    }
    return ty_writer_finish(&writer, out_text, error);
}

/* Copies one item into the caller's struct, which keeps its own size. */
static ty_status get(const char *noun, void *target, const void *items, size_t item_size,
                     uint32_t count, uint32_t index, ty_error *error) {
    TY_TRY(ty_record_check(noun, index, count, target, error));
    uint32_t size = *(const uint32_t *)target;
    memcpy(target, (const char *)items + index * item_size, size < item_size ? size : item_size);
    memcpy(target, &size, sizeof size);
    return TY_OK;
}

static ty_status no_plan(ty_error *error) {
    return ty_fail(error, TY_INVALID_ARGUMENT, "the plan is NULL");
}

#define GET(target, items, count)                                                                  \
    (plan == NULL ? no_plan(error)                                                                 \
                  : get(#target, target, plan->items, sizeof *plan->items, plan->summary.count,    \
                        index, error))

ty_status ty_plan_get_summary(const ty_plan *plan, ty_plan_summary *summary, ty_error *error) {
    return plan == NULL ? no_plan(error)
                        : get("summary", summary, &plan->summary, sizeof *summary, 1, 0, error);
}

ty_status ty_plan_get_attempt(const ty_plan *plan, uint32_t index, ty_plan_attempt *attempt,
                              ty_error *error) {
    return GET(attempt, attempts, attempt_count);
}

ty_status ty_plan_get_device(const ty_plan *plan, uint32_t index, ty_plan_device *device,
                             ty_error *error) {
    return GET(device, devices, device_count);
}

ty_status ty_plan_get_node(const ty_plan *plan, uint32_t index, ty_plan_node *node,
                           ty_error *error) {
    return GET(node, nodes, node_count);
}

ty_status ty_plan_get_transfer(const ty_plan *plan, uint32_t index, ty_plan_transfer *transfer,
                               ty_error *error) {
    return GET(transfer, transfers, transfer_count);
}

ty_status ty_plan_get_output(const ty_plan *plan, uint32_t index, ty_plan_output *output,
                             ty_error *error) {
    return GET(output, outputs, output_count);
}

bool ty_report_same_devices(const ty_plan_node *left, const ty_plan_node *right) {
    if (left->device_count != right->device_count) {
        return false;
    }
    for (uint32_t i = 0; i < left->device_count; i++) {
        if (strcmp(left->devices[i], right->devices[i]) != 0) {
            return false;
        }
    }
    return true;
}
