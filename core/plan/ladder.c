#include "plan/fit.h"

#include <stdlib.h>
#include <tensoryard/system.h>

enum { WARNINGS_IN_FULL = 8 };

/* On the heap, so that it is intact after a jump. */
typedef struct climb {
    ty_planner planner;
    ty_attempt attempt;
    ty_plan *plan;
    ty_plan_attempt *attempts;
    uint32_t attempt_count;
    bool needs_discard;
    double started;
    double preparing; /* seconds, which do not count as planning */
} climb;

static double now(void) {
    return (double)ty_now() / TY_SECOND;
}

static const char *strategy_name(ty_strategy strategy) {
    static const char *const names[] = {NULL, "tensor", "layer", "single"};
    return names[strategy];
}

static const char *describe_rung(ty_planner *planner, const ty_rung *rung) {
    const char *first = planner->sites[rung->places[0]].name;
    const char *last = planner->sites[rung->places[rung->place_count - 1]].name;
    bool resident = planner->request->selection->weights == TY_WEIGHTS_RESIDENT;
    const char *manner = !rung->offloads ? ""
                         : resident      ? ", with the host holding the activations that do not fit"
                                         : ", with the host holding what does not fit";
    if (rung->follows) {
        return ty_arena_printf(&planner->arena, "placed as the model's earlier plan%s", manner);
    }
    if (rung->place_count == 1) {
        return ty_arena_printf(&planner->arena, "on %s%s", first, manner);
    }
    return ty_arena_printf(&planner->arena, "on %s %s %s%s", first,
                           rung->place_count == 2 ? "and" : "to", last, manner);
}

static void record(climb *state, const ty_rung *rung, const char *failure) {
    ty_arena *arena = &state->planner.arena;
    const char *what = describe_rung(&state->planner, rung);
    const char *only = state->planner.sites[rung->places[0]].name;
    bool says_it_all = failure != NULL && rung->place_count == 1 && !rung->offloads &&
                       !rung->follows && strncmp(failure, only, strlen(only)) == 0;
    *TY_PUSH(arena, state->attempts, state->attempt_count) = (ty_plan_attempt){
        .struct_size = sizeof(ty_plan_attempt),
        .ok = failure == NULL,
        .strategy = strategy_name(rung->strategy),
        .reason = failure == NULL ? what
                  : says_it_all   ? ty_arena_printf(arena, "%s", failure)
                                  : ty_arena_printf(arena, "%s: %s", what, failure),
    };
}

/* Makes the attempt's plan, finished or empty, an object of its own. */
static void seal(climb *state, const ty_rung *rung) {
    ty_attempt *attempt = &state->attempt;
    ty_arena *keep = &attempt->keep;
    keep->escape = &state->planner.out_of_memory;
    ty_plan *plan = ty_arena_copy(keep, &attempt->plan, 1, sizeof *plan);
    plan->attempts =
        ty_arena_copy(keep, state->attempts, state->attempt_count, sizeof *plan->attempts);
    for (uint32_t i = 0; i < state->attempt_count; i++) {
        plan->attempts[i].reason = ty_arena_printf(keep, "%s", plan->attempts[i].reason);
    }
    plan->summary.struct_size = sizeof plan->summary;
    plan->summary.attempt_count = state->attempt_count;
    if (rung != NULL) {
        plan->strategy = rung->strategy;
        plan->offloads = rung->offloads;
        plan->first_device = state->planner.sites[rung->places[0]].device;
        plan->summary.strategy = strategy_name(rung->strategy);
    }
    plan->arena = *keep;
    plan->arena.escape = NULL;
    *keep = (ty_arena){0};
    ty_attempt_clear(attempt);
    atomic_init(&plan->references, 1);
    plan->context = state->planner.request->context;
    plan->graph = state->planner.graph;
    ty_context_retain(plan->context);
    ty_flat_retain(plan->graph);
    plan->summary.planning_ms = (now() - state->started - state->preparing) * 1e3;
    state->plan = plan;
}

/* The one way out of a failed attempt, wherever it failed. */
static void discard(climb *state) {
    if (state->needs_discard) {
        state->planner.client->discard(state->planner.client->user);
        state->needs_discard = false;
    }
    ty_plan_release(state->plan);
    state->plan = NULL;
    ty_attempt_clear(&state->attempt);
}

/* Takes in what a device rejected. False if that changes no verdict. */
static bool learn_rejections(climb *state, const ty_feedback *feedback, const char *reason) {
    const ty_plan *plan = state->plan;
    bool learned = false;
    for (const ty_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        for (uint32_t op = step->first_op; op < step->first_op + step->op_count; op++) {
            learned |= feedback->rejected_ops[op] != 0 &&
                       ty_reject(&state->planner, plan->ops[op].origin, step->place, reason);
        }
    }
    return learned;
}

/* A buffer within the advertised limit was refused, so smaller blocks may still be had. */
static void shrink_blocks(ty_planner *planner, const ty_feedback *feedback) {
    uint32_t place =
        feedback->full_device != NULL ? ty_place_of(planner, feedback->full_device) : TY_NONE;
    if (place == TY_NONE || feedback->refused_bytes == 0) {
        return;
    }
    ty_site *site = &planner->sites[place];
    uint64_t half = feedback->refused_bytes / 2;
    site->block_limit = TY_MAX(half - half % site->traits.alignment, site->traits.alignment);
}

/* A fault of the model or the host, which no other rung would escape. */
static bool is_final(ty_status status, const ty_feedback *feedback) {
    return status == TY_CANCELLED || status == TY_INVALID_FILE || status == TY_IO_ERROR ||
           status == TY_DEVICE_LOST ||
           (status == TY_OUT_OF_MEMORY && feedback->full_device == NULL);
}

/* TY_NO_PLAN if the next rung should be tried. */
static ty_status try_rung(climb *state, ty_rung rung, ty_error *error) {
    ty_planner *planner = &state->planner;
    const ty_ladder_client *client = planner->client;
    rung.placement = state->planner.stale ? NULL : rung.placement;
    bool retried = false;
    for (;;) {
        const char *failure = ty_fit_rung(&state->attempt, &rung);
        record(state, &rung, failure);
        if (failure != NULL) {
            discard(state);
            return TY_NO_PLAN;
        }
        seal(state, &rung);
        if (client->prepare == NULL) {
            return TY_OK;
        }
        ty_feedback feedback = {TY_NEW(&planner->arena, uint8_t, state->plan->op_count), 0, 0, 0};
        ty_error reason = {0};
        double before = now();
        state->needs_discard = true;
        ty_status status = client->prepare(client->user, state->plan, &feedback, &reason);
        state->preparing += now() - before;
        if (status == TY_OK) {
            state->needs_discard = false;
            return TY_OK;
        }
        state->attempt_count--;
        record(state, &rung, reason.message);
        bool learned = learn_rejections(state, &feedback, reason.message) || feedback.link_failed;
        discard(state);
        if (!learned && is_final(status, &feedback)) {
            return ty_fail(error, status, "%s", reason.message);
        }
        bool full = status == TY_OUT_OF_MEMORY;
        if (!learned && (!full || retried)) {
            return TY_NO_PLAN;
        }
        retried |= full;
        if (full) {
            shrink_blocks(planner, &feedback);
        }
        ty_sites_update(planner, full);
        planner->stale = true;
        rung.placement = NULL;
    }
}

static void warn_of_fallbacks(const ty_planner *planner, const ty_plan *plan) {
    const ty_context *context = planner->request->context;
    const char *last_reason = "";
    uint32_t warnings = 0;
    uint32_t unnamed = 0;
    for (uint32_t i = 0; i < plan->summary.node_count; i++) {
        const ty_plan_node *node = &plan->nodes[i];
        if (!node->fallback) {
            continue;
        }
        bool repeats = strcmp(node->reason, last_reason) == 0;
        last_reason = node->reason;
        if (repeats || warnings == WARNINGS_IN_FULL) {
            unnamed++;
        } else {
            warnings++;
            ty_context_log(context, TY_LOG_WARNING,
                           "%s: %s. Running it on %s (core.fallback = forbid makes this an error).",
                           node->name, node->reason, planner->sites[planner->fallback].name);
        }
    }
    if (unnamed > 0) {
        ty_context_log(context, TY_LOG_WARNING, "%u more node%s on %s; the plan lists them all.",
                       unnamed, unnamed == 1 ? " runs" : "s run",
                       planner->sites[planner->fallback].name);
    }
}

static ty_status give_up(climb *state, ty_error *error) {
    const char *reasons = "";
    for (uint32_t i = 0; i < state->attempt_count; i++) {
        const ty_plan_attempt *attempt = &state->attempts[i];
        const char *colon = strstr(attempt->reason, ": ");
        if (colon == NULL || strstr(reasons, colon + 2) == NULL) {
            reasons = ty_arena_printf(&state->planner.arena, "%s\n  %s, %s", reasons,
                                      attempt->strategy, attempt->reason);
        }
    }
    seal(state, NULL);
    return ty_fail(error, TY_NO_PLAN, "no plan fits:%s", reasons);
}

static bool repeats_earlier(const ty_rung *rungs, uint32_t index) {
    const ty_rung *rung = &rungs[index];
    for (const ty_rung *earlier = rungs; earlier < rung; earlier++) {
        if (rung->strategy == TY_STRATEGY_SINGLE && earlier->strategy == TY_STRATEGY_SINGLE &&
            earlier->places[0] == rung->places[0] && earlier->offloads == rung->offloads &&
            !earlier->follows) {
            return true;
        }
    }
    return false;
}

static ty_status climb_rungs(climb *state, ty_error *error) {
    ty_planner *planner = &state->planner;
    TY_TRY(ty_check_output_layouts(planner, error));
    ty_sites_create(planner);
    ty_survey(planner);
    uint32_t count = 0;
    ty_rung *rungs = ty_list_rungs(planner, &count);
    for (uint32_t i = 0; i < count; i++) {
        if (i == planner->second_tier.first) {
            ty_sort_second_tier(planner, rungs);
        }
        if (repeats_earlier(rungs, i)) {
            continue;
        }
        ty_status status = try_rung(state, rungs[i], error);
        if (status == TY_OK && planner->request->selection->fallback == TY_FALLBACK_WARN) {
            warn_of_fallbacks(planner, state->plan);
        }
        if (status != TY_NO_PLAN) {
            return status;
        }
    }
    return give_up(state, error);
}

static ty_status climb_within_memory(climb *state, ty_error *error) {
    if (setjmp(state->planner.out_of_memory) != 0) {
        discard(state);
        return state->planner.cancelled
                   ? ty_fail(error, TY_CANCELLED, "cancelled while planning")
                   : ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory while planning");
    }
    return climb_rungs(state, error);
}

static bool first_device_accepts(void *user, const ty_node *node) {
    const ty_selection *selection = user;
    ty_site site = {.device = selection->devices[0]};
    ty_dtype precision =
        site.device->precision != 0 ? site.device->precision : selection->precision;
    ty_draft draft;
    ty_draft_copy(&draft, node);
    for (uint32_t i = 0; i < node->input_count + node->output_count; i++) {
        draft.operands[i].dtype =
            draft.operands[i].dtype == TY_F32 ? precision : draft.operands[i].dtype;
    }
    ty_support support;
    return ty_ask(&site, &draft.node, &support);
}

ty_status ty_ladder_climb(const ty_plan_request *request, const ty_ladder_client *client,
                          ty_plan **out_plan, ty_error *error) {
    *out_plan = NULL;
    climb *state = calloc(1, sizeof *state);
    if (state == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory while planning");
    }
    ty_planner *planner = &state->planner;
    state->started = now();
    state->attempt.planner = planner;
    planner->attempt = &state->attempt;
    planner->request = request;
    planner->client = client;
    planner->arena.escape = &planner->out_of_memory;
    ty_flat_target target = {.user = (void *)request->selection, .accepts = first_device_accepts};
    target.integer_products =
        (request->selection->devices[0]->description.flags & TY_DEVICE_INTEGER_PRODUCTS) != 0;
    ty_status status = ty_model_flatten(request->model, request->function, request->inputs, &target,
                                        &planner->graph, error);
    if (status == TY_OK) {
        status = climb_within_memory(state, error);
        *out_plan = state->plan;
        ty_flat_release(planner->graph);
    }
    ty_arena_release(&planner->arena);
    free(state);
    return status;
}
