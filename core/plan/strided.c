/* The caller's strided inputs and outputs. The rest of the plan sees a dense tensor in the same
   place, which is copied from or to the caller's. */
#include "plan/realise.h"

void ty_copy_strided(ty_realiser *realiser, uint32_t tensor, const ty_work_tensor *shards) {
    ty_attempt *attempt = realiser->attempt;
    const ty_layout *layout = ty_layout_of(realiser->planner, tensor);
    if (layout == NULL || layout->window == NULL) {
        return;
    }
    const ty_flat_tensor *flat = &realiser->planner->graph->tensors[tensor];
    uint32_t dense = shards->pieces[0].storage;
    uint32_t place = ty_storage_place(realiser, dense);
    const ty_site *site = &realiser->planner->sites[place];
    if (attempt->storages[dense].public.bytes > site->block_limit) {
        ty_abandon(attempt,
                   "%s is strided, and a dense copy of it needs one %s buffer; %s allows %s",
                   flat->name, ty_bytes_text(attempt->storages[dense].public.bytes).text,
                   site->name, ty_bytes_text(site->block_limit).text);
    }
    int64_t begin = 0;
    int64_t end = 0;
    ty_operand_range(layout->window, &begin, &end);
    uint32_t callers = ty_add_storage(attempt, flat->name, place, ty_bytes(flat->dtype, end));
    bool is_input = flat->kind == TY_FLAT_INPUT;
    attempt->storages[callers].public.kind = is_input ? TY_STORAGE_INPUT : TY_STORAGE_OUTPUT;
    attempt->storages[callers].public.index = flat->index;

    ty_operand whole = ty_operand_dense(flat->dtype, flat->rank, flat->shape);
    ty_job job =
        is_input ? ty_job_between(layout->window, &whole) : ty_job_between(&whole, layout->window);
    realiser->lazy = is_input;
    ty_move(realiser, tensor, is_input ? callers : dense, is_input ? dense : callers, &job);
}
