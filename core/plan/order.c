/* Ordering the ops. Most keep the graph's order. A lazy one runs only when its result is needed, so
   a chain of chunks runs depth first, and each piece dies before the next is made. */
#include "plan/attempt.h"

typedef struct dependencies {
    uint32_t *first; /* by op, and one more: where its list starts */
    uint32_t *ops;
    uint32_t count;
} dependencies;

typedef struct history {
    uint32_t last_writer; /* plus one */
    uint32_t reader_count;
    uint32_t *readers; /* of state, since that write */
} history;

/* The writers of one storage stay in order, so a reader needs to name only the last. */
static dependencies find_dependencies(ty_attempt *attempt) {
    ty_arena *arena = &attempt->work;
    dependencies found = {.first = TY_NEW(arena, uint32_t, attempt->op_count + 1)};
    history *histories = TY_NEW(arena, history, attempt->storage_count);
    for (uint32_t i = 0; i < attempt->op_count; i++) {
        ty_work_op *op = &attempt->ops[i];
        uint32_t reads = op->read_count;
        for (uint32_t k = op->use_count; k-- > reads;) {
            history *past = &histories[op->uses[k]];
            if (past->last_writer != 0) {
                *TY_PUSH(arena, found.ops, found.count) = past->last_writer - 1;
            }
            for (uint32_t r = 0; r < past->reader_count; r++) {
                *TY_PUSH(arena, found.ops, found.count) = past->readers[r];
            }
            *past = (history){.last_writer = i + 1};
        }
        for (uint32_t k = 0; k < reads; k++) {
            uint32_t storage = op->uses[k];
            history *past = &histories[storage];
            if (past->last_writer != 0 && past->last_writer != i + 1) {
                *TY_PUSH(arena, found.ops, found.count) = past->last_writer - 1;
            }
            if (attempt->storages[storage].public.kind == TY_STORAGE_STATE) {
                *TY_PUSH(arena, past->readers, past->reader_count) = i;
            }
        }
        found.first[i + 1] = found.count;
    }
    return found;
}

static void order_by_demand(ty_attempt *attempt) {
    dependencies needs = find_dependencies(attempt);
    uint32_t *ranks = TY_NEW(&attempt->work, uint32_t, attempt->op_count);
    uint32_t *stack = TY_NEW(&attempt->work, uint32_t, attempt->op_count);
    uint32_t *next = ty_arena_copy(&attempt->work, needs.first, attempt->op_count, sizeof *next);
    uint32_t placed = 0;
    for (uint32_t root = 0; root < attempt->op_count; root++) {
        uint32_t depth = 0;
        if (!attempt->ops[root].lazy && ranks[root] == 0) {
            stack[depth++] = root;
        }
        while (depth > 0) {
            uint32_t op = stack[depth - 1];
            if (needs.ops == NULL || next[op] == needs.first[op + 1]) {
                ranks[op] = ++placed;
                depth--;
            } else if (ranks[needs.ops[next[op]++]] == 0) {
                stack[depth++] = needs.ops[next[op] - 1];
            }
        }
    }
    /* What nothing demanded is a chunk that no reader's window reaches, and is dropped. */
    for (uint32_t i = 0; i < attempt->op_count; i++) {
        ranks[i] = ranks[i] != 0 ? ranks[i] : attempt->op_count + 1;
    }
    ty_sort_ops(attempt, ranks);
    attempt->op_count = placed;
}

/* What serves another device runs as soon as its source is written, since that device may be
   waiting. Brief transfers of the caller's tensors go to the ends, where they cut no partition. */
static void move_transfers(ty_attempt *attempt) {
    uint32_t *ranks = TY_NEW(&attempt->work, uint32_t, attempt->op_count);
    uint32_t *written_at = TY_NEW(&attempt->work, uint32_t, attempt->storage_count);
    for (uint32_t i = 0; i < attempt->op_count; i++) {
        ty_work_op *op = &attempt->ops[i];
        ty_storage_kind source = attempt->storages[op->uses[TY_SOURCE]].public.kind;
        bool brief = op->node == NULL && ty_transfer_is_brief(attempt, op);
        ranks[i] = i + 1 - op->member;
        if (brief && op->kind == TY_STEP_UPLOAD && source == TY_STORAGE_INPUT &&
            attempt->storages[op->uses[TY_TARGET]].public.kind == TY_STORAGE_ARENA) {
            ranks[i] = 0;
        } else if (brief && op->kind == TY_STEP_DOWNLOAD && source != TY_STORAGE_STATE &&
                   attempt->storages[op->uses[TY_TARGET]].public.kind == TY_STORAGE_OUTPUT) {
            ranks[i] = attempt->op_count + 1;
        } else if (op->sends && source != TY_STORAGE_INPUT) {
            ranks[i] = written_at[op->uses[0]];
        }
        for (uint32_t k = op->read_count; k < op->use_count; k++) {
            uint32_t *when = &written_at[op->uses[k]];
            *when = TY_MAX(*when, ranks[i]);
        }
    }
    ty_sort_ops(attempt, ranks);
}

void ty_order(ty_attempt *attempt) {
    order_by_demand(attempt);
    if (!attempt->tight) {
        ty_join_exchanges(attempt);
        move_transfers(attempt);
    }
}
