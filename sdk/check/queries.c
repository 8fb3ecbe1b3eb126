/* The contracts that need no open device. */
#include "check.h"

#include <dirent.h>
#include <math.h>
#include <pthread.h>
#include <string.h>
#include <tensoryard/exchange.h>
#include <tensoryard/interop.h>
#include <tensoryard/vendor_ops.h>

static bool check_option(const ty_plugin_api *api, uint32_t index, finding *found) {
    ty_option option;
    ty_struct_copy(&option, sizeof option,
                   (const char *)api->options + (size_t)index * api->option_stride);
    if (option.help == NULL || option.type < TY_OPTION_BOOL || option.type > TY_OPTION_PATH ||
        (option.type == TY_OPTION_CHOICE && option.choices == NULL)) {
        return finding_fail(found, REQUIRE_ENTRY, "option %u lacks help, a type or choices", index);
    }
    ty_option_value value;
    ty_error error;
    return ty_option_parse(&option, option.default_value, &value, &error) == TY_OK ||
           finding_fail(found, REQUIRE_ENTRY, "a default is invalid: %s", error.message);
}

static bool check_extension_sizes(const ty_hosted *hosted, finding *found) {
    static const char *const names[] = {TY_EXTENSION_PACKING,  TY_EXTENSION_PEER,
                                        TY_EXTENSION_PINNING,  TY_EXTENSION_TIMESTAMPS,
                                        TY_EXTENSION_COUNTERS, TY_EXTENSION_EXCHANGE,
                                        TY_EXTENSION_INTEROP,  TY_EXTENSION_VENDOR_OPS};
    for (size_t i = 0; i < TY_COUNT(names); i++) {
        uint32_t size;
        ty_error error;
        if (ty_extension_take(&hosted->api, hosted->plugin, names[i], &size, sizeof size, &error) ==
            TY_INVALID_FILE) {
            return finding_fail(found, REQUIRE_ENTRY, "%s", error.message);
        }
    }
    return true;
}

static bool check_entry(subject *tested, finding *found) {
    const ty_hosted *hosted = tested->hosted;
    const ty_plugin_api *wider = hosted->entry(1, 1000);
    const ty_plugin_api *beyond = hosted->entry(1000, 1001);
    if (wider == NULL || beyond == NULL || wider->abi_version < hosted->api.abi_version) {
        return finding_fail(found, REQUIRE_ENTRY,
                            "ty_plugin_entry must give its best table for any range of versions");
    }
    if (hosted->api.version == NULL) {
        return finding_fail(found, REQUIRE_ENTRY, "the plugin has no version");
    }
    if (hosted->api.option_count > 0 && hosted->api.option_stride < sizeof(ty_option)) {
        return finding_fail(found, REQUIRE_ENTRY, "option_stride is %u", hosted->api.option_stride);
    }
    if (!check_extension_sizes(hosted, found)) {
        return false;
    }
    for (uint32_t i = 0; i < hosted->api.option_count; i++) {
        if (!check_option(&hosted->api, i, found)) {
            return false;
        }
    }
    ty_plugin *second = NULL;
    uint32_t count = 0;
    ty_error error = {0};
    if (!finding_call(found, REQUIRE_ENTRY, "a second create",
                      hosted->api.create(&hosted->host, &second, &count, &error), &error)) {
        return false;
    }
    hosted->api.destroy(second);
    return count == hosted->device_count ||
           finding_fail(found, REQUIRE_ENTRY, "a second create found %u devices, the first %u",
                        count, hosted->device_count);
}

static const char *description_fault(const ty_device_description *described) {
    const double figures[] = {described->flops_f32,      described->flops_f16,
                              described->bandwidth,      described->link_bandwidth,
                              described->link_latency,   described->node_cost,
                              described->partition_cost, described->max_submission};
    for (size_t i = 0; i < TY_COUNT(figures); i++) {
        if (!isfinite(figures[i]) || figures[i] < 0) {
            return "a speed or a cost is negative or not finite";
        }
    }
    if (described->kind < TY_KIND_DISCRETE || described->kind > TY_KIND_SOFTWARE) {
        return "it has no kind";
    }
    if (described->id[0] == '\0' || memchr(described->id, 0, sizeof described->id) == NULL ||
        memchr(described->product, 0, sizeof described->product) == NULL ||
        memchr(described->pci_address, 0, sizeof described->pci_address) == NULL) {
        return "its id is empty, or a text is not terminated";
    }
    if ((described->alignment & (described->alignment - 1)) != 0) {
        return "its alignment is not a power of two";
    }
    if (described->memory != 0 && (described->available > described->memory ||
                                   described->driver_bytes >= described->memory)) {
        return "more is available or reserved than it has";
    }
    return NULL;
}

static bool describe(const ty_hosted *hosted, uint32_t device, ty_device_description *out,
                     finding *found) {
    ty_error error = {0};
    memset(out, 0, sizeof *out);
    out->struct_size = sizeof *out;
    return finding_call(found, REQUIRE_DESCRIPTION, "describe",
                        hosted->api.describe(hosted->plugin, device, out, &error), &error);
}

static bool check_descriptions(subject *tested, finding *found) {
    for (uint32_t device = 0; device < tested->hosted->device_count; device++) {
        ty_device_description first;
        ty_device_description other;
        if (!describe(tested->hosted, device, &first, found)) {
            return false;
        }
        const char *fault = description_fault(&first);
        for (uint32_t earlier = 0; fault == NULL && earlier <= device; earlier++) {
            if (!describe(tested->hosted, earlier, &other, found)) {
                return false;
            }
            bool same_id = strncmp(first.id, other.id, sizeof first.id) == 0;
            if (earlier < device && same_id) {
                fault = "an earlier device has its id";
            } else if (earlier == device &&
                       (!same_id || memcmp(first.uuid, other.uuid, sizeof first.uuid) != 0 ||
                        first.memory != other.memory ||
                        first.max_allocation != other.max_allocation ||
                        first.max_binding != other.max_binding || first.flags != other.flags)) {
                fault = "its identity or its limits change from call to call";
            }
        }
        if (fault != NULL) {
            return finding_fail(found, REQUIRE_DESCRIPTION, "device %u: %s", device, fault);
        }
    }
    return true;
}

/* The answers for all cases, as one number. */
typedef struct survey {
    const subject *tested;
    uint64_t digest;
} survey;

static ty_status ask(const subject *tested, const ty_node *node, ty_support *support) {
    ty_error error;
    *support = (ty_support){.struct_size = sizeof *support};
    return tested->hosted->api.supports(tested->hosted->plugin, tested->index, node, support,
                                        &error);
}

static void survey_case(void *user, ty_case *asked) {
    survey *answers = user;
    ty_support support;
    if (asked->scalar_count > 0 && (answers->tested->description.flags & TY_DEVICE_SCALARS) == 0) {
        return;
    }
    uint64_t answer = (uint64_t)ask(answers->tested, &asked->nodes[0].node, &support);
    answer += support.supported + support.scratch_bytes;
    for (size_t i = 0; i < TY_MAX_INPUTS; i++) {
        answer = answer * 31 + support.packing[i].layout + support.packing[i].bytes;
    }
    answers->digest = answers->digest * 1000003 + answer;
}

static void *run_survey(void *answers) {
    ty_cases_visit(survey_case, answers);
    return NULL;
}

static int count_entries(const char *path) {
    int count = 0;
    DIR *folder = opendir(path);
    if (folder != NULL) {
        while (readdir(folder) != NULL) {
            count++;
        }
        closedir(folder);
    }
    return count;
}

/* A driver's context shows from outside as threads and open files. */
static bool check_queries(subject *tested, finding *found) {
    survey answers[3] = {{tested, 0}, {tested, 0}, {tested, 0}};
    ty_device_description description;
    int threads = count_entries("/proc/self/task");
    int files = count_entries("/proc/self/fd");
    run_survey(&answers[0]);
    if (!describe(tested->hosted, tested->index, &description, found)) {
        return false;
    }
    threads = count_entries("/proc/self/task") - threads;
    files = count_entries("/proc/self/fd") - files;
    if (threads > 0 || files > 0) {
        return finding_fail(found, REQUIRE_QUERIES, "queries left %d threads and %d files open",
                            threads, files);
    }
    pthread_t other;
    if (pthread_create(&other, NULL, run_survey, &answers[1]) != 0) {
        return finding_unsupported(found, "the host cannot start a thread");
    }
    run_survey(&answers[2]);
    pthread_join(other, NULL);
    return (answers[0].digest == answers[1].digest && answers[0].digest == answers[2].digest) ||
           finding_fail(found, REQUIRE_QUERIES,
                        "the same nodes got other answers from two threads");
}

static bool expect_declined(const subject *tested, const ty_draft *draft, const char *what,
                            finding *found) {
    ty_support support;
    if (ask(tested, &draft->node, &support) != TY_OK || support.supported != 0 ||
        support.reason[0] == '\0') {
        return finding_fail(found, REQUIRE_DECLINING,
                            "for %s, supports must return TY_OK, and decline with a reason", what);
    }
    return true;
}

/* What a later release could send. */
static bool check_unknowns(subject *tested, finding *found) {
    enum { UNKNOWN = 1000 };
    ty_operand matrix = ty_operand_dense(TY_F32, 2, (int64_t[]){16, 16});
    ty_draft draft;
    ty_draft_init(&draft, UNKNOWN, "unknown");
    ty_draft_add_input(&draft, &matrix);
    ty_draft_add_output(&draft, &matrix);
    expect_declined(tested, &draft, "an unknown op", found);

    draft.node.op = TY_OP_CUSTOM;
    draft.node.custom_name = "nobody.nothing";
    expect_declined(tested, &draft, "another vendor's op", found);

    draft.node.op = TY_OP_ELEMENTWISE;
    draft.node.custom_name = NULL;
    ty_draft_unary(&draft, UNKNOWN, ty_draft_load(&draft, 0));
    expect_declined(tested, &draft, "an unknown opcode", found);

    draft.node.op = TY_OP_MATMUL;
    ty_draft_add_input(&draft, &matrix);
    draft.program[0].opcode = TY_EXPR_RESULT;
    expect_declined(tested, &draft, "an unknown opcode in an epilogue", found);

    draft.node.program_length = 0;
    draft.operands[1].dtype = UNKNOWN;
    expect_declined(tested, &draft, "a matmul with weights of an unknown type", found);

    matrix.dtype = UNKNOWN;
    ty_draft_init(&draft, TY_OP_COPY, "unknown");
    ty_draft_add_input(&draft, &matrix);
    ty_draft_add_output(&draft, &matrix);
    expect_declined(tested, &draft, "a copy of an unknown type", found);

    const ty_hosted *hosted = tested->hosted;
    if (hosted->api.extension != NULL &&
        (hosted->api.extension(hosted->plugin, "nobody.nothing", 1) != NULL ||
         hosted->api.extension(hosted->plugin, TY_EXTENSION_COUNTERS, UNKNOWN) != NULL)) {
        finding_fail(found, REQUIRE_DECLINING, "an unknown extension or version must give NULL");
    }
    return found->verdict != FAILED;
}

const contract query_contracts[] = {
    {"contract entry", check_entry},
    {"contract descriptions", check_descriptions},
    {"contract queries", check_queries},
    {"contract unknowns", check_unknowns},
    {NULL, NULL},
};
