/* The places that a plan can use. */
#include "plan/planner.h"

#include "graph/store.h"

static void default_to(double *value, double fallback) {
    if (!(*value > 0)) {
        *value = fallback;
    }
}

/* A device that says nothing about its speed is taken for a modest one. */
static void fill_unknowns(ty_device_description *traits) {
    default_to(&traits->flops_f32, 1e11);
    default_to(&traits->flops_f16, traits->flops_f32);
    default_to(&traits->bandwidth, 1e10);
    default_to(&traits->link_bandwidth, 1e10);
    default_to(&traits->link_latency, 1e-5);
    default_to(&traits->node_cost, 1e-6);
    default_to(&traits->partition_cost, 5e-6);
    traits->max_allocation = traits->max_allocation != 0 ? traits->max_allocation : TY_UNLIMITED;
    traits->max_binding = traits->max_binding != 0 ? traits->max_binding : TY_UNLIMITED;
}

static uint32_t add_site(ty_planner *planner, ty_core_device *device) {
    uint32_t place = planner->site_count;
    ty_site *site = TY_PUSH(&planner->arena, planner->sites, planner->site_count);
    site->device = device;
    site->name = "host";
    site->traits.flags = TY_DEVICE_HOST_MEMORY;
    site->traits.alignment = TY_HOST_ALIGNMENT;
    site->precision = planner->request->selection->precision;
    site->budget = TY_UNLIMITED;
    if (device != NULL) {
        site->name = device->name;
        site->traits = device->description;
        site->precision = device->precision != 0 ? device->precision : site->precision;
    }
    fill_unknowns(&site->traits);
    double longest = planner->request->max_submission;
    if (longest > 0 &&
        !(site->traits.max_submission > 0 && site->traits.max_submission < longest)) {
        site->traits.max_submission = longest;
    }
    site->space = (site->traits.flags & TY_DEVICE_HOST_MEMORY) != 0 ? TY_HOST : place;
    /* Sizes are rounded up to the alignment, and must fit even then. */
    uint64_t allocation = site->traits.max_allocation;
    site->block_limit = allocation - allocation % site->traits.alignment;
    site->piece_limit = TY_MIN(site->block_limit, site->traits.max_binding);
    return place;
}

uint32_t ty_place_of(const ty_planner *planner, const ty_core_device *device) {
    for (uint32_t place = 0; place < planner->site_count; place++) {
        if (planner->sites[place].device == device) {
            return place;
        }
    }
    return TY_NONE;
}

const ty_layout *ty_layout_of(const ty_planner *planner, uint32_t tensor) {
    const ty_plan_request *request = planner->request;
    const ty_flat_tensor *flat = &planner->graph->tensors[tensor];
    const ty_layout *layout = NULL;
    if (flat->kind == TY_FLAT_INPUT && request->input_layouts != NULL) {
        layout = &request->input_layouts[flat->index];
    } else if (flat->kind == TY_FLAT_OUTPUT && request->output_layouts != NULL) {
        layout = &request->output_layouts[flat->index];
    } else if (flat->kind == TY_FLAT_STATE && flat->index < request->state_layout_count) {
        layout = &request->state_layouts[flat->index];
    }
    return layout != NULL && layout->shard_count > 0 ? layout : NULL;
}

static bool covers(const ty_layout *layout, const ty_flat_tensor *output) {
    const ty_operand *window = layout->window;
    if (window != NULL) {
        return window->dtype == output->dtype && window->rank == output->rank &&
               memcmp(window->shape, output->shape, output->rank * sizeof *output->shape) == 0;
    }
    return layout->shard_count == 1 ||
           (layout->axis < output->rank &&
            layout->shards[layout->shard_count - 1].end == output->shape[layout->axis]);
}

ty_status ty_check_output_layouts(const ty_planner *planner, ty_error *error) {
    const ty_flat_graph *graph = planner->graph;
    for (uint32_t i = graph->input_count; i < graph->input_count + graph->output_count; i++) {
        const ty_flat_tensor *output = &graph->tensors[i];
        const ty_layout *layout = ty_layout_of(planner, i);
        if (layout != NULL && !covers(layout, output)) {
            return ty_fail(
                error, TY_INVALID_ARGUMENT,
                "output %s is %s with the shape %s, which the tensor given for it has not",
                output->name, ty_dtype_text(output->dtype),
                ty_shape_text(output->rank, output->shape).text);
        }
    }
    return TY_OK;
}

void ty_sites_create(ty_planner *planner) {
    const ty_selection *selection = planner->request->selection;
    add_site(planner, NULL);
    for (uint32_t i = 0; i < selection->device_count; i++) {
        add_site(planner, selection->devices[i]);
    }
    planner->chosen_count = selection->device_count;
    planner->fallback = TY_NONE;
    if (selection->fallback_device != NULL && selection->fallback != TY_FALLBACK_FORBID) {
        planner->fallback = add_site(planner, selection->fallback_device);
    }
    for (uint32_t tensor = 0; tensor < planner->graph->tensor_count; tensor++) {
        const ty_layout *layout = ty_layout_of(planner, tensor);
        for (uint32_t i = 0; layout != NULL && i < layout->shard_count; i++) {
            if (ty_place_of(planner, layout->shards[i].device) == TY_NONE) {
                add_site(planner, layout->shards[i].device);
            }
        }
    }
    size_t pairs = (size_t)planner->site_count * planner->site_count;
    planner->peer_bandwidth = TY_NEW(&planner->arena, double, pairs);
    ty_sites_update(planner, false);
}

static uint64_t state_bytes_on(const ty_planner *planner, uint32_t index,
                               const ty_core_device *device) {
    const ty_model *model = planner->request->model;
    const ty_layout *layout = &planner->request->state_layouts[index];
    ty_model_lock(model);
    const ty_stored *state = model->states.items[index];
    ty_model_unlock(model);
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < layout->shard_count; i++) {
        const ty_shard *shard = &layout->shards[i];
        if (shard->device == device) {
            bytes += layout->shard_count == 1
                         ? state->bytes
                         : state->bytes / (uint64_t)state->shape[layout->axis] *
                               (uint64_t)(shard->end - shard->begin);
        }
    }
    return bytes;
}

/* The client counts all of the session's state as free, but a plan counts only what it uses. */
static uint64_t budget_of(ty_planner *planner, ty_core_device *device, bool refresh) {
    const ty_plan_request *request = planner->request;
    uint64_t budget = planner->client->budget(planner->client->user, device, refresh);
    if (budget == TY_UNLIMITED || request->state_layout_count == 0) {
        return budget;
    }
    bool *used = TY_NEW(&planner->arena, bool, request->state_layout_count);
    for (uint32_t i = 0; i < planner->graph->tensor_count; i++) {
        const ty_flat_tensor *tensor = &planner->graph->tensors[i];
        if (tensor->kind == TY_FLAT_STATE && tensor->index < request->state_layout_count) {
            used[tensor->index] = true;
        }
    }
    for (uint32_t i = 0; i < request->state_layout_count; i++) {
        uint64_t held = used[i] ? 0 : state_bytes_on(planner, i, device);
        budget -= TY_MIN(held, budget);
    }
    return budget;
}

void ty_sites_update(ty_planner *planner, bool refresh) {
    const ty_ladder_client *client = planner->client;
    for (uint32_t from = 1; from < planner->site_count; from++) {
        ty_site *source = &planner->sites[from];
        source->budget = budget_of(planner, source->device, refresh);
        for (uint32_t to = 1; to < planner->site_count; to++) {
            const ty_site *target = &planner->sites[to];
            if (from != to && source->space != TY_HOST && target->space != TY_HOST) {
                planner->peer_bandwidth[from * planner->site_count + to] =
                    client->peer_bandwidth(client->user, source->device, target->device);
            }
        }
    }
}
