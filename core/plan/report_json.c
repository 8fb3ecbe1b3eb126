/* A plan as JSON, with one list item on each line. */
#include "plan/report.h"

static void write_attempt(const ty_plan *plan, uint32_t index, ty_writer *writer) {
    const ty_plan_attempt *attempt = &plan->attempts[index];
    ty_writer_text_member(writer, "strategy", attempt->strategy);
    ty_writer_flag_member(writer, "ok", attempt->ok);
    ty_writer_text_member(writer, "reason", attempt->reason);
}

static void write_device(const ty_plan *plan, uint32_t index, ty_writer *writer) {
    const ty_plan_device *device = &plan->devices[index];
    ty_writer_text_member(writer, "name", device->name);
    ty_writer_count_member(writer, "weight_bytes", device->weight_bytes);
    ty_writer_count_member(writer, "peak_bytes", device->peak_bytes);
    ty_writer_count_member(writer, "largest_allocation", device->largest_allocation);
    ty_writer_count_member(writer, "largest_binding", device->largest_binding);
    ty_writer_limit_member(writer, "budget", device->budget);
    ty_writer_count_member(writer, "state_bytes", device->state_bytes);
    ty_writer_count_member(writer, "activation_bytes", device->activation_bytes);
    ty_writer_count_member(writer, "activation_lower_bound", device->activation_lower_bound);
    ty_writer_count_member(writer, "private_bytes", device->private_bytes);
    ty_writer_count_member(writer, "streamed_bytes", device->streamed_bytes);
    ty_writer_count_member(writer, "spilled_bytes", device->spilled_bytes);
    ty_writer_count_member(writer, "spanning_tensors", device->spanning_tensors);
    ty_writer_count_member(writer, "partitions", device->partitions);
    ty_writer_count_member(writer, "streams", device->streams);
}

static void write_node(const ty_plan *plan, uint32_t index, ty_writer *writer) {
    const ty_plan_node *node = &plan->nodes[index];
    ty_writer_text_member(writer, "name", node->name);
    ty_writer_text_member(writer, "op", node->op);
    ty_writer_member(writer, "devices");
    ty_writer_printf(writer, "[");
    for (uint32_t i = 0; i < node->device_count; i++) {
        ty_writer_printf(writer, "%s", i == 0 ? "" : ", ");
        ty_writer_json_string(writer, node->devices[i]);
    }
    ty_writer_printf(writer, "]");
    ty_writer_count_member(writer, "chunks", node->chunks);
    ty_writer_text_member(writer, "reason", node->reason);
    ty_writer_flag_member(writer, "fallback", node->fallback);
}

static void write_transfer(const ty_plan *plan, uint32_t index, ty_writer *writer) {
    const ty_plan_transfer *transfer = &plan->transfers[index];
    ty_writer_text_member(writer, "tensor", transfer->tensor);
    ty_writer_text_member(writer, "from", transfer->from);
    ty_writer_text_member(writer, "to", transfer->to);
    ty_writer_count_member(writer, "bytes", transfer->bytes);
    ty_writer_count_member(writer, "tensor_bytes", transfer->tensor_bytes);
    ty_writer_flag_member(writer, "peer", transfer->peer);
}

static void write_output(const ty_plan *plan, uint32_t index, ty_writer *writer) {
    const ty_plan_output *output = &plan->outputs[index];
    ty_writer_text_member(writer, "name", output->name);
    ty_writer_text_member(writer, "dtype", ty_dtype_name(output->dtype));
    ty_writer_member(writer, "shape");
    ty_writer_printf(writer, "%s", ty_shape_text(output->rank, output->shape).text);
    ty_writer_text_member(writer, "device", output->device);
}

static void write_list(const ty_plan *plan, const char *name, uint32_t count,
                       void (*write_item)(const ty_plan *, uint32_t, ty_writer *),
                       ty_writer *writer) {
    ty_writer_list_member(writer, name);
    for (uint32_t i = 0; i < count; i++) {
        ty_writer_item(writer);
        write_item(plan, i, writer);
        ty_writer_printf(writer, "}");
    }
    ty_writer_printf(writer, "]");
}

void ty_report_json(const ty_plan *plan, ty_writer *writer) {
    const ty_plan_summary *summary = &plan->summary;
    ty_writer_printf(writer, "{");
    ty_writer_text_member(writer, "strategy", summary->strategy);
    ty_writer_real_member(writer, "predicted_ms", summary->predicted_ms);
    ty_writer_real_member(writer, "planning_ms", summary->planning_ms);
    write_list(plan, "attempts", summary->attempt_count, write_attempt, writer);
    write_list(plan, "devices", summary->device_count, write_device, writer);
    write_list(plan, "nodes", summary->node_count, write_node, writer);
    write_list(plan, "transfers", summary->transfer_count, write_transfer, writer);
    write_list(plan, "outputs", summary->output_count, write_output, writer);
    ty_writer_printf(writer, "}\n");
}
