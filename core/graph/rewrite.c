/* Runs the passes, and keeps the counts of uses true while terms are replaced. */
#include "graph/rewrite.h"

static bool is_live(const ty_term *term) {
    return term->uses != 0 || term->op == TY_TERM_OUTPUT || term->op == TY_OP_UPDATE;
}

/* A large graph is far beyond the caches, and a pass does little with each term, so it asks for the
   terms ahead of it, and for the inputs of the nearer ones. */
static void look_ahead(const ty_term_list *order, uint32_t position, int direction) {
    enum { DISTANCE = 6 };
    uint32_t near = position + (uint32_t)(direction * DISTANCE);
    uint32_t far = near + (uint32_t)(direction * DISTANCE);
    if (far < order->count && near < order->count) {
        __builtin_prefetch(order->items[far]);
        __builtin_prefetch(&order->items[far]->form);
        __builtin_prefetch(order->items[near]->inputs);
    }
}

void ty_rewrite_sweep(ty_graph *graph) {
    ty_term_list *order = &graph->order;
    for (uint32_t i = 0; i < order->count; i++) {
        ty_term *term = order->items[i];
        look_ahead(order, i, 1);
        term->uses = 0;
        for (uint32_t k = 0; k < term->input_count; k++) {
            term->inputs[k]->uses = 0;
        }
    }
    uint32_t first = order->count;
    for (uint32_t i = order->count; i-- > 0;) {
        ty_term *term = order->items[i];
        look_ahead(order, i, -1);
        if (!is_live(term)) {
            continue;
        }
        order->items[--first] = term;
        for (uint32_t k = 0; k < term->input_count; k++) {
            term->inputs[k]->uses++;
            term->inputs[k]->user = term;
        }
    }
    if (first != 0) {
        order->count -= first;
        memmove(order->items, order->items + first, order->count * sizeof *order->items);
    }
}

ty_term *ty_rewrite_latest(ty_term *term) {
    while (term->replacement != NULL) {
        term = term->replacement;
    }
    return term;
}

void ty_rewrite_replace(ty_term *term, ty_term *replacement) {
    replacement->uses += term->uses;
    term->uses = 0;
    term->replacement = replacement;
    /* Terms that die with it wait in a list, linked by a field that the dead do not need. */
    term->user = NULL;
    while (term != NULL) {
        ty_term *next = term->user;
        for (uint32_t i = 0; i < term->input_count; i++) {
            ty_term *input = ty_rewrite_latest(term->inputs[i]);
            input->uses--;
            if (!is_live(input) && !input->folded) {
                input->user = next;
                next = input;
            }
        }
        term = next;
    }
}

void ty_rewrite_pass(ty_graph *graph, ty_rule rule, void *state) {
    ty_term_list before = graph->order;
    uint32_t known = graph->terms.count;
    bool replaced = false;
    graph->order = (ty_term_list){0};
    for (uint32_t i = 0; i < before.count; i++) {
        ty_term *term = before.items[i];
        look_ahead(&before, i, 1);
        if (!is_live(term)) {
            continue;
        }
        for (uint32_t k = 0; k < term->input_count; k++) {
            term->inputs[k] = ty_rewrite_latest(term->inputs[k]);
        }
        graph->label = term->label;
        ty_term *replacement = ty_term_is_pinned(term) ? NULL : rule(graph, term, state);
        if (replacement != NULL && replacement != term && ty_graph_ok(graph)) {
            ty_rewrite_replace(term, replacement);
            replaced = true;
        } else {
            graph->error.status = TY_OK;
            (void)ty_graph_push(graph, &graph->order, term);
        }
    }
    graph->label = NULL;
    if (replaced || graph->terms.count != known) {
        ty_rewrite_sweep(graph);
    }
}

static ty_term *spot_pattern(ty_graph *graph, ty_term *term, void *state) {
    static ty_term *(*const patterns[])(ty_graph *, ty_term *) = {
        ty_rewrite_activation, ty_rewrite_norm, ty_rewrite_attention, ty_rewrite_batch_norm};
    (void)state;
    ty_term *found = NULL;
    for (size_t i = 0; i < TY_COUNT(patterns) && found == NULL && ty_graph_ok(graph); i++) {
        found = patterns[i](graph, term);
    }
    return found;
}

void ty_rewrite(ty_graph *graph, const ty_flat_target *target) {
    ty_rewrite_sweep(graph);
    if (target->unrewritten) {
        return;
    }
    ty_rewrite_identities(graph);
    ty_rewrite_duplicates(graph);
    if (target->integer_products) {
        ty_rewrite_quantised(graph);
    }

    /* Patterns are spotted while every elementwise term is still one instruction. */
    ty_rewrite_pass(graph, spot_pattern, NULL);
    ty_rewrite_siblings(graph);

    /* Epilogues grow a step at a time first, so that each product keeps its own bias. What reads a
       result twice, as a hard swish does, can only follow once it is one program. */
    ty_rewrite_epilogues(graph);
    if (ty_rewrite_chains(graph)) {
        ty_rewrite_epilogues(graph);
    }
}
