/* The remedies for a device that is over its budget, mildest first: give up overlap, chunk ever
   finer, and on a rung that offloads, spill. A layer split then moves its cuts and starts again. */
#include "plan/fit.h"

enum { MOST_HALVINGS = 7, MOST_STALLS = 2, MOST_TRIES = 40, MOST_PLACEMENTS = 6 };
/* Squeezing stops where chunks would be all overhead. */
enum { SMALLEST_PIECE = 512 };

/* The progress of squeezing one device. */
typedef struct pressure {
    uint32_t halvings;
    uint32_t stalls; /* halvings in a row that saved next to nothing */
    uint64_t least_peak;
    uint32_t slack_rounds;
} pressure;

typedef struct fitting {
    ty_attempt *attempt;
    const ty_rung *rung;
    ty_squeeze *squeezes;
    pressure *pressures;
    uint64_t *reserves;
    bool tight;
} fitting;

static void relax(fitting *state) {
    const ty_planner *planner = state->attempt->planner;
    bool streams =
        state->rung->offloads && planner->request->selection->weights != TY_WEIGHTS_RESIDENT;
    state->tight = false;
    for (uint32_t place = 0; place < planner->site_count; place++) {
        const ty_site *site = &planner->sites[place];
        bool streamed =
            streams && site->space != TY_HOST && (site->traits.flags & TY_DEVICE_COMPILES) == 0;
        state->pressures[place] = (pressure){.least_peak = TY_UNLIMITED};
        state->squeezes[place] = (ty_squeeze){
            .activation_limit = TY_UNLIMITED,
            .weight_limit = streamed ? TY_MAX(site->budget / 6, SMALLEST_PIECE) : TY_UNLIMITED,
            .streams_weights = streamed,
        };
    }
}

static bool halve(fitting *state, uint32_t place) {
    ty_squeeze *squeeze = &state->squeezes[place];
    uint64_t largest = TY_MIN(state->attempt->largest_activation[place], squeeze->activation_limit);
    if (state->pressures[place].halvings++ >= MOST_HALVINGS || largest / 2 < SMALLEST_PIECE ||
        state->attempt->part_count / TY_MOST_PARTS_PER_NODE >
            state->attempt->planner->graph->node_count) {
        return false;
    }
    squeeze->activation_limit = largest / 2;
    return true;
}

/* False if there is nothing left to try on this device. */
static bool squeeze_harder(fitting *state, uint32_t place, uint64_t excess) {
    const ty_attempt *attempt = state->attempt;
    const ty_site *site = &attempt->planner->sites[place];
    const ty_plan_device *figures = &attempt->figures[place];
    ty_squeeze *squeeze = &state->squeezes[place];
    pressure *progress = &state->pressures[place];
    uint64_t fixed = figures->weight_bytes + figures->state_bytes + figures->private_bytes;
    bool bound_fits = fixed + figures->activation_lower_bound <= site->budget;
    bool can_stream_more = squeeze->streams_weights && figures->weight_bytes > site->budget / 4;

    /* Where offloading fills the device on purpose, gaps in the layout need room of their own. */
    if ((can_stream_more || (bound_fits && (squeeze->spills || figures->streamed_bytes > 0))) &&
        progress->slack_rounds++ < 4) {
        /* Gaps among spilled activations shrink with what stays on the device. */
        double filled = squeeze->spills ? (double)figures->activation_lower_bound /
                                              (double)TY_MAX(figures->activation_bytes, 1)
                                        : 1;
        squeeze->slack +=
            (uint64_t)((double)excess * filled) + site->budget / 64 * progress->slack_rounds;
        return true;
    }
    if (fixed >= site->budget) {
        return false;
    }
    if (!attempt->tight && (bound_fits || progress->halvings > 0)) {
        state->tight = true;
        return true;
    }
    progress->slack_rounds = 0;
    if (squeeze->spills) {
        squeeze->slack = 0;
        squeeze->weight_limit = TY_MAX(squeeze->weight_limit / 2, SMALLEST_PIECE);
        return halve(state, place);
    }
    bool stalled = figures->peak_bytes + figures->activation_bytes / 32 > progress->least_peak;
    progress->stalls = stalled ? progress->stalls + 1 : 0;
    progress->least_peak = TY_MIN(progress->least_peak, figures->peak_bytes);
    if (progress->stalls < MOST_STALLS && halve(state, place)) {
        return true;
    }
    bool hopeless =
        state->attempt->largest_activation[place] / TY_MOST_PARTS_PER_NODE > site->budget;
    if (!state->rung->offloads || site->space == TY_HOST || hopeless) {
        return false;
    }
    *progress = (pressure){.halvings = MOST_HALVINGS / 2, .least_peak = progress->least_peak};
    squeeze->spills = true;
    squeeze->slack = 0;
    squeeze->activation_limit =
        TY_MAX((site->budget - TY_MIN(fixed, site->budget / 2)) / 8, SMALLEST_PIECE);
    state->tight = true;
    return true;
}

static const char *describe_shortage(const fitting *state, uint32_t place) {
    ty_planner *planner = state->attempt->planner;
    const ty_site *site = &planner->sites[place];
    const ty_plan_device *figures = &state->attempt->figures[place];
    uint64_t peak = TY_MIN(figures->peak_bytes, state->pressures[place].least_peak);
    uint64_t activations = peak - TY_MIN(peak, figures->weight_bytes + figures->state_bytes);
    return ty_arena_printf(
        &planner->arena,
        "%s is %s short: it has %s and needs %s (weights %s, state %s, activations %s)", site->name,
        ty_bytes_text(peak - site->budget).text, ty_bytes_text(site->budget).text,
        ty_bytes_text(peak).text, ty_bytes_text(figures->weight_bytes).text,
        ty_bytes_text(figures->state_bytes).text, ty_bytes_text(activations).text);
}

/* Saves lowering a graph for one device whose weights alone are too much. Only constants that are
 * read whole count, at the narrowest type that they could have. */
static const char *surely_short(ty_planner *planner, const ty_placement *placement) {
    const ty_flat_graph *graph = planner->graph;
    uint64_t *totals = TY_NEW(&planner->arena, uint64_t, planner->site_count);
    uint32_t *counted = TY_NEW(&planner->arena, uint32_t, planner->site_count);
    for (uint32_t i = 0; i < graph->tensor_count; i++) {
        const ty_flat_tensor *tensor = &graph->tensors[i];
        const ty_usage *usage = &planner->usages[i];
        for (uint32_t k = 0; tensor->kind == TY_FLAT_CONSTANT && k < usage->reader_count; k++) {
            const ty_reader *reader = &usage->readers[k];
            uint32_t place = placement->owners[reader->node];
            const ty_operand *window = ty_node_input(&graph->nodes[reader->node], reader->input);
            if (counted[place] != i + 1 && ty_window_elements(window) == tensor->elements) {
                counted[place] = i + 1;
                totals[place] += ty_resident_bytes(planner, i, place);
            }
        }
    }
    for (uint32_t place = 1; place < planner->site_count; place++) {
        const ty_site *site = &planner->sites[place];
        if (totals[place] > site->budget) {
            return ty_arena_printf(
                &planner->arena,
                "%s is at least %s short: it has %s, and the weights alone need %s", site->name,
                ty_bytes_text(totals[place] - site->budget).text, ty_bytes_text(site->budget).text,
                ty_bytes_text(totals[place]).text);
        }
    }
    return NULL;
}

/* Partitions that hold their own tensors share no memory with each other, and are known only once
   the plan is finished. False if they take a device over its budget, which the next try foresees.
 */
static bool finish(fitting *state, const char **out_reason) {
    ty_attempt *attempt = state->attempt;
    ty_planner *planner = attempt->planner;
    uint64_t *estimates = TY_NEW(&attempt->work, uint64_t, planner->site_count);
    for (uint32_t place = 1; place < planner->site_count; place++) {
        estimates[place] = attempt->figures[place].peak_bytes;
    }
    ty_attempt_finish(attempt);
    bool fits = true;
    for (uint32_t place = 1; place < planner->site_count; place++) {
        uint64_t peak = attempt->figures[place].peak_bytes;
        if (peak > planner->sites[place].budget) {
            state->squeezes[place].unshared += peak - estimates[place];
            *out_reason = describe_shortage(state, place);
            fits = false;
        }
    }
    return fits;
}

typedef enum outcome { FITS, SQUEEZED, OVER_BUDGET, REJECTED, FAILED } outcome;

static outcome try_once(fitting *state, const ty_placement *placement, const char **out_reason) {
    ty_attempt *attempt = state->attempt;
    const ty_planner *planner = attempt->planner;
    ty_attempt_clear(attempt);
    attempt->placement = placement;
    attempt->squeezes = state->squeezes;
    attempt->tight = state->tight;
    if (!ty_attempt_run(attempt)) {
        *out_reason = attempt->failure;
        return attempt->rejected ? REJECTED : FAILED;
    }
    outcome result = FITS;
    for (uint32_t place = 1; place < planner->site_count; place++) {
        uint64_t peak = attempt->figures[place].peak_bytes;
        uint64_t budget = planner->sites[place].budget;
        if (peak <= budget) {
            continue;
        }
        if (result != OVER_BUDGET) {
            *out_reason = describe_shortage(state, place);
            result = SQUEEZED;
        }
        if (!squeeze_harder(state, place, peak - budget)) {
            uint64_t excess = TY_MIN(peak, state->pressures[place].least_peak) - budget;
            state->reserves[place] = state->reserves[place] * 2 + excess + budget / 64;
            result = OVER_BUDGET;
        }
    }
    return result == FITS && !finish(state, out_reason) ? SQUEEZED : result;
}

const char *ty_fit_rung(ty_attempt *attempt, const ty_rung *rung) {
    ty_planner *planner = attempt->planner;
    fitting state = {
        .attempt = attempt,
        .rung = rung,
        .squeezes = TY_NEW(&planner->arena, ty_squeeze, planner->site_count),
        .pressures = TY_NEW(&planner->arena, pressure, planner->site_count),
        .reserves = TY_NEW(&planner->arena, uint64_t, planner->site_count),
    };
    bool movable = rung->strategy == TY_STRATEGY_LAYER && !rung->follows && !rung->offloads;
    const char *reason = NULL;
    for (uint32_t placements = 0; placements < MOST_PLACEMENTS;) {
        ty_placement placement = reason == NULL && rung->placement != NULL
                                     ? *rung->placement
                                     : *ty_place_nodes(planner, rung, state.reserves);
        if (placement.failure != NULL) {
            return placements > 0 ? reason : placement.failure;
        }
        bool all_resident =
            !rung->offloads || planner->request->selection->weights == TY_WEIGHTS_RESIDENT;
        const char *shortage = rung->strategy == TY_STRATEGY_SINGLE && all_resident
                                   ? surely_short(planner, &placement)
                                   : NULL;
        if (shortage != NULL) {
            return shortage;
        }
        placement.rung = rung;
        const ty_placement *kept = ty_arena_copy(&planner->arena, &placement, 1, sizeof placement);
        relax(&state);
        outcome result = SQUEEZED;
        for (uint32_t tries = 0; result == SQUEEZED && tries < MOST_TRIES; tries++) {
            result = try_once(&state, kept, &reason);
        }
        if (result == FITS) {
            return NULL;
        }
        if (result != REJECTED && (result != OVER_BUDGET || !movable)) {
            break;
        }
        placements += result == OVER_BUDGET;
    }
    return reason;
}
