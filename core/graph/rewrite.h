/* The rewrites. Running out of memory jumps to the graph's escape.

   A pass shows a rule each live term, in order. The rule builds an equal term from earlier ones,
   and that takes the old one's place. So work only ever moves later, never before what it reads.
   What reads state that is later updated is pinned: no rule sees it or takes it apart. If the
   builder refuses what a rule asks for, the term stays as it was. */
#ifndef TY_GRAPH_REWRITE_H
#define TY_GRAPH_REWRITE_H

#include "graph/view.h"

/* ---- rewrite.c ---- */

/* Leaves only live terms in the graph's order, with exact counts of uses. */
void ty_rewrite(ty_graph *graph, const ty_flat_target *target);

/* Gives a term's replacement, or NULL to keep it. */
typedef ty_term *(*ty_rule)(ty_graph *graph, ty_term *term, void *state);
void ty_rewrite_pass(ty_graph *graph, ty_rule rule, void *state);
/* Replaces a term that the pass has yet to reach. */
void ty_rewrite_replace(ty_term *term, ty_term *replacement);
/* What stands for a term now. */
ty_term *ty_rewrite_latest(ty_term *term);
/* Drops dead terms, and sets `uses` and `user` afresh. */
void ty_rewrite_sweep(ty_graph *graph);

/* ---- match.c: all of these accept NULL ---- */

bool ty_term_is_pinned(const ty_term *term);
/* Whether it is that op, without an epilogue, and free to be taken apart. */
bool ty_match_op(const ty_term *term, ty_op op);
bool ty_match_opcode(const ty_term *term, ty_opcode opcode);
/* Whether it is free to be taken apart, and has one use. */
bool ty_match_private(const ty_term *term);
/* Reads a tiny constant that is one element throughout. */
bool ty_match_element(ty_graph *graph, ty_term *term, ty_dtype dtype, void *out_element);
bool ty_match_number(ty_graph *graph, ty_term *term, double *out_number);
/* Whether it is a small constant that holds nothing but `number`. */
bool ty_match_all(ty_graph *graph, ty_term *term, double number);
/* The other argument of a binary opcode that has a number on either side. */
ty_term *ty_match_with_number(ty_graph *graph, ty_term *term, ty_opcode opcode, double *out_number);
/* What a term multiplies or divides by a number, and the factor that this amounts to. */
ty_term *ty_match_scaled(ty_graph *graph, ty_term *term, double *out_factor);
bool ty_match_varies_only_along(const ty_term *term, uint32_t axis);
/* The vector that such a term spreads. */
ty_term *ty_match_vector(ty_graph *graph, ty_term *term, uint32_t axis);

/* ---- fusion.c ---- */

/* A term's inputs and program, while they are put together. */
typedef struct ty_fusion {
    ty_term *inputs[TY_MAX_INPUTS];
    ty_instruction program[TY_MAX_INSTRUCTIONS];
    uint32_t input_count;
    uint32_t length;
} ty_fusion;

ty_fusion ty_fusion_of(const ty_term *term);
/* The program of `producer`, which may be NULL, and then that of `consumer`, whose input `link` is
   the producer's result. Equal inputs become one, and numbers and scalars become immediates. An
   op's own inputs and its result come first. False if that is over the ABI's limits. */
bool ty_fuse(ty_graph *graph, const ty_term *producer, const ty_fusion *consumer,
             const ty_term *link, ty_fusion *out_fusion);
/* Whether a term is an elementwise program that means the same inside another. */
bool ty_fusion_can_inline(const ty_term *term);

/* ---- Patterns, a file each. They share a pass, and give a term's replacement or NULL. ---- */

ty_term *ty_rewrite_activation(ty_graph *graph, ty_term *term);
ty_term *ty_rewrite_norm(ty_graph *graph, ty_term *term);
ty_term *ty_rewrite_attention(ty_graph *graph, ty_term *term);
ty_term *ty_rewrite_batch_norm(ty_graph *graph, ty_term *term);

/* ---- Whole passes, a file each ---- */

void ty_rewrite_identities(ty_graph *graph);
void ty_rewrite_duplicates(ty_graph *graph);
void ty_rewrite_quantised(ty_graph *graph);
void ty_rewrite_siblings(ty_graph *graph);
void ty_rewrite_epilogues(ty_graph *graph);
/* Returns whether it joined any two programs. */
bool ty_rewrite_chains(ty_graph *graph);

#endif
