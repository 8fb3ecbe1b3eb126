/* Finding a part's inputs: in place where one local piece holds the window, and otherwise gathered.
   No element of a tensor crosses to a memory twice. */
#include "plan/realise.h"

#include <stdlib.h>

/* Beyond this many windows, proving that they are apart costs more than it can save. */
enum { MAX_SEPARATE_WINDOWS = 512 };

static ty_key window_key(uint64_t tensor, uint32_t space, const ty_operand *window) {
    ty_key key = ty_key_of_pair(tensor, space);
    ty_window_key(window, &key);
    return key;
}

static bool lies_elsewhere(const ty_realiser *realiser, ty_pieces near, uint32_t space) {
    for (const ty_piece *piece = near.begin; piece < near.end; piece++) {
        if (ty_space_of(realiser, piece->place) != space) {
            return true;
        }
    }
    return false;
}

static void note_demand(ty_realiser *realiser, const ty_operand *window, uint32_t space) {
    ty_arena *arena = &realiser->attempt->work;
    const ty_work_tensor *tensor = &realiser->attempt->tensors[window->tensor];
    if (!lies_elsewhere(realiser, ty_pieces_near(tensor, window), space)) {
        return;
    }
    ty_trade *trade = &realiser->trades[window->tensor];
    ty_key exact = window_key(window->tensor, space, window);
    if (ty_table_find(&trade->windows, exact) != TY_NONE) {
        return;
    }
    ty_table_set(&trade->windows, arena, exact, 0);
    ty_key key = ty_key_of_pair(window->tensor, space);
    uint32_t number = ty_table_find(&trade->demands, key);
    if (number == TY_NONE) {
        number = realiser->demand_count;
        ty_table_set(&trade->demands, arena, key, number);
        (void)TY_PUSH(arena, realiser->demands, realiser->demand_count);
    }
    ty_demand *demand = &realiser->demands[number];
    ty_box box = {0};
    /* An output may be due in this memory as well. */
    demand->overlaps = demand->overlaps || (tensor->kind == TY_FLAT_OUTPUT && !tensor->direct) ||
                       !ty_box_of_window(window, tensor->elements, arena, &box);
    bool beyond_all = !demand->overlaps && box.begin >= demand->end;
    demand->overlaps |= !beyond_all && demand->box_count >= MAX_SEPARATE_WINDOWS;
    for (uint32_t i = 0; !beyond_all && !demand->overlaps && i < demand->box_count; i++) {
        demand->overlaps = !ty_boxes_apart(&box, &demand->boxes[i]);
    }
    if (!demand->overlaps) {
        *TY_PUSH(arena, demand->boxes, demand->box_count) = box;
        demand->end = TY_MAX(demand->end, box.end);
    }
}

void ty_note_demands(ty_realiser *realiser) {
    const ty_attempt *attempt = realiser->attempt;
    for (uint32_t i = 0; i < attempt->part_count; i++) {
        const ty_part *part = &attempt->parts[i];
        for (uint32_t k = 0; k < part->node->input_count; k++) {
            const ty_operand *window = ty_node_input(part->node, k);
            if (!ty_is_constant(window)) {
                note_demand(realiser, window, ty_space_of(realiser, part->place));
            }
        }
    }
}

typedef struct fetching {
    ty_realiser *realiser;
    uint32_t tensor;
    uint32_t version;
    uint32_t place;
    const ty_piece *piece;
    uint32_t target;
    ty_replica replica;
    int64_t stretch; /* of the replica, in hand */
} fetching;

static bool is_remote(const fetching *fetch) {
    return ty_space_of(fetch->realiser, fetch->piece->place) !=
           ty_space_of(fetch->realiser, fetch->place);
}

static bool needs_replica(const fetching *fetch) {
    const ty_realiser *realiser = fetch->realiser;
    if (!is_remote(fetch)) {
        return false;
    }
    ty_key key = ty_key_of_pair(fetch->tensor, ty_space_of(realiser, fetch->place));
    uint32_t number = ty_table_find(&realiser->trades[fetch->tensor].demands, key);
    return number != TY_NONE && realiser->demands[number].overlaps;
}

/* Stretches are whole steps of the first reader's outermost axis, so that many windows fit one. */
static int64_t stretch_length(const fetching *fetch, const int64_t *strides, uint32_t rank) {
    const ty_attempt *attempt = fetch->realiser->attempt;
    uint64_t limit = TY_MIN(attempt->planner->sites[fetch->place].piece_limit,
                            attempt->squeezes[fetch->place].activation_limit);
    const ty_dtype_traits *type = ty_dtype_lookup(attempt->tensors[fetch->tensor].dtype);
    int64_t elements = fetch->piece->box.elements;
    if (ty_bytes(attempt->tensors[fetch->tensor].dtype, elements) <= limit) {
        return elements;
    }
    int64_t longest = (int64_t)TY_MAX(limit / type->block_bytes, 1) * type->block_elements;
    int64_t step = 1;
    for (uint32_t axis = 0; axis < rank; axis++) {
        step = llabs(strides[axis]) <= longest ? TY_MAX(step, llabs(strides[axis])) : step;
    }
    return longest - longest % step;
}

static void find_replica(fetching *fetch, const int64_t *strides, uint32_t rank) {
    ty_realiser *realiser = fetch->realiser;
    ty_arena *arena = &realiser->attempt->work;
    ty_key key = ty_key_of_pair((uint64_t)fetch->version << 32 | fetch->piece->storage,
                                ty_space_of(realiser, fetch->place));
    uint32_t number = ty_table_find(&realiser->replica_numbers, key);
    if (number == TY_NONE) {
        number = realiser->replica_count;
        ty_table_set(&realiser->replica_numbers, arena, key, number);
        int64_t length = stretch_length(fetch, strides, rank);
        size_t count = (size_t)((fetch->piece->box.elements + length - 1) / length);
        uint32_t *storages = TY_NEW(arena, uint32_t, count);
        memset(storages, 0xff, count * sizeof *storages);
        *TY_PUSH(arena, realiser->replicas, realiser->replica_count) =
            (ty_replica){length, storages};
    }
    fetch->replica = realiser->replicas[number];
}

static uint32_t load_stretch(fetching *fetch) {
    uint32_t *storage = &fetch->replica.storages[fetch->stretch];
    if (*storage == TY_NONE) {
        ty_attempt *attempt = fetch->realiser->attempt;
        const ty_work_tensor *tensor = &attempt->tensors[fetch->tensor];
        int64_t begin = fetch->stretch * fetch->replica.length;
        int64_t length = TY_MIN(fetch->replica.length, fetch->piece->box.elements - begin);
        *storage =
            ty_add_storage(attempt, tensor->name, fetch->place, ty_bytes(tensor->dtype, length));
        ty_job job = {.rank = 1, .shape = {length}, .from = {begin, {1}}, .to = {0, {1}}};
        ty_move(fetch->realiser, fetch->tensor, fetch->piece->storage, *storage, &job);
    }
    return *storage;
}

static void gather_from_stretch(void *user, const ty_job *job) {
    fetching *fetch = user;
    ty_move(fetch->realiser, fetch->tensor, load_stretch(fetch), fetch->target, job);
}

static void gather_from_piece(void *user, const ty_job *job) {
    fetching *fetch = user;
    if (!needs_replica(fetch)) {
        ty_move(fetch->realiser, fetch->tensor, fetch->piece->storage, fetch->target, job);
        return;
    }
    find_replica(fetch, job->from.strides, job->rank);
    ty_operand read = ty_job_operand(job, &job->from, TY_U8);
    int64_t begin = 0;
    int64_t end = 0;
    ty_operand_range(&read, &begin, &end);
    int64_t length = fetch->replica.length;
    for (fetch->stretch = begin / length; fetch->stretch * length < end; fetch->stretch++) {
        ty_cut cut = {INT64_MAX, fetch->stretch * length, (fetch->stretch + 1) * length};
        ty_box_clip(&(ty_box){.cuts = &cut, .cut_count = 1}, job, gather_from_stretch, fetch);
    }
}

void ty_fetch_into(ty_realiser *realiser, uint32_t tensor, const ty_piece *piece, uint32_t target,
                   const ty_job *job) {
    fetching fetch = {
        .realiser = realiser,
        .tensor = tensor,
        .place = ty_storage_place(realiser, target),
        .piece = piece,
        .target = target,
    };
    gather_from_piece(&fetch, job);
}

/* Makes the operand a window on the piece, or on its local copy, if it lies within that. */
static bool read_in_place(fetching *fetch, ty_operand *operand) {
    const ty_site *site = &fetch->realiser->planner->sites[fetch->place];
    ty_operand window = *operand;
    if (!ty_box_enter(&fetch->piece->box, &window) ||
        ty_operand_span(&window) > site->traits.max_binding) {
        return false;
    }
    window.tensor = fetch->piece->storage;
    if (is_remote(fetch)) {
        if (!needs_replica(fetch)) {
            return false;
        }
        find_replica(fetch, window.strides, window.rank);
        int64_t begin = 0;
        int64_t end = 0;
        ty_operand_range(&window, &begin, &end);
        fetch->stretch = begin / fetch->replica.length;
        if ((end - 1) / fetch->replica.length != fetch->stretch) {
            return false;
        }
        window.offset -= fetch->stretch * fetch->replica.length;
        window.tensor = load_stretch(fetch);
    }
    *operand = window;
    return true;
}

static ty_operand fetch_window(fetching *fetch, const ty_operand *window) {
    ty_realiser *realiser = fetch->realiser;
    ty_attempt *attempt = realiser->attempt;
    const ty_work_tensor *tensor = &attempt->tensors[window->tensor];
    int64_t begin = 0;
    int64_t end = 0;
    ty_operand_range(window, &begin, &end);
    ty_pieces near = ty_pieces_near(tensor, window);
    ty_operand operand = *window;
    for (fetch->piece = near.begin; fetch->piece < near.end; fetch->piece++) {
        const ty_box *box = &fetch->piece->box;
        if (box->begin <= begin && end <= box->end && read_in_place(fetch, &operand)) {
            return operand;
        }
    }

    operand = ty_window_held(window, false);
    ty_key key = window_key((uint64_t)fetch->version << 32 | window->tensor,
                            ty_space_of(realiser, fetch->place), window);
    operand.tensor = ty_table_find(&realiser->trades[window->tensor].gathered, key);
    if (operand.tensor != TY_NONE) {
        return operand;
    }
    operand.tensor = ty_add_storage(attempt, tensor->name, fetch->place,
                                    ty_bytes(tensor->dtype, ty_window_elements(window)));
    ty_table_set(&realiser->trades[window->tensor].gathered, &attempt->work, key, operand.tensor);
    fetch->target = operand.tensor;
    ty_job job = ty_job_between(window, &operand);
    for (fetch->piece = near.begin; fetch->piece < near.end; fetch->piece++) {
        if (fetch->piece->box.begin < end && begin < fetch->piece->box.end) {
            ty_box_clip(&fetch->piece->box, &job, gather_from_piece, fetch);
        }
    }
    return operand;
}

ty_operand ty_fetch(ty_realiser *realiser, const ty_operand *window, uint32_t place, bool dense) {
    const ty_work_tensor *tensor = &realiser->attempt->tensors[window->tensor];
    fetching fetch = {
        .realiser = realiser,
        .tensor = window->tensor,
        .version = tensor->kind == TY_FLAT_STATE ? tensor->written : 0,
        .place = place,
    };
    ty_operand operand = fetch_window(&fetch, window);
    if (!dense || ty_operand_is_dense(&operand) || ty_dtype_is_quantised(operand.dtype)) {
        return operand;
    }
    ty_operand row_major = ty_window_held(window, true);
    row_major.tensor = ty_add_storage(realiser->attempt, tensor->name, place,
                                      ty_bytes(tensor->dtype, ty_operand_elements(window)));
    ty_job job = ty_job_between(&operand, &row_major);
    ty_move(realiser, window->tensor, operand.tensor, row_major.tensor, &job);
    return row_major;
}
