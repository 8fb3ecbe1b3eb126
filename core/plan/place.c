/* Giving every node exactly one owner: the device that its rung wants, or else the first that can
   run it. */
#include "plan/place.h"

uint64_t ty_resident_bytes(const ty_planner *planner, uint32_t tensor, uint32_t place) {
    const ty_flat_tensor *flat = &planner->graph->tensors[tensor];
    if (flat->kind != TY_FLAT_CONSTANT && flat->kind != TY_FLAT_STATE) {
        return 0;
    }
    const ty_site *site = &planner->sites[place];
    bool narrowed = flat->kind == TY_FLAT_CONSTANT && flat->dtype == TY_F32;
    return ty_round_up(ty_bytes(narrowed ? site->precision : flat->dtype, flat->elements),
                       site->traits.alignment);
}

uint64_t ty_activation_bytes(const ty_planner *planner, uint64_t bytes, uint32_t place) {
    return planner->sites[place].precision == TY_F32 ? bytes : bytes / 2;
}

/* The device that holds all of some state that the node touches; TY_NONE if there is none. */
static uint32_t state_holder(const ty_planner *planner, const ty_node *node) {
    for (uint32_t i = 0; i < node->input_count + node->output_count; i++) {
        const ty_operand *operand = ty_node_operand(node, i);
        const ty_layout *layout =
            ty_is_state(planner, operand) ? ty_layout_of(planner, operand->tensor) : NULL;
        if (layout != NULL &&
            layout->shards[0].device == layout->shards[layout->shard_count - 1].device) {
            return ty_place_of(planner, layout->shards[0].device);
        }
    }
    return TY_NONE;
}

/* Wishes each node where the predecessor has its state or its largest weight, and the others where
   the node before them is. */
static void follow_predecessor(ty_planner *planner, ty_placement *placement) {
    const ty_plan *predecessor = planner->request->predecessor;
    const ty_flat_graph *graph = planner->graph;
    ty_table holders = {0}; /* constant -> its one place, or TY_HOST if it has several */
    for (uint32_t i = 0; i < predecessor->weight_count + predecessor->private_weight_count; i++) {
        const ty_planned_weight *weight = &predecessor->weights[i];
        ty_key key = predecessor->graph->tensors[weight->source.tensor].key;
        uint32_t place = ty_place_of(planner, weight->device);
        uint32_t known = ty_table_find(&holders, key);
        bool one = place != TY_NONE && (known == TY_NONE || known == place);
        ty_table_set(&holders, &planner->arena, key, one ? place : TY_HOST);
    }
    uint32_t current = placement->rung->places[0];
    for (uint32_t i = 0; i < graph->node_count; i++) {
        const ty_node *node = &graph->nodes[i];
        uint32_t wish = state_holder(planner, node);
        int64_t largest = wish != TY_NONE ? INT64_MAX : 0;
        for (uint32_t k = 0; k < node->input_count; k++) {
            const ty_flat_tensor *tensor = &graph->tensors[ty_node_input(node, k)->tensor];
            uint32_t holder =
                tensor->kind == TY_FLAT_CONSTANT ? ty_table_find(&holders, tensor->key) : TY_NONE;
            if (holder != TY_NONE && holder != TY_HOST && tensor->elements > largest) {
                wish = holder;
                largest = tensor->elements;
            }
        }
        placement->wishes[i] = wish != TY_NONE ? wish : current;
        /* A fallback for one op does not take the nodes after it along. */
        if (wish != TY_NONE && ty_verdict_of(planner, i, current)->refusal == NULL) {
            current = wish;
        }
    }
}

static uint32_t first_capable(const ty_planner *planner, uint32_t node, uint32_t wish) {
    if (ty_verdict_of(planner, node, wish)->refusal == NULL) {
        return wish;
    }
    for (uint32_t place = 1; place <= planner->chosen_count; place++) {
        if (ty_verdict_of(planner, node, place)->refusal == NULL) {
            return place;
        }
    }
    if (planner->fallback != TY_NONE &&
        ty_verdict_of(planner, node, planner->fallback)->refusal == NULL) {
        return planner->fallback;
    }
    return TY_NONE;
}

static const char *homeless_reason(ty_planner *planner, uint32_t node, uint32_t wish) {
    const ty_selection *selection = planner->request->selection;
    bool forbidden = selection->fallback_device != NULL && planner->fallback == TY_NONE;
    return ty_arena_printf(&planner->arena, "no chosen device can run %s: %s%s",
                           planner->graph->nodes[node].name,
                           ty_verdict_of(planner, node, wish)->refusal,
                           forbidden ? " (core.fallback = forbid keeps it off the CPU)" : "");
}

ty_placement *ty_place_nodes(ty_planner *planner, const ty_rung *rung, const uint64_t *reserves) {
    uint32_t count = planner->graph->node_count;
    ty_placement *placement = TY_NEW(&planner->arena, ty_placement, 1);
    placement->rung = rung;
    placement->wishes = TY_NEW(&planner->arena, uint32_t, count);
    placement->owners = TY_NEW(&planner->arena, uint32_t, count);
    if (rung->follows) {
        follow_predecessor(planner, placement);
    } else if (rung->strategy == TY_STRATEGY_LAYER) {
        ty_split_layers(planner, placement, reserves);
    } else {
        for (uint32_t i = 0; i < count; i++) {
            placement->wishes[i] = rung->places[0];
        }
    }
    for (uint32_t i = 0; placement->failure == NULL && i < count; i++) {
        placement->owners[i] = first_capable(planner, i, placement->wishes[i]);
        if (placement->owners[i] == TY_NONE) {
            placement->failure = homeless_reason(planner, i, placement->wishes[i]);
        }
    }
    if (rung->refines && placement->failure == NULL) {
        placement->seconds = ty_refine(planner, rung, reserves, placement->owners);
    }
    return placement;
}

const char *ty_placement_reason(const ty_planner *planner, const ty_placement *placement,
                                uint32_t node, ty_arena *arena) {
    const ty_rung *rung = placement->rung;
    uint32_t owner = placement->owners[node];
    const char *refusal = ty_verdict_of(planner, node, placement->wishes[node])->refusal;
    if (refusal != NULL) {
        return ty_arena_printf(arena, "%s", refusal);
    }
    if (rung->follows) {
        return owner == planner->fallback
                   ? "the model's earlier plan keeps its weights off the chosen devices"
                   : "where the model's earlier plan has its weights";
    }
    if (owner == planner->fallback) {
        return "the chosen devices have no room for it";
    }
    if (rung->refines) {
        return "fastest there, by predicted time";
    }
    if (rung->strategy == TY_STRATEGY_TENSOR) {
        return "tensor split";
    }
    if (rung->strategy == TY_STRATEGY_SINGLE) {
        return planner->request->selection->automatic && planner->chosen_count > 1
                   ? "the fastest device with room"
                   : "the first device with room";
    }
    if (rung->shares != NULL) {
        return "its share of the layer split";
    }
    return owner == rung->places[0] ? "the first device, as far as it has room"
                                    : "the devices before it are full";
}
