/* Joining the peer copies that serve one node into exchanges, where the plugin takes those. */
#include "plan/attempt.h"

typedef struct joiner {
    ty_attempt *attempt;
    /* A node's ops are sorted into stages: even ones compute, and odd ones copy between peers. */
    uint32_t *stages;   /* by op */
    uint32_t *ready_in; /* by storage: the first stage that may read it */
    uint32_t first_stage;
    uint32_t *members; /* places, by their devices' numbers */
    uint32_t *devices;
    uint32_t member_count;
    ty_work_op *sorted; /* the ops of the node in hand */
    uint32_t sorted_count;
    uint32_t op_count; /* of those that are done, which are never more than were read */
} joiner;

static uint32_t place_of(const joiner *join, const ty_work_op *copy, uint32_t end) {
    return join->attempt->storages[copy->uses[end]].public.place;
}

/* Returns the stage after the last. */
static uint32_t assign_stages(joiner *join, uint32_t begin, uint32_t end) {
    const ty_attempt *attempt = join->attempt;
    uint32_t after = join->first_stage + 1;
    for (uint32_t i = begin; i < end; i++) {
        const ty_work_op *op = &attempt->ops[i];
        uint32_t ready = join->first_stage;
        for (uint32_t k = 0; k < op->use_count; k++) {
            bool state = attempt->storages[op->uses[k]].public.kind == TY_STORAGE_STATE;
            ready =
                k < op->read_count || state ? TY_MAX(ready, join->ready_in[op->uses[k]]) : ready;
        }
        join->stages[i] = ready + (op->kind == TY_STEP_PEER);
        ready += op->kind == TY_STEP_PEER ? 2 : 0;
        for (uint32_t k = 0; k < op->use_count; k++) {
            bool state = attempt->storages[op->uses[k]].public.kind == TY_STORAGE_STATE;
            if (k >= op->read_count || state) {
                join->ready_in[op->uses[k]] = TY_MAX(join->ready_in[op->uses[k]], ready);
            }
        }
        after = TY_MAX(after, ready + 1);
    }
    return after;
}

static void add_member(joiner *join, uint32_t place) {
    const ty_site *sites = join->attempt->planner->sites;
    uint32_t position = 0;
    while (position < join->member_count &&
           sites[join->members[position]].device->number < sites[place].device->number) {
        position++;
    }
    if (position == join->member_count || join->members[position] != place) {
        memmove(join->members + position + 1, join->members + position,
                (join->member_count++ - position) * sizeof *join->members);
        join->members[position] = place;
    }
}

/* The number of a stage's copies if they make an exchange, whose members it lists; or else 0. Fewer
   copies than members are a broadcast or a gather, and gain nothing from a meeting of all. */
static uint32_t find_members(joiner *join, uint32_t begin, uint32_t end, uint32_t stage) {
    const ty_site *sites = join->attempt->planner->sites;
    uint32_t count = 0;
    join->member_count = 0;
    for (uint32_t i = begin; stage % 2 == 1 && i < end; i++) {
        if (join->stages[i] == stage) {
            add_member(join, place_of(join, &join->attempt->ops[i], TY_SOURCE));
            add_member(join, place_of(join, &join->attempt->ops[i], TY_TARGET));
            count++;
        }
    }
    if (count == 0 || count < join->member_count) {
        return 0;
    }
    const ty_backend *backend = sites[join->members[0]].device->backend;
    for (uint32_t i = 0; i < join->member_count; i++) {
        if (sites[join->members[i]].device->backend != backend) {
            return 0;
        }
        join->devices[i] = sites[join->members[i]].device->index;
    }
    bool taken = backend->exchange.supports != NULL &&
                 backend->exchange.supports(backend->plugin, join->devices, join->member_count);
    return taken ? count : 0;
}

/* A member reads its sources and writes its targets, and pays one latency for all that it gets. */
static ty_work_op member_op(const joiner *join, ty_work_exchange *exchange, uint32_t member) {
    ty_attempt *attempt = join->attempt;
    ty_work_op op = {
        .kind = TY_STEP_EXCHANGE,
        .place = join->members[member],
        .origin = exchange->copies[0].origin,
        .exchange = exchange,
        .member = member,
    };
    double latency = 0;
    for (uint32_t end = TY_SOURCE; end <= TY_TARGET; end++) {
        op.read_count = op.use_count;
        for (uint32_t i = 0; i < exchange->copy_count; i++) {
            const ty_work_op *copy = &exchange->copies[i];
            if (place_of(join, copy, end) != op.place) {
                continue;
            }
            *TY_PUSH(&attempt->work, op.uses, op.use_count) = copy->uses[end];
            if (end == TY_TARGET) {
                uint32_t from = place_of(join, copy, TY_SOURCE);
                double fixed = ty_transfer_seconds(attempt->planner, from, op.place, 0);
                latency = TY_MAX(latency, fixed);
                op.seconds += copy->seconds - fixed;
                op.bytes += copy->bytes;
            }
        }
    }
    op.seconds += latency;
    return op;
}

static void add_stage(joiner *join, uint32_t begin, uint32_t end, uint32_t stage) {
    ty_attempt *attempt = join->attempt;
    uint32_t copy_count = find_members(join, begin, end, stage);
    ty_work_op *target = join->sorted + join->sorted_count;
    if (copy_count > 0) {
        target = TY_NEW(&attempt->work, ty_work_op, copy_count);
    }
    uint32_t count = 0;
    for (uint32_t i = begin; i < end; i++) {
        if (join->stages[i] == stage) {
            target[count++] = attempt->ops[i];
        }
    }
    if (copy_count == 0) {
        join->sorted_count += count;
        return;
    }
    ty_work_exchange *exchange = TY_NEW(&attempt->work, ty_work_exchange, 1);
    *exchange = (ty_work_exchange){target, copy_count, join->member_count};
    for (uint32_t member = 0; member < join->member_count; member++) {
        join->sorted[join->sorted_count++] = member_op(join, exchange, member);
    }
}

/* Chunks keep their order, since running them side by side would take the memory that they save. */
static void add_node(joiner *join, uint32_t begin, uint32_t end) {
    const ty_attempt *attempt = join->attempt;
    uint32_t after = join->first_stage;
    if (attempt->outcomes[attempt->ops[begin].origin].chunks <= 1) {
        after = assign_stages(join, begin, end);
    }
    bool exchanges = false;
    for (uint32_t stage = join->first_stage; stage < after && !exchanges; stage++) {
        exchanges = find_members(join, begin, end, stage) > 0;
    }
    join->sorted_count = 0;
    for (uint32_t stage = join->first_stage; exchanges && stage < after; stage++) {
        add_stage(join, begin, end, stage);
    }
    uint32_t count = exchanges ? join->sorted_count : end - begin;
    memmove(attempt->ops + join->op_count, exchanges ? join->sorted : attempt->ops + begin,
            count * sizeof(ty_work_op));
    join->op_count += count;
    join->first_stage = after + after % 2;
}

static bool may_exchange(const ty_attempt *attempt) {
    const ty_rung *rung = attempt->placement->rung;
    bool offered = false;
    for (uint32_t i = 0; i < rung->place_count; i++) {
        const ty_core_device *device = attempt->planner->sites[rung->places[i]].device;
        offered |= device->backend->exchange.supports != NULL;
    }
    return offered && rung->strategy == TY_STRATEGY_TENSOR && !rung->offloads;
}

void ty_join_exchanges(ty_attempt *attempt) {
    if (!may_exchange(attempt)) {
        return;
    }
    ty_arena *arena = &attempt->work;
    joiner join = {
        .attempt = attempt,
        .stages = TY_NEW(arena, uint32_t, attempt->op_count),
        .ready_in = TY_NEW(arena, uint32_t, attempt->storage_count),
        .sorted = TY_NEW(arena, ty_work_op, attempt->op_count),
        .members = TY_NEW(arena, uint32_t, attempt->planner->site_count),
        .devices = TY_NEW(arena, uint32_t, attempt->planner->site_count),
    };
    for (uint32_t begin = 0, end = 0; begin < attempt->op_count; begin = end) {
        while (end < attempt->op_count && attempt->ops[end].origin == attempt->ops[begin].origin) {
            end++;
        }
        add_node(&join, begin, end);
    }
    attempt->op_count = join.op_count;
}
