/* A plan for people: short, with whatever repeats said once. */
#include "plan/report.h"

enum { MOST_RANGES = 16, MOST_ROUTES = 16, BAR_WIDTH = 24 };

/* Items that read the same. */
typedef struct group {
    uint32_t first;
    uint32_t count;
    uint64_t bytes;
} group;

typedef struct grouping {
    ty_arena arena;
    ty_table table;
    group *groups;
    uint32_t count;
} grouping;

static void add_to_group(grouping *all, ty_key key, uint32_t item, uint64_t bytes,
                         ty_writer *writer) {
    uint32_t index = ty_table_find(&all->table, key);
    if (index == TY_NONE) {
        index = all->count;
        group *groups = ty_arena_grow(&all->arena, all->groups, index, sizeof *groups);
        if (groups == NULL || !ty_table_set(&all->table, &all->arena, key, index)) {
            writer->failed = true;
            return;
        }
        all->groups = groups;
        all->groups[all->count++] = (group){.first = item};
    }
    if (index < all->count) {
        all->groups[index].count++;
        all->groups[index].bytes += bytes;
    }
}

static void add_text(ty_key *key, const char *text) {
    ty_key_add_bytes(key, text, strlen(text));
}

static const char *reason_of(const ty_plan_node *node) {
    return node->reason == NULL ? "" : node->reason;
}

/* Reasons that differ only in the node's own name count as one. */
static ty_key reason_key(const ty_plan_node *node) {
    ty_key key = {0};
    const char *reason = reason_of(node);
    size_t name_length = strlen(node->name);
    add_text(&key, strncmp(reason, node->name, name_length) == 0 && reason[name_length] == ' '
                       ? reason + name_length
                       : reason);
    return key;
}

static const char *plural(uint32_t count) {
    return count == 1 ? "" : "s";
}

static void write_devices(const ty_plan_node *node, ty_writer *writer) {
    for (uint32_t i = 0; i < node->device_count; i++) {
        ty_writer_printf(writer, "%s", i == 0 ? "" : " + ");
        ty_writer_plain(writer, node->devices[i]);
    }
}

static void write_reason(const char *reason, ty_writer *writer) {
    if (reason != NULL && reason[0] != '\0') {
        ty_writer_printf(writer, "      ");
        ty_writer_plain(writer, reason);
        ty_writer_printf(writer, "\n");
    }
}

/* A range is explained by the reason that most of its nodes give. */
static void write_range(const ty_plan *plan, uint32_t begin, uint32_t end, ty_writer *writer) {
    const ty_plan_node *nodes = plan->nodes;
    ty_writer_printf(writer, "  ");
    write_devices(&nodes[begin], writer);
    ty_writer_printf(writer, "  %u node%s: ", end - begin, plural(end - begin));
    ty_writer_plain(writer, nodes[begin].name);
    if (end - begin > 1) {
        ty_writer_printf(writer, " .. ");
        ty_writer_plain(writer, nodes[end - 1].name);
    }
    ty_writer_printf(writer, "\n");
    grouping reasons = {0};
    for (uint32_t i = begin; i < end; i++) {
        if (!nodes[i].fallback && nodes[i].chunks <= 1) {
            add_to_group(&reasons, reason_key(&nodes[i]), i, 0, writer);
        }
    }
    group commonest = {0};
    for (uint32_t i = 0; i < reasons.count; i++) {
        commonest = reasons.groups[i].count > commonest.count ? reasons.groups[i] : commonest;
    }
    if (commonest.count > 0) {
        write_reason(nodes[commonest.first].reason, writer);
    }
    ty_arena_release(&reasons.arena);
}

static ty_key devices_key(const ty_plan_node *node, ty_key key) {
    for (uint32_t i = 0; i < node->device_count; i++) {
        add_text(&key, node->devices[i]);
    }
    return key;
}

static void write_groups(const ty_plan *plan, grouping *all, ty_writer *writer) {
    for (uint32_t i = 0; i < all->count; i++) {
        const group *same = &all->groups[i];
        const ty_plan_node *node = &plan->nodes[same->first];
        ty_writer_printf(writer, "  ");
        write_devices(node, writer);
        ty_writer_printf(writer, "  ");
        ty_writer_plain(writer, node->name);
        if (same->count > 1) {
            ty_writer_printf(writer, " and %u more", same->count - 1);
        } else {
            ty_writer_printf(writer, " (");
            ty_writer_plain(writer, node->op);
            ty_writer_printf(writer, ")");
        }
        if (node->chunks > 1) {
            ty_writer_printf(writer, ", in %u chunks", node->chunks);
        }
        ty_writer_printf(writer, "\n");
        write_reason(node->reason, writer);
    }
    ty_arena_release(&all->arena);
}

static uint32_t range_end(const ty_plan *plan, uint32_t begin) {
    uint32_t end = begin + 1;
    while (end < plan->summary.node_count &&
           ty_report_same_devices(&plan->nodes[begin], &plan->nodes[end])) {
        end++;
    }
    return end;
}

static void write_placement(const ty_plan *plan, ty_writer *writer) {
    uint32_t node_count = plan->summary.node_count;
    uint32_t range_count = 0;
    for (uint32_t begin = 0; begin < node_count; begin = range_end(plan, begin)) {
        range_count++;
    }
    if (range_count <= MOST_RANGES) {
        ty_writer_printf(writer, "%s", range_count == 0 ? "" : "\nPlacement\n");
        for (uint32_t begin = 0; begin < node_count; begin = range_end(plan, begin)) {
            write_range(plan, begin, range_end(plan, begin), writer);
        }
        return;
    }
    ty_writer_printf(writer, "\nPlacement, in %u ranges that alternate\n", range_count);
    grouping all = {0};
    for (uint32_t i = 0; i < node_count; i++) {
        add_to_group(&all, devices_key(&plan->nodes[i], (ty_key){0}), i, 0, writer);
    }
    write_groups(plan, &all, writer);
}

static void write_remedies(const ty_plan *plan, bool fallbacks, ty_writer *writer) {
    grouping all = {0};
    uint32_t count = 0;
    for (uint32_t i = 0; i < plan->summary.node_count; i++) {
        const ty_plan_node *node = &plan->nodes[i];
        if (fallbacks ? node->fallback != 0 : !node->fallback && node->chunks > 1) {
            ty_key key = devices_key(node, reason_key(node));
            ty_key_add(&key, node->chunks);
            add_to_group(&all, key, i, 0, writer);
            count++;
        }
    }
    if (count > 0) {
        ty_writer_printf(writer, "\n%s: %u node%s\n", fallbacks ? "Fallbacks" : "Chunked", count,
                         plural(count));
    }
    write_groups(plan, &all, writer);
}

static void write_amount(const char *noun, uint64_t bytes, ty_writer *writer) {
    if (bytes != 0) {
        ty_writer_printf(writer, ", %s %s", noun, ty_bytes_text(bytes).text);
    }
}

/* Weights and state are #, activations are +, and what is left of the budget is dots. */
static void write_bar(const ty_plan_device *device, ty_writer *writer) {
    double whole =
        (double)(device->budget > device->peak_bytes ? device->budget : device->peak_bytes);
    char bar[BAR_WIDTH + 1] = "";
    for (int i = 0; i < BAR_WIDTH; i++) {
        double start = whole * i / BAR_WIDTH;
        bool lasting = start < (double)(device->weight_bytes + device->state_bytes);
        bar[i] = (char)(lasting ? '#' : start < (double)device->peak_bytes ? '+' : '.');
    }
    ty_writer_printf(writer, "  [%s]  %s", bar, ty_bytes_text(device->peak_bytes).text);
    if (device->budget != 0) {
        ty_writer_printf(writer, " of %s", ty_bytes_text(device->budget).text);
    }
}

static void write_memory(const ty_plan *plan, ty_writer *writer) {
    ty_writer_printf(writer, "\nMemory\n");
    for (uint32_t i = 0; i < plan->summary.device_count; i++) {
        const ty_plan_device *device = &plan->devices[i];
        ty_writer_printf(writer, "  ");
        ty_writer_plain(writer, device->name);
        if (device->peak_bytes == 0 && device->partitions == 0) {
            ty_writer_printf(writer, "  not used\n");
            continue;
        }
        write_bar(device, writer);
        ty_writer_printf(writer, "\n      weights %s", ty_bytes_text(device->weight_bytes).text);
        write_amount("state", device->state_bytes, writer);
        write_amount("activations", device->activation_bytes, writer);
        write_amount("held by its executables", device->private_bytes, writer);
        write_amount("largest buffer", device->largest_allocation, writer);
        write_amount("weights streamed in each run", device->streamed_bytes, writer);
        write_amount("spilled to the host", device->spilled_bytes, writer);
        if (device->spanning_tensors > 0) {
            ty_writer_printf(writer, ", %u tensor%s in several buffers", device->spanning_tensors,
                             plural(device->spanning_tensors));
        }
        ty_writer_printf(writer, "\n");
    }
}

static void write_transfers(const ty_plan *plan, ty_writer *writer) {
    grouping routes = {0};
    uint64_t total = 0;
    for (uint32_t i = 0; i < plan->summary.transfer_count; i++) {
        const ty_plan_transfer *transfer = &plan->transfers[i];
        ty_key key = {0};
        add_text(&key, transfer->from);
        add_text(&key, transfer->to);
        ty_key_add(&key, transfer->peer);
        add_to_group(&routes, key, i, transfer->bytes, writer);
        total += transfer->bytes;
    }
    if (routes.count > 0) {
        ty_writer_printf(writer, "\nTransfers: %s in each run\n", ty_bytes_text(total).text);
    }
    for (uint32_t i = 0; i < routes.count && i < MOST_ROUTES; i++) {
        const group *route = &routes.groups[i];
        const ty_plan_transfer *transfer = &plan->transfers[route->first];
        ty_writer_printf(writer, "  ");
        ty_writer_plain(writer, transfer->from);
        ty_writer_printf(writer, " -> ");
        ty_writer_plain(writer, transfer->to);
        ty_writer_printf(writer, "  %s%s: ", ty_bytes_text(route->bytes).text,
                         transfer->peer ? ", peer to peer" : "");
        ty_writer_plain(writer, transfer->tensor);
        if (route->count > 1) {
            ty_writer_printf(writer, " and %u more", route->count - 1);
        }
        ty_writer_printf(writer, "\n");
    }
    if (routes.count > MOST_ROUTES) {
        ty_writer_printf(writer, "  and %u more routes\n", routes.count - MOST_ROUTES);
    }
    ty_arena_release(&routes.arena);
}

static void write_attempts(const ty_plan *plan, ty_writer *writer) {
    ty_writer_printf(writer, "\nAttempts\n");
    for (uint32_t i = 0; i < plan->summary.attempt_count; i++) {
        const ty_plan_attempt *attempt = &plan->attempts[i];
        ty_writer_printf(writer, "  %-6s  %s", attempt->strategy, attempt->ok ? "ok" : "failed");
        if (attempt->reason != NULL && attempt->reason[0] != '\0') {
            ty_writer_printf(writer, ": ");
            ty_writer_plain(writer, attempt->reason);
        }
        ty_writer_printf(writer, "\n");
    }
}

void ty_report_text(const ty_plan *plan, ty_writer *writer) {
    const ty_plan_summary *summary = &plan->summary;
    if (summary->strategy == NULL) {
        ty_writer_printf(writer, "No plan fits.\n");
        write_attempts(plan, writer);
        return;
    }
    ty_writer_printf(writer, "Strategy %s: %u node%s, predicted %.3f ms, planned in %.1f ms\n",
                     summary->strategy, summary->node_count, plural(summary->node_count),
                     summary->predicted_ms, summary->planning_ms);
    write_placement(plan, writer);
    write_remedies(plan, true, writer);
    write_remedies(plan, false, writer);
    write_memory(plan, writer);
    write_transfers(plan, writer);
    if (summary->attempt_count > 1) {
        write_attempts(plan, writer);
    }
}
