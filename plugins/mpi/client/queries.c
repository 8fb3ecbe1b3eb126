/* Support queries. The planner asks every device about a node, and a model repeats its nodes. So a
   node that is new goes to all the servers at once, and their answers are kept. */
#include "client/client.h"
#include "link/codec.h"

#include <stdlib.h>
#include <string.h>

/* The table starts again at this size, so that ever new shapes cannot fill the memory. */
enum { MOST_KEPT = 1 << 15 };

typedef struct answers {
    wire_writer query;
    ty_support *distinct; /* like devices give like answers */
    uint32_t distinct_count;
    uint32_t chosen[]; /* by device, with all of them listed by rank */
} answers;

static void release_answers(answers *kept) {
    if (kept != NULL) {
        free(kept->query.data);
        free(kept->distinct);
        free(kept);
    }
}

static uint64_t hash_of(const wire_writer *query) {
    uint64_t hash = query->size;
    for (size_t at = 0; at < query->size; at += sizeof hash) {
        uint64_t word = 0;
        memcpy(&word, query->data + at,
               query->size - at < sizeof word ? query->size - at : sizeof word);
        hash = (hash ^ word) * UINT64_C(0xff51afd7ed558ccd);
        hash ^= hash >> 29;
    }
    return hash;
}

static ty_status out_of_memory(ty_error *error) {
    return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for a query");
}

static ty_status read_answers(answers *kept, const remote_server *server, wire_reader *reader,
                              ty_error *error) {
    for (uint32_t index = 0; index < server->device_count; index++) {
        const void *answer = wire_view(reader, sizeof(ty_support));
        if (answer == NULL) {
            break;
        }
        uint32_t found = 0;
        while (found < kept->distinct_count &&
               memcmp((const void *)&kept->distinct[found], answer, sizeof(ty_support)) != 0) {
            found++;
        }
        if (found == kept->distinct_count) {
            ty_support *grown = realloc(kept->distinct, (found + 1) * sizeof *grown);
            if (grown == NULL) {
                return out_of_memory(error);
            }
            memcpy(&grown[kept->distinct_count++], answer, sizeof *grown);
            kept->distinct = grown;
        }
        kept->chosen[server->first + index] = found;
    }
    return TY_OK;
}

static ty_status ask_servers(cluster *all, answers *kept, ty_error *error) {
    uint32_t count = all->server_count;
    remote_call *calls = calloc(count, sizeof *calls);
    if (calls == NULL) {
        return out_of_memory(error);
    }
    all->queries_sent++;
    for (uint32_t i = 0; i < count; i++) {
        call_begin(&calls[i], all, all->servers[i].rank, CALL_SUPPORTS);
        wire_put(&calls[i].request, kept->query.data, kept->query.size);
        call_send(&calls[i]);
    }
    ty_status result = TY_OK;
    for (uint32_t i = 0; i < count; i++) {
        ty_status status = call_wait(&calls[i], error);
        if (status == TY_OK) {
            status = read_answers(kept, &all->servers[i], &calls[i].reply->reader, error);
        }
        status = call_end(&calls[i], status, error);
        result = status != TY_OK ? status : result;
    }
    free(calls);
    return result;
}

static bool keep(cluster *all, uint64_t hash, answers *kept) {
    table *known = &all->answers;
    if (known->count >= MOST_KEPT) {
        for (size_t i = 0; i < known->capacity; i++) {
            release_answers(known->entries[i].value);
        }
        free(known->entries);
        *known = (table){0};
    }
    release_answers(table_take(known, hash));
    return table_set(known, hash, kept);
}

/* May take the query's data. */
static ty_status find_answers(cluster *all, wire_writer *query, const answers **out_answers,
                              ty_error *error) {
    uint64_t hash = hash_of(query);
    answers *kept = table_find(&all->answers, hash);
    if (kept != NULL && kept->query.size == query->size &&
        memcmp(kept->query.data, query->data, query->size) == 0) {
        *out_answers = kept;
        return TY_OK;
    }
    kept = calloc(1, sizeof *kept + all->device_count * sizeof *kept->chosen);
    if (kept == NULL) {
        return out_of_memory(error);
    }
    kept->query = *query;
    *query = (wire_writer){0};
    ty_status status = ask_servers(all, kept, error);
    if (status == TY_OK && !keep(all, hash, kept)) {
        status = out_of_memory(error);
    }
    if (status != TY_OK) {
        release_answers(kept);
        return status;
    }
    *out_answers = kept;
    return TY_OK;
}

static bool is_within_limits(const ty_node *node) {
    bool within = node->input_count <= TY_MAX_INPUTS && node->output_count <= TY_MAX_OUTPUTS &&
                  node->program_length <= TY_MAX_INSTRUCTIONS;
    for (uint32_t i = 0; within && i < node->input_count + node->output_count; i++) {
        within = ty_node_operand(node, i)->rank <= TY_MAX_RANK;
    }
    return within;
}

ty_status client_supports(ty_plugin *plugin, uint32_t device, const ty_node *node,
                          ty_support *support, ty_error *error) {
    const remote_device *remote = NULL;
    TY_TRY(client_find(plugin, device, &remote, error));
    if (!is_within_limits(node)) {
        return ty_decline(support, "it has too many operands, axes or instructions");
    }
    wire_writer query = {0};
    codec_put_query(&query, node);
    cluster *all = plugin->all;
    const answers *found = NULL;
    net_lock(all->net);
    all->queries++;
    ty_status status =
        query.failed ? out_of_memory(error) : find_answers(all, &query, &found, error);
    if (status == TY_OK) {
        ty_support answer = found->distinct[found->chosen[remote->server->first + remote->index]];
        answer.struct_size = support->struct_size;
        answer.reason[sizeof answer.reason - 1] = '\0';
        memcpy(support, &answer,
               answer.struct_size < sizeof answer ? answer.struct_size : sizeof answer);
    }
    net_unlock(all->net);
    free(query.data);
    return status;
}
