/* Completing a plan's own arrays, and what is reported about it. */
#include "plan/attempt.h"

static void list_storages(ty_attempt *attempt) {
    ty_plan *plan = &attempt->plan;
    plan->place_count = attempt->planner->site_count;
    plan->places = TY_NEW(&attempt->keep, ty_place, plan->place_count);
    for (uint32_t place = 0; place < plan->place_count; place++) {
        plan->places[place].device = attempt->planner->sites[place].device;
    }
    plan->storage_count = attempt->storage_count;
    plan->storages = TY_NEW(&attempt->keep, ty_storage, attempt->storage_count);
    for (uint32_t i = 0; i < attempt->storage_count; i++) {
        plan->storages[i] = attempt->storages[i].public;
        plan->places[plan->storages[i].place].used = true;
    }
    for (uint32_t i = 0; i < plan->step_count; i++) {
        plan->places[plan->steps[i].place].used = true;
    }
}

static void list_devices(ty_attempt *attempt) {
    const ty_planner *planner = attempt->planner;
    ty_plan *plan = &attempt->plan;
    plan->devices = TY_NEW(&attempt->keep, ty_plan_device, planner->site_count);
    for (uint32_t place = 1; place < planner->site_count; place++) {
        const ty_site *site = &planner->sites[place];
        if (place <= planner->chosen_count || plan->places[place].used) {
            ty_plan_device *device = &plan->devices[plan->summary.device_count++];
            *device = attempt->figures[place];
            device->struct_size = sizeof *device;
            device->name = site->name;
            device->streams = site->device->streams;
            device->budget = site->budget != TY_UNLIMITED ? site->budget : 0;
        }
    }
}

static void list_nodes(ty_attempt *attempt) {
    const ty_planner *planner = attempt->planner;
    const ty_flat_graph *graph = planner->graph;
    ty_plan *plan = &attempt->plan;
    plan->summary.node_count = graph->node_count;
    plan->nodes = TY_NEW(&attempt->keep, ty_plan_node, graph->node_count);
    bool *used = TY_NEW(&attempt->work, bool, planner->site_count);
    uint32_t part = 0;
    for (uint32_t i = 0; i < graph->node_count; i++) {
        ty_plan_node *node = &plan->nodes[i];
        for (; part < attempt->part_count && attempt->parts[part].origin == i; part++) {
            node->device_count += !used[attempt->parts[part].place];
            used[attempt->parts[part].place] = true;
        }
        const char **devices = TY_NEW(&attempt->keep, const char *, node->device_count);
        node->devices = devices;
        for (uint32_t place = 0; place < planner->site_count; place++) {
            if (used[place]) {
                *devices++ = planner->sites[place].name;
                node->fallback |= place == planner->fallback;
                used[place] = false;
            }
        }
        const ty_node *flat = &graph->nodes[i];
        node->struct_size = sizeof *node;
        node->name = flat->name;
        node->op = ty_node_op_name(flat);
        node->chunks = attempt->outcomes[i].chunks;
        node->reason = ty_placement_reason(planner, attempt->placement, i, &attempt->keep);
        if (attempt->outcomes[i].remedy != NULL) {
            node->reason = ty_arena_printf(&attempt->keep, "%s; %s", node->reason,
                                           attempt->outcomes[i].remedy);
        }
    }
}

static void list_transfers(ty_attempt *attempt) {
    ty_plan *plan = &attempt->plan;
    for (uint32_t i = 0; i < attempt->op_count; i++) {
        const ty_work_op *copies = NULL;
        uint32_t copy_count = ty_transfers_of(&attempt->ops[i], &copies);
        for (const ty_work_op *copy = copies; copy < copies + copy_count; copy++) {
            if (copy->report_entry != 0) {
                plan->transfers[copy->report_entry - 1].bytes += copy->bytes;
            }
        }
    }
    uint32_t count = 0;
    for (uint32_t i = 0; i < plan->summary.transfer_count; i++) {
        plan->transfers[count] = plan->transfers[i];
        count += plan->transfers[i].bytes > 0;
    }
    plan->summary.transfer_count = count;
}

static void list_edges(ty_attempt *attempt) {
    const ty_planner *planner = attempt->planner;
    ty_plan *plan = &attempt->plan;
    uint32_t *latest_writer = TY_NEW(&attempt->work, uint32_t, planner->graph->tensor_count);
    for (uint32_t i = 0; i < planner->graph->node_count; i++) {
        const ty_node *node = &planner->graph->nodes[i];
        uint32_t first_edge = plan->edge_count;
        for (uint32_t k = 0; k < node->input_count + node->output_count; k++) {
            uint32_t *writer = &latest_writer[ty_node_operand(node, k)->tensor];
            bool known = *writer == 0;
            for (uint32_t edge = first_edge; !known && edge < plan->edge_count; edge++) {
                known = plan->edges[edge].from == *writer - 1;
            }
            if (!known) {
                *TY_PUSH(&attempt->keep, plan->edges, plan->edge_count) =
                    (ty_plan_edge){*writer - 1, i};
            }
            *writer = k >= node->input_count ? i + 1 : *writer;
        }
    }
}

static void list_outputs(ty_attempt *attempt) {
    const ty_planner *planner = attempt->planner;
    const ty_flat_graph *graph = planner->graph;
    ty_plan *plan = &attempt->plan;
    plan->summary.output_count = graph->output_count;
    plan->outputs = TY_NEW(&attempt->keep, ty_plan_output, graph->output_count);
    for (uint32_t i = 0; i < graph->output_count; i++) {
        const ty_flat_tensor *tensor = &graph->tensors[graph->input_count + i];
        uint32_t writer = planner->usages[graph->input_count + i].first_writer;
        plan->outputs[i] = (ty_plan_output){
            .struct_size = sizeof(ty_plan_output),
            .dtype = tensor->dtype,
            .name = tensor->name,
            .device = writer != TY_NONE ? plan->nodes[writer].devices[0] : planner->sites[1].name,
            .rank = tensor->rank,
        };
        memcpy(plan->outputs[i].shape, tensor->shape, sizeof tensor->shape);
    }
}

void ty_summarise(ty_attempt *attempt) {
    list_storages(attempt);
    list_devices(attempt);
    list_nodes(attempt);
    list_transfers(attempt);
    list_edges(attempt);
    list_outputs(attempt);
}
