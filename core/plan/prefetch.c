/* Moving uploads ahead of their readers: as late as still hides them under the compute before, and
   no earlier than memory allows. */
#include "plan/attempt.h"

#include <math.h>

/* The link may be slower, and the compute faster, than predicted. */
static const double margin = 2;
enum { FURTHEST_OPS_AHEAD = 256 };

static bool is_prefetched(const ty_attempt *attempt, const ty_work_op *op, uint32_t place) {
    if (op->kind != TY_STEP_UPLOAD || op->place != place) {
        return false;
    }
    bool weight = attempt->storages[op->uses[TY_SOURCE]].public.kind == TY_STORAGE_WEIGHT;
    return attempt->storages[op->uses[TY_TARGET]].public.kind == TY_STORAGE_ARENA &&
           (weight || !ty_transfer_is_brief(attempt, op));
}

/* For each upload, the time on the device's own clock by which it should start. */
static double *find_deadlines(ty_attempt *attempt, uint32_t place, const double *clock) {
    double *deadlines = TY_NEW(&attempt->work, double, attempt->op_count);
    double next_start = INFINITY;
    for (uint32_t i = attempt->op_count; i-- > 0;) {
        if (is_prefetched(attempt, &attempt->ops[i], place)) {
            next_start = fmin(next_start + attempt->ops[i].seconds * (margin - 1), clock[i]) -
                         attempt->ops[i].seconds * margin;
            deadlines[i] = next_start;
        }
    }
    return deadlines;
}

static uint64_t capacity_of(const ty_attempt *attempt, uint32_t place, uint64_t peak) {
    const ty_squeeze *squeeze = &attempt->squeezes[place];
    uint64_t budget = attempt->planner->sites[place].budget;
    uint64_t taken = ty_fixed_bytes(attempt, place) + squeeze->slack;
    bool offloads = squeeze->streams_weights || squeeze->spills;
    return offloads && taken < budget ? TY_MAX(peak, budget - taken) : peak;
}

static void prefetch_on(ty_attempt *attempt, uint32_t place, const uint32_t *written_at,
                        uint32_t *ranks) {
    double *clock = TY_NEW(&attempt->work, double, attempt->op_count + 1);
    for (uint32_t i = 0; i < attempt->op_count; i++) {
        const ty_work_op *op = &attempt->ops[i];
        clock[i + 1] = clock[i] + (op->node != NULL && op->place == place ? op->seconds : 0);
    }
    const double *deadlines = find_deadlines(attempt, place, clock);
    uint64_t peak = 0;
    uint64_t *live = ty_live_profile(attempt, place, &peak);
    uint64_t capacity = capacity_of(attempt, place, peak);
    uint64_t alignment = attempt->planner->sites[place].traits.alignment;

    uint32_t earliest = 0; /* uploads keep their order */
    for (uint32_t i = 0; i < attempt->op_count; i++) {
        const ty_work_op *op = &attempt->ops[i];
        if (!is_prefetched(attempt, op, place)) {
            continue;
        }
        ty_work_storage *target = &attempt->storages[op->uses[TY_TARGET]];
        uint64_t bytes = ty_round_up(target->public.bytes, alignment);
        uint32_t limit = TY_MAX(earliest, written_at[op->uses[TY_SOURCE]]);
        limit = TY_MAX(limit, i - TY_MIN(i, FURTHEST_OPS_AHEAD));
        uint32_t position = i;
        while (position > limit && clock[position] > deadlines[i] &&
               (position > target->first || live[position - 1] + bytes <= capacity)) {
            position--;
            live[position] += position < target->first ? bytes : 0;
        }
        while (attempt->ops[position].member > 0) {
            position++;
        }
        target->first = TY_MIN(target->first, position);
        ranks[i] = position;
        earliest = position;
    }
}

void ty_prefetch(ty_attempt *attempt) {
    const ty_planner *planner = attempt->planner;
    uint32_t *ranks = TY_NEW(&attempt->work, uint32_t, attempt->op_count);
    uint32_t *written_at = TY_NEW(&attempt->work, uint32_t, attempt->storage_count);
    bool *uploads = TY_NEW(&attempt->work, bool, planner->site_count);
    bool any = false;
    for (uint32_t i = 0; i < attempt->op_count; i++) {
        ty_work_op *op = &attempt->ops[i];
        ranks[i] = i + 1;
        for (uint32_t k = op->read_count; k < op->use_count; k++) {
            written_at[op->uses[k]] = i + 1;
        }
        if (is_prefetched(attempt, op, op->place) &&
            planner->sites[op->place].device->streams > 1) {
            uploads[op->place] = true;
            any = true;
        }
    }
    if (!any) {
        return;
    }
    ty_measure_lives(attempt);
    for (uint32_t place = 1; place < planner->site_count; place++) {
        if (uploads[place]) {
            prefetch_on(attempt, place, written_at, ranks);
        }
    }
    ty_sort_ops(attempt, ranks);
}
