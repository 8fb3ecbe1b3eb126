/* Giving each op a stream and a predicted start, by simulating the run.

   Stream 0 computes and exchanges. Transfers use the last streams, unless they are brief. An op
   moves to another stream only to run beside an independent branch, and only if that saves far more
   than the extra submissions cost. */
#include "plan/attempt.h"

#include <math.h>

/* In submissions: the least that a branch must gain, and the most that a brief transfer takes. */
enum { BRANCH_GAIN = 20, BRIEF_TRANSFER = 4 };
/* How many ops of stream 0 a branch may overtake. Its results take memory all that time. */
enum { BRANCH_LEAD = 32 };
/* Branches are overlapped only if the whole run then takes at most this fraction of its time. */
static const double worthwhile = 0.85;

typedef struct timeline {
    uint32_t stream_count;
    double *free_at;    /* by stream */
    uint32_t *main_ops; /* positions of the ops on stream 0 */
    uint32_t main_count;
} timeline;

typedef struct simulation {
    ty_attempt *attempt;
    timeline *timelines;  /* by place */
    double *ready_at;     /* by storage */
    uint32_t *written_by; /* by storage: the position of its last writer, plus one */
    bool may_branch;
    bool branched;
    double finish;
} simulation;

bool ty_transfer_is_brief(const ty_attempt *attempt, const ty_work_op *op) {
    const ty_device_description *traits = &attempt->planner->sites[op->place].traits;
    return op->seconds <= traits->link_latency + BRIEF_TRANSFER * traits->partition_cost;
}

static uint32_t transfer_stream(const ty_attempt *attempt, const ty_work_op *op, uint32_t streams) {
    ty_storage_kind source = attempt->storages[op->uses[TY_SOURCE]].public.kind;
    ty_storage_kind target = attempt->storages[op->uses[TY_TARGET]].public.kind;
    bool callers = source == TY_STORAGE_INPUT || target == TY_STORAGE_OUTPUT;
    if (callers && op->kind != TY_STEP_PEER && ty_transfer_is_brief(attempt, op)) {
        return 0;
    }
    return op->kind == TY_STEP_DOWNLOAD && streams > 2 ? streams - 2 : streams - 1;
}

static void choose_compute_stream(simulation *run, ty_work_op *op, double ready,
                                  uint32_t continued) {
    const ty_attempt *attempt = run->attempt;
    const timeline *line = &run->timelines[op->place];
    double submission = attempt->planner->sites[op->place].traits.partition_cost;
    double gain = BRANCH_GAIN * submission;
    op->stream = 0;
    op->start = fmax(ready, line->free_at[0]);
    /* One node keeps all of a CPU's threads busy. */
    bool is_cpu = attempt->planner->sites[op->place].traits.kind == TY_KIND_CPU;
    if (!run->may_branch || is_cpu || attempt->outcomes[op->origin].chunks > 1 || op->sends) {
        return;
    }
    if (line->main_count > BRANCH_LEAD) {
        ready = fmax(ready, attempt->ops[line->main_ops[line->main_count - BRANCH_LEAD]].start);
    }
    double best = op->start;
    for (uint32_t stream = 1; stream < line->stream_count; stream++) {
        double start = fmax(ready, line->free_at[stream]);
        double toll = stream == continued ? 0 : gain;
        if (start + toll < best && (op->seconds >= gain || stream == continued)) {
            best = start + toll;
            run->branched = true;
            op->stream = stream;
            op->start = start;
        }
    }
}

/* An exchange starts when its last member is ready. */
static double meeting_time(const simulation *run, const ty_work_op *first) {
    double time = 0;
    for (const ty_work_op *op = first; op < first + first->exchange->member_count; op++) {
        time = fmax(time, run->timelines[op->place].free_at[0]);
        for (uint32_t k = 0; k < op->read_count; k++) {
            time = fmax(time, run->ready_at[op->uses[k]]);
        }
    }
    return time;
}

static void simulate_op(simulation *run, uint32_t position) {
    ty_attempt *attempt = run->attempt;
    ty_work_op *op = &attempt->ops[position];
    timeline *line = &run->timelines[op->place];
    double ready = 0;
    const ty_work_op *latest = NULL;
    for (uint32_t k = 0; k < op->read_count; k++) {
        uint32_t storage = op->uses[k];
        if (run->written_by[storage] != 0 && run->ready_at[storage] >= ready) {
            ready = run->ready_at[storage];
            latest = &attempt->ops[run->written_by[storage] - 1];
        }
    }
    if (op->node != NULL) {
        bool continues = latest != NULL && latest->node != NULL && latest->place == op->place;
        choose_compute_stream(run, op, ready, continues ? latest->stream : 0);
    } else if (op->exchange != NULL) {
        op->start = op->member == 0 ? meeting_time(run, op) : op[-1].start;
    } else {
        op->stream = transfer_stream(attempt, op, line->stream_count);
        op->start = fmax(ready, line->free_at[op->stream]);
        /* Its memory is not free until the compute before it has started. */
        if (op->kind == TY_STEP_UPLOAD && line->main_count > 0) {
            op->start = fmax(op->start, attempt->ops[line->main_ops[line->main_count - 1]].start);
        }
    }
    bool joins = latest != NULL && (latest->place != op->place || latest->stream != op->stream ||
                                    latest->exchange != NULL);
    if (op->node != NULL && (joins || line->free_at[op->stream] == 0)) {
        op->start += attempt->planner->sites[op->place].traits.partition_cost;
    }
    double finish = op->start + op->seconds;
    line->free_at[op->stream] = finish;
    if (op->stream == 0) {
        *TY_PUSH(&attempt->work, line->main_ops, line->main_count) = position;
    }
    for (uint32_t k = op->read_count; k < op->use_count; k++) {
        uint32_t storage = op->uses[k];
        if (finish >= run->ready_at[storage]) {
            run->ready_at[storage] = finish;
            run->written_by[storage] = position + 1;
        }
    }
    run->finish = fmax(run->finish, finish);
}

/* How many of a place's ops on stream 0 start before `time`. */
static uint32_t started_before(const simulation *run, const timeline *line, double time) {
    uint32_t low = 0;
    uint32_t high = line->main_count;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (run->attempt->ops[line->main_ops[middle]].start < time) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

/* Streams overlap only if they share no memory, so what an op on another stream uses stays alive
   while stream 0 is predicted to run beside it. */
static void extend_lives(const simulation *run) {
    ty_attempt *attempt = run->attempt;
    for (uint32_t i = 0; i < attempt->op_count; i++) {
        ty_work_op *op = &attempt->ops[i];
        for (uint32_t k = 0; k < op->use_count; k++) {
            ty_work_storage *storage = &attempt->storages[op->uses[k]];
            uint32_t place = storage->public.place;
            if (storage->public.kind != TY_STORAGE_ARENA || place == TY_HOST ||
                (place == op->place && op->stream == 0)) {
                continue;
            }
            const timeline *line = &run->timelines[place];
            uint32_t until = started_before(run, line, op->start + op->seconds);
            if (until > 0) {
                storage->last = TY_MAX(storage->last, line->main_ops[until - 1]);
            }
            if (op->node != NULL && line->main_count > 0) {
                uint32_t from = started_before(run, line, op->start);
                from -= from > 0 && (from == line->main_count ||
                                     attempt->ops[line->main_ops[from]].start > op->start);
                storage->first = TY_MIN(storage->first, line->main_ops[from]);
            }
        }
    }
}

static simulation simulate(ty_attempt *attempt, bool may_branch) {
    const ty_planner *planner = attempt->planner;
    simulation run = {
        .attempt = attempt,
        .may_branch = may_branch,
        .timelines = TY_NEW(&attempt->work, timeline, planner->site_count),
        .ready_at = TY_NEW(&attempt->work, double, attempt->storage_count),
        .written_by = TY_NEW(&attempt->work, uint32_t, attempt->storage_count),
    };
    for (uint32_t place = 0; place < planner->site_count; place++) {
        const ty_core_device *device = planner->sites[place].device;
        run.timelines[place].stream_count = device != NULL ? TY_MAX(device->streams, 1) : 1;
        run.timelines[place].free_at =
            TY_NEW(&attempt->work, double, run.timelines[place].stream_count);
    }
    for (uint32_t i = 0; i < attempt->op_count; i++) {
        simulate_op(&run, i);
    }
    return run;
}

void ty_assign_lanes(ty_attempt *attempt) {
    const ty_planner *planner = attempt->planner;
    simulation run = simulate(attempt, !attempt->tight);
    if (run.branched) {
        double overlapped = run.finish;
        run = simulate(attempt, false);
        if (overlapped <= worthwhile * run.finish) {
            run = simulate(attempt, true);
        }
    }
    attempt->plan.summary.predicted_ms = run.finish * 1e3;
    ty_measure_lives(attempt);
    for (uint32_t place = 1; place < planner->site_count; place++) {
        ty_live_profile(attempt, place, &attempt->figures[place].activation_lower_bound);
    }
    if (!attempt->tight) {
        extend_lives(&run);
    }
}
